"""What agents that learn from replayed transitions share."""

from __future__ import annotations

import functools
import math
from abc import abstractmethod
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
from pydantic import model_validator

from rltf.agents.core.config import AgentConfig
from rltf.agents.core.evaluation import RECENT_STEPS, Evaluation
from rltf.agents.core.threads import TrainThread
from rltf.agents.families.replay import ReplayAgent
from rltf.envs.observations import Frames
from rltf.memory import PrioritizedReplayBuffer, ReplayBuffer, Transitions
from rltf.models.learner import MOST_CALL_BYTES, Learned, Learner
from rltf.models.running import RewardLimit
from rltf.schedules import run_schedule
from rltf.settings import Count, Scheduled, label, setting

UPDATES_PER_ROUND = 50
MOST_ROUND_STEPS = 200  # when they are not given
REFERENCE_BATCH = 64


def _exact(number: float) -> Fraction:
    return Fraction(number).limit_denominator(10_000)


class OffPolicyConfig(AgentConfig):
    """Replay"""

    batch_size: Count = setting(128, "transitions in each update", ge=1, le=2**20)
    memory_size: Count = setting(1_000_000, "steps in the replay buffer", ge=1)
    start_train: Count = setting(1_000, "steps of uniformly random actions before the first update", ge=0)
    train_freq: float = setting(1.0, "steps for each update; 0.25 is four updates a step", ge=1e-3)
    update_target_freq: float = setting(0.0, "steps between target updates; 0 for the algorithm's own period", ge=0)
    n_step: Count = setting(1, "rewards in each target before it bootstraps", ge=1, le=1000)
    prioritized: bool = setting(False, "replay transitions in proportion to a power of their TD error")
    prioritized_alpha: float = setting(0.6, "that power", ge=0, le=1, needs={"prioritized": [True]})
    prioritized_beta: Scheduled = setting(
        "linear:0.4:1", "power of the importance weights: a number or a schedule", needs={"prioritized": [True]}
    )
    round_steps: Count = setting(0, "steps between hand-overs; 0 for 50 updates' worth, at most 200", ge=0)

    @model_validator(mode="after")
    def _options_fit_together(self) -> OffPolicyConfig:
        updates = _exact(self.update_target_freq) / _exact(self.train_freq)
        if updates.denominator != 1:
            raise ValueError(
                f"{label('update_target_freq')} is {self.update_target_freq:g} steps, which at a train_freq of "
                f"{self.train_freq:g} is {float(updates):g} updates; it must be a whole number of them"
            )
        if self.memory_size < (least := (self.n_step + 1) * self.total_envs):
            raise ValueError(
                f"{label('memory_size')} must be at least {least}, to hold a transition of each environment"
            )
        return self

    @property
    def target_period(self) -> int:
        """Updates from one target update to the next."""
        return int(_exact(self.update_target_freq) / _exact(self.train_freq)) or self.own_target_period

    @property
    def own_target_period(self) -> int:
        return 1


