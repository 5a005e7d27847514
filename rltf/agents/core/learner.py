"""The part of an agent that decides what to learn from, and when."""

import math
from abc import ABC, abstractmethod

import numpy as np

from rltf.agents.core.collector import Collector
from rltf.agents.core.config import AgentConfig
from rltf.agents.core.evaluation import Evaluation
from rltf.agents.core.explorer import RunContext
from rltf.agents.core.threads import TrainThread
from rltf.engine.updater import Updater, UpdateResult
from rltf.envs.episodes import Episode
from rltf.errors import RunError
from rltf.memory import Memory
from rltf.models import Model
from rltf.policies.running import RewardLimit
from rltf.spaces import Frames
from rltf.state import Stateful


class Learner(Stateful, ABC):
    """A round calls `begin_round`, then `collect` and `learn` side by side, and then `hand_over`.

    Attributes named in `saved` are checkpointed.
    """

    saved: tuple[str, ...] = ("updates",)
    streamed_chunks = 0  # Chunks of each rollout that are streamed to `learn`; 0 if it trains on earlier data.
    frozen = False
    reward_limit: RewardLimit | None = None  # if it caps outlying rewards
    reference: tuple[Frames, np.ndarray] | None = None  # stacks and actions, fixed at the start of training

    def __init__(
        self, config: AgentConfig, model: Model, memory: Memory, run: RunContext, target_period: int = 1
    ) -> None:
        self.config, self.model, self.memory, self.store, self.run = config, model, memory, memory.store, run
        self.actor, self.encoder, self.updates = run.policy.actor, run.policy.actor.encoder, 0
        self.updater = Updater(model, self.encoder, target_period=target_period)
        self.recordings: list[tuple[str, dict[str, np.ndarray]]] = []  # by name; written after each hand-over

    @abstractmethod
    def begin_round(self, collector: Collector) -> bool:
        """Fix the data that this round learns from, and return whether the train thread has work in it."""

    def collect(self, collector: Collector, thread: TrainThread) -> None:
        """On the env thread: take the round's steps."""
        collector.collect(self.config.round_rows)

    @abstractmethod
    def learn(self, thread: TrainThread) -> None:
        """On the train thread: make the updates that are owed, touching nothing that the env thread reads."""

    @abstractmethod
    def hand_over(self, rows: range, steps: range) -> None:
        """With both threads at rest: publish what was learned, and take in the round's rows and steps."""

    def after_episodes(self, episodes: list[Episode]) -> None:
        """At the hand-over: take in the episodes that all ranks finished in the round."""

    def after_evaluation(self, evaluation: Evaluation) -> None:
        """Add statistics about a periodic evaluation."""

    def forget_experience(self) -> None:
        """Go on from a checkpoint without its buffer."""

    def statistics(self) -> dict[str, float]:
        """Return numbers for the row being logged, leaving training's state alone."""
        row = {name: schedule.value(self.run.progress.step) for name, (schedule, _) in self.model.schedules.items()}
        if self.encoder.moments.count:
            row |= {"obs_norm_mean": self.encoder.moments.mean.mean(), "obs_norm_std": self.encoder.moments.std.mean()}
        return row

    def publish_weights(self, results: list[UpdateResult], step: int) -> None:
        """At the hand-over: log what the updates reported, and let the policy act with the newest parameters."""
        for result in results:
            if broken := [name for name, (total, _) in result.metrics.items() if not math.isfinite(total)]:
                culprits = [name for name in broken if name.endswith("loss")] or broken
                raise RunError(f"by step {step}, training gave a NaN or infinite {' and '.join(culprits)}")
            for name, (total, count) in result.metrics.items():
                self.run.statistics.add(name, total, count)
        if results:
            if not np.isfinite(self.updater.acting).all():
                raise RunError(f"by step {step}, training gave the policy NaN or infinite weights")
            self.actor.publish(self.updater.acting)
