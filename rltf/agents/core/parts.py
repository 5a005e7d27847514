"""The parts that make an algorithm, as the loop and the checkpoints get them."""

from dataclasses import dataclass

from rltf.agents.core.collector import Collector
from rltf.agents.core.environments import Environments
from rltf.agents.core.explorer import Explorer
from rltf.agents.core.learner import Learner
from rltf.agents.core.progress import Progress
from rltf.agents.core.setup import Setup
from rltf.memory import Memory
from rltf.models import Model
from rltf.monitoring.console import Console
from rltf.monitoring.monitor import Monitor
from rltf.policies.policy import Policy


@dataclass(frozen=True)
class Parts:
    setup: Setup
    environments: Environments
    model: Model
    policy: Policy
    memory: Memory
    explorer: Explorer
    learner: Learner
    collector: Collector
    progress: Progress
    monitor: Monitor
    console: Console
