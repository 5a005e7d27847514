"""Reinforcement learning on TensorFlow 2. The agents are in `rltf.agents`."""

from rltf import _search_path  # noqa: F401  It must come first.
from rltf.agents.core.callbacks import Callback
from rltf.errors import RunError, UsageError
from rltf.workflows.load import load

__version__ = "0.1.0"
__all__ = ["Callback", "RunError", "UsageError", "load"]
