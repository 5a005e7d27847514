"""The part of an agent that chooses its actions in training, and what it shares with the learner."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rltf.agents.core.progress import Progress
from rltf.envs.episodes import Episode
from rltf.monitoring.statistics import Statistics
from rltf.policies.policy import Policy
from rltf.spaces import Frames
from rltf.state import Stateful
from rltf.streams import RandomStreams


@dataclass(frozen=True)
class RunContext:
    """The state of a run that the explorer and the learner share."""

    policy: Policy
    progress: Progress
    streams: RandomStreams  # this rank's
    statistics: Statistics
    note: Callable[[str], None]


class Explorer(Stateful, ABC):
    """Chooses the actions of training. Attributes named in `saved` are checkpointed."""

    saved: tuple[str, ...] = ("rng", "pretrained")
    pretrained = False  # whether the policy was cloned, and so needs no random start

    def __init__(self, run: RunContext) -> None:
        self.run, self.rng = run, run.streams.generator("exploration")

    @abstractmethod
    def explore(self, stacks: Frames, step: int, group: range) -> np.ndarray:
        """On the env thread: return the actions, in the policy's units, for this group of environments."""

    def end_episode(self, env: int, row: int, episode: Episode | None) -> None:
        """On the env thread: an episode has ended in this row of the store. `episode` is None if it was cut off."""

    def hand_over(self, rows: range, updates: int) -> None:
        """Called after the learner's hand-over, with the round's rows and the run's total number of updates."""

    def statistics(self, reference: Frames | None) -> dict[str, float]:
        """Return numbers for the row being logged. `reference` is the learner's fixed batch, if it has one."""
        return {}
