"""What an algorithm supplies to the loop. The loop knows an agent only as this."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from rltf.agents.core.config import AgentConfig
from rltf.agents.core.evaluation import Evaluation
from rltf.agents.core.progress import Progress
from rltf.agents.core.threads import TrainThread
from rltf.envs.episodes import Episode
from rltf.envs.observations import Frames
from rltf.errors import RunError, UsageError
from rltf.memory.store import StepStore
from rltf.models import Model
from rltf.models.actor import Actor
from rltf.models.encoder import Encoder
from rltf.models.learner import Learned, Learner
from rltf.models.running import RewardLimit
from rltf.monitoring.monitor import Monitor
from rltf.networks import Inputs
from rltf.state import Stateful


class Algorithm(Stateful, ABC):
    """A round calls `can_learn`, then `collect` and `learn` side by side, and then `hand_over`."""

    name: ClassVar[str]
    config_type: ClassVar[type[AgentConfig]]
    model_type: ClassVar[type[Model]]
    action_type: ClassVar[Any]
    object_names: ClassVar[tuple[str, ...]] = ("model_type", "network")  # keywords that take Python objects

    saved: tuple[str, ...] = ("pretrained",)
    pretrained = False
    follows = 0  # if the train thread works on the round's own steps, the pieces in which `collect` announces them
    frozen = False
    updates = 0
    loaded_schedule_steps = 0  # of the run that the model came from, until `train` has reported a change

    # `Agent` makes these before it calls `build`, which makes the learner.
    progress: Progress
    monitor: Monitor
    encoder: Encoder
    model: Model
    actor: Actor
    learner: Learner
    reward_limit: RewardLimit | None = None  # if the algorithm caps outlying rewards

    # What the loop calls

    def build(self) -> None:
        """Make what else the agent needs, once the model is there. Attributes named in `saved` are checkpointed."""

    @abstractmethod
    def build_memory(self) -> StepStore: ...

    @property
    @abstractmethod
    def round_rows(self) -> int:
        """Steps of each environment in one round."""

    def collect(self, take: Callable[[int], None], thread: TrainThread) -> None:
        """On the env thread: the round's work, in which `take(n)` takes and stores n steps of each environment."""
        take(self.round_rows)

    @abstractmethod
    def explore(self, stacks: Frames, step: int) -> np.ndarray:
        """On the env thread: the actions to take, in the policy's units."""

    def end_episode(self, env: int) -> None:
        """On the env thread: one environment's episode is over."""

    @abstractmethod
    def act(self, stacks: Frames, rng: np.random.Generator | None = None) -> tuple[np.ndarray, np.ndarray | None]:
        """For `predict` and `evaluate`: the best actions, or with `rng` random ones, and the next recurrent state.

        It must leave training's state alone.
        """

    def probabilities(self, stacks: Frames) -> np.ndarray:
        """Of discrete actions under the stochastic policy, laid out as a mask is."""
        raise UsageError(f"{type(self).__name__} does not give the probabilities of its actions")

    def make_room(self, target: int) -> None:
        """Before each round: let the buffer hold a run that goes on to step `target`."""

    @abstractmethod
    def can_learn(self) -> bool:
        """Whether the train thread has work in this round."""

    @abstractmethod
    def learn(self, thread: TrainThread) -> None:
        """On the train thread: make the updates that are owed, touching nothing that the env thread reads."""

    @abstractmethod
    def hand_over(self, last_step: int, step: int) -> None:
        """With both threads at rest: publish what the round has learned and collected."""

    def after_episodes(self, episodes: list[Episode]) -> None:
        """At the hand-over: those that all ranks finished in the round."""

    def after_loading(self, settings: dict[str, Any]) -> None:
        """The model has taken the state of a run with these settings."""
        self.loaded_schedule_steps = settings["schedule_steps"]

    def forget_experience(self) -> None:
        """The run goes on from a checkpoint without its buffer."""

    def after_evaluation(self, evaluation: Evaluation) -> None:
        """Add statistics about a periodic evaluation."""

    def statistics(self) -> dict[str, float]:
        """Numbers for the row being logged. They must leave training's state alone."""
        row = {name: schedule.value(self.step) for name, (schedule, _) in self.model.schedules.items()}
        if self.encoder.moments.count:
            row |= {"obs_norm_mean": self.encoder.moments.mean.mean(), "obs_norm_std": self.encoder.moments.std.mean()}
        return row

    # What those can call

    @property
    def step(self) -> int:
        """Environment steps as of the last hand-over, summed over the environments."""
        return self.progress.step

    @functools.cached_property
    def memory(self) -> Any:
        """Built when first needed, since an agent that only predicts has no use for it."""
        return self.build_memory()

    def drop_memory(self) -> None:
        vars(self).pop("memory", None)

    def inputs(self, stacks: Frames) -> Inputs:
        """Stacks as the model's methods take them."""
        return self.encoder(self.model.ops, stacks, self.encoder.affine)

    def publish_learned(self, calls: list[Learned], step: int) -> None:
        """At the hand-over: log what the learner's calls reported, and act with the parameters of the last."""
        for learned in calls:
            if broken := [name for name, (total, _) in learned.metrics.items() if not math.isfinite(total)]:
                culprits = [name for name in broken if name.endswith("loss")] or broken
                raise RunError(f"by step {step}, training gave a NaN or infinite {' and '.join(culprits)}")
            for name, (total, count) in learned.metrics.items():
                self.monitor.statistics.add(name, total, count)
        if calls:
            if not np.isfinite(self.learner.acting).all():
                raise RunError(f"by step {step}, training gave the policy NaN or infinite weights")
            self.actor.publish(self.learner.acting)