class OffPolicyAgent(ReplayAgent):
    """A subclass names its config, model and kind of action, and says how it explores."""

    config_type = OffPolicyConfig
    saved: tuple[str, ...] = (
        *ReplayAgent.saved,
        "updates",
        "owed",
        "train_from",
        "rows_seen",
        "reference",
        "draws",
        "explore_rng",
        "reward_limit",
    )
    reward_limit: RewardLimit

    def build(self) -> None:
        config = self.config
        self.learner = Learner(self.model, self.encoder, target_period=config.target_period)
        self.explore_rng = self.streams.generator("exploration")
        self.updates = self.draws = 0
        self.reward_limit = RewardLimit(config.clip_rewards)
        self._ahead: tuple[Any, tuple[Any, Any]] | None = None  # batches, with the version of the buffer they are from
        self._drawn_all = False
        self.owed = (0, 1)  # updates, as an exact fraction
        self.train_from = 0  # the step at which the buffer was last empty
        self.rows_seen = 0
        self.reference: tuple[Frames, np.ndarray] | None = None  # a batch fixed at the start of training
        self._learned: list[tuple[Learned, Any]] = []  # with the cells that each call drew
        self._beta = run_schedule(config.prioritized_beta, config)
        self._random_until = 0 if config.load_model else config.start_train
        self._steps_per_update = _exact(config.train_freq)
        stack_bytes = config.obs_hist_len * self.environments.observations.nbytes
        per_round = (
            UPDATES_PER_ROUND
            if config.realtime
            else math.ceil(self.round_rows * config.total_envs / self._steps_per_update)
        )
        calls = math.ceil(per_round / max(MOST_CALL_BYTES // (2 * stack_bytes * config.batch_size), 1))
        self._call_updates = math.ceil(per_round / calls)

    @abstractmethod
    def noisy_actions(self, stacks: Frames, step: int) -> np.ndarray:
        """The exploring policy, once the random steps are over."""

    @abstractmethod
    def sample_actions(self, stacks: Frames, rng: np.random.Generator) -> np.ndarray:
        """The stochastic policy for `predict` and `evaluate`. It must leave training's state alone."""

    def act(self, stacks: Frames, rng: np.random.Generator | None = None) -> tuple[np.ndarray, None]:
        return self.actor.act(stacks) if rng is None else self.sample_actions(stacks, rng), None

    @property
    def round_rows(self) -> int:
        config = self.config
        if config.realtime:
            return self.longest_episode
        steps = config.round_steps or min(UPDATES_PER_ROUND * config.train_freq, MOST_ROUND_STEPS)
        return math.ceil(steps / config.total_envs)

    def build_memory(self) -> ReplayBuffer:
        config, actions = self.config, self.environments.actions
        prioritized = functools.partial(PrioritizedReplayBuffer, alpha=config.prioritized_alpha)
        size, spare_rows = self.buffer_size()
        return (prioritized if config.prioritized else ReplayBuffer)(
            size,
            self.environments.observations.zeros(config.n_envs),
            np.zeros((config.n_envs, *actions.shape), actions.dtype),
            obs_hist_len=config.obs_hist_len,
            n_step=config.n_step,
            gamma=config.gamma,
            clip_rewards=config.clip_rewards,
            spare_rows=spare_rows,
        )

    def explore(self, stacks: Frames, step: int) -> np.ndarray:
        actions = self.environments.actions
        if step < self._random_until and not self.pretrained:
            return actions.as_executed(actions.uniform(self.explore_rng, stacks))
        return actions.as_executed(self.noisy_actions(stacks, step))

    def can_learn(self) -> bool:
        self.memory.publish()  # The hand-over has, unless the buffer was restored or cut since.
        self._drawn_all = False
        if self.memory.reward_bounds != self.reward_limit.bounds:
            self.memory.reward_bounds, self._ahead = self.reward_limit.bounds, None
        return self.owed[0] >= self.owed[1] and self.memory.can_sample()

    def learn(self, thread: TrainThread) -> None:
        while self.owed[0] >= self.owed[1] and not thread.cancelled:
            count = min(self.owed[0] // self.owed[1], self._call_updates)
            ahead, self._ahead = self._ahead, None
            batches, cells = ahead[1] if ahead and ahead[0] == self.memory.version else self._draw_batches()
            self.draws += 1
            self._drawn_all = self.owed[0] // self.owed[1] == count
            self._learned.append((self.learner.learn(batches, count, self.step, thread.entering), cells))
            self.owed = (self.owed[0] - count * self.owed[1], self.owed[1])
            self.updates += count

    def collect(self, take: Callable[[int], None], thread: TrainThread) -> None:
        """With time to spare, also draw the next round's first batches, unless they depend on this one's priorities."""
        take(self.round_rows)
        if thread.busy and self._drawn_all and not self.config.prioritized:
            self.memory.publish()
            self._ahead = self.memory.version, self._draw_batches()

    def hand_over(self, last_step: int, step: int) -> None:
        memory = self.memory
        self.publish_learned([learned for learned, _ in self._learned], step)
        for learned, cells in self._learned:
            if learned.errors is not None:
                memory.reprioritize(cells[: learned.updates], learned.errors)
        self._learned = []
        memory.publish()
        if memory.head > self.rows_seen:
            self.take_in(self.rows_seen, memory.head)
            self.rows_seen = memory.head
        trainable = step - max(last_step, self.train_from + self.config.start_train)
        if trainable > 0:
            self.owed = (Fraction(*self.owed) + trainable / self._steps_per_update).as_integer_ratio()
            if self.reference is None and memory.can_sample():
                self.reference = memory.sample(REFERENCE_BATCH, self.streams.generator("reference"))[:2]

    def take_in(self, start: int, stop: int) -> None:
        """At the hand-over, update the statistics with the round's rows."""
        self.reward_limit.update(self.memory.effects_of(start, stop)[0])
        if self.encoder.normalizes:
            self.encoder.update(self.memory.frames_of(start, stop))

    def forget_experience(self) -> None:
        self.owed, self.train_from, self.rows_seen = (0, 1), self.step, 0

    def after_evaluation(self, evaluation: Evaluation) -> None:
        stacks, actions = zip(*evaluation.recent, strict=True)
        joined = {name: np.concatenate([stack[name] for stack in stacks]) for name in stacks[0]}
        self.monitor.statistics.add("eval_q_mean", self._mean_q(joined, np.concatenate(actions)))

    def statistics(self) -> dict[str, float]:
        row = {"prioritized_beta": self._beta.value(self.step)} if self.config.prioritized else {}
        if self.reference is not None:
            row["recent_q_mean"] = self._mean_q(*self.memory.recent(RECENT_STEPS)) if self.memory.head else math.nan
            reference = Transitions(self.inputs(self.reference[0]), self.reference[1], None, None, None)
            row |= {name: float(value) for name, value in self.model.statistics(reference).items()}
        return row | super().statistics()

    def _draw_batches(self) -> tuple[Any, Any]:
        """A function of the published buffer and the number of draws so far."""
        shape, rng = (self._call_updates, self.config.batch_size), self.streams.generator("sampling", self.draws)
        if self.config.prioritized:
            cells, weights = self.memory.draw(shape, rng, self._beta.value(self.step))
            batches = self.memory.transitions(cells)._replace(weight=weights)
        else:
            cells, batches = None, self.memory.sample(shape, rng)
        if draws := self.model.noise_draws:  # Drawn here, it is the same under every engine.
            batches = batches._replace(noise=rng.standard_normal((*shape, draws, self.model.actions), np.float32))
        return self.learner.load(batches), cells

    def _mean_q(self, stacks: Frames, actions: np.ndarray) -> float:
        return float(np.mean(self.model.q_value(self.inputs(stacks), actions)))
