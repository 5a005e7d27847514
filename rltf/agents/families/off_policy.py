"""The config, learner, explorer and base class of agents that learn from replayed transitions."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
from pydantic import model_validator

from rltf.agents.core.agent import Agent
from rltf.agents.core.collector import Collector
from rltf.agents.core.config import AgentConfig
from rltf.agents.core.evaluation import RECENT_STEPS, Evaluation
from rltf.agents.core.explorer import Explorer, RunContext
from rltf.agents.core.learner import Learner
from rltf.agents.core.threads import TrainThread
from rltf.distributed import world
from rltf.engine.updater import MAX_CALL_BYTES, UpdateResult
from rltf.errors import label
from rltf.memory import TERMINATED, ReplayBuffer, Transitions
from rltf.models import Model
from rltf.policies.running import RewardLimit
from rltf.schedules import run_schedule
from rltf.settings import Count, Scheduled, setting
from rltf.spaces import Frames

UPDATES_PER_ROUND = 50
MAX_ROUND_STEPS = 200  # unless `round_steps` is given
REFERENCE_BATCH = 64  # fixed observations and actions, on which statistics are logged


def _exact(number: float) -> Fraction:
    return Fraction(number).limit_denominator(10_000)


class OffPolicyConfig(AgentConfig):
    """Replay"""

    batch_size: Count = setting(128, "transitions in each update", ge=1, le=2**20)
    memory_size: Count = setting(1_000_000, "steps in the replay buffer", ge=1)
    start_train: Count = setting(1_000, "steps before the first update; a new policy acts at random in them", ge=0)
    train_freq: float = setting(1.0, "steps, of any environment, per update; 0.25 is four updates a step", ge=1e-3)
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
        """The number of updates from one target update to the next."""
        return int(_exact(self.update_target_freq) / _exact(self.train_freq)) or self.default_target_period

    @property
    def round_rows(self) -> int:
        if self.realtime:  # A round is an episode. This limit ends it before the buffer overwrites its steps.
            return self.round_steps or max(self.memory_size // 4, 1)
        steps = self.round_steps or min(UPDATES_PER_ROUND * self.train_freq, MAX_ROUND_STEPS)
        return math.ceil(steps / self.total_envs)

    @property
    def default_target_period(self) -> int:
        return 1


class ReplayLearner(Learner):
    """Each step earns a share of an update. The train thread makes the updates in the next round."""

    saved = (*Learner.saved, "owed", "train_from", "reference", "draws", "reward_limit", "limit_covers_buffer")
    config: OffPolicyConfig
    memory: ReplayBuffer
    reward_limit: RewardLimit

    def __init__(self, config: OffPolicyConfig, model: Model, memory: ReplayBuffer, run: RunContext) -> None:
        super().__init__(config, model, memory, run, config.target_period)
        self.reward_limit = RewardLimit(config.clip_rewards)
        self.limit_covers_buffer = False  # A checkpoint of format 1 has no reward limit, so its buffer is scanned once.
        self.owed = (0, 1)  # the numerator and denominator of the updates owed, since checkpoints hold no Fraction
        self.draws = 0  # TensorFlow calls so far; their count seeds the next call's batches
        self.train_from = 0  # the step at which the buffer was last empty, from which `start_train` counts
        self._prefetched: tuple[Any, tuple[Any, Any]] | None = None  # the store's version, and batches drawn from it
        self._drawn_all = False  # Once the train thread sets this, the env thread may publish the buffer and draw.
        self._results: list[tuple[UpdateResult, np.ndarray]] = []  # with the cells that each call drew
        self._beta = run_schedule(config.prioritized_beta, config)
        self._steps_per_update = _exact(config.train_freq)
        per_round = math.ceil(config.round_rows * config.total_envs / self._steps_per_update)
        per_round = UPDATES_PER_ROUND if config.realtime else per_round
        batch_bytes = 2 * config.obs_hist_len * run.policy.observations.nbytes * config.batch_size
        calls_per_round = math.ceil(per_round / max(MAX_CALL_BYTES // batch_bytes, 1))
        self._call_updates = math.ceil(per_round / calls_per_round)

    @property
    def whole_updates_owed(self) -> int:
        return self.owed[0] // self.owed[1]

    def begin_round(self, collector: Collector) -> bool:
        self.memory.publish()  # The buffer may have been restored or cut since the hand-over published it.
        self._drawn_all = False
        if self.memory.reader.reward_bounds != self.reward_limit.bounds:
            self.memory.reader.reward_bounds, self._prefetched = self.reward_limit.bounds, None
        return self.whole_updates_owed > 0 and self.memory.can_sample()

    def collect(self, collector: Collector, thread: TrainThread) -> None:
        """If the train thread is still busy afterwards, draw the next round's first batches, unless prioritised."""
        super().collect(collector, thread)
        if thread.busy and self._drawn_all and not self.config.prioritized:
            self.memory.publish()
            self._prefetched = self.store.version, self._draw_batches()

    def learn(self, thread: TrainThread) -> None:
        while self.whole_updates_owed > 0 and not thread.cancelled:
            count = min(self.whole_updates_owed, self._call_updates)
            ahead, self._prefetched = self._prefetched, None
            batches, cells = ahead[1] if ahead and ahead[0] == self.store.version else self._draw_batches()
            self.draws += 1
            self._drawn_all = self.whole_updates_owed == count
            self._results.append((self.updater.update(batches, count, self.run.progress.step, thread.entering), cells))
            self.owed = (self.owed[0] - count * self.owed[1], self.owed[1])
            self.updates += count

    def hand_over(self, rows: range, steps: range) -> None:
        self.publish_weights([result for result, _ in self._results], steps.stop)
        for result, cells in self._results:
            if result.errors is not None:
                self.memory.sampler.reprioritize(cells[: result.updates], result.errors)
        self._results = []
        self.memory.publish()
        if rows:
            self.update_normalizers(rows)
        if (trainable := steps.stop - max(steps.start, self.train_from + self.config.start_train)) > 0:
            self.owed = (Fraction(*self.owed) + trainable / self._steps_per_update).as_integer_ratio()
            if self.reference is None and self.memory.can_sample():
                self.reference = self.memory.sample(REFERENCE_BATCH, self.run.streams.generator("reference"))[:2]

    def update_normalizers(self, rows: range) -> None:
        """At the hand-over, update the normalisers with the round's rows."""
        first = rows.start if self.limit_covers_buffer else self.store.first
        reward, end = self.store.rewards_and_ends(first, rows.stop)
        self.reward_limit.track(reward, end == TERMINATED)
        self.limit_covers_buffer = True
        if self.encoder.normalizes:
            self.encoder.update(self.store.frames_of(rows.start, rows.stop))

    def forget_experience(self) -> None:
        self.owed, self.train_from = (0, 1), self.run.progress.step

    def after_evaluation(self, evaluation: Evaluation) -> None:
        stacks, actions = zip(*evaluation.recent, strict=True)
        joined = {name: np.concatenate([stack[name] for stack in stacks]) for name in stacks[0]}
        self.run.statistics.add("eval_q_mean", self._mean_q(joined, np.concatenate(actions)))

    def statistics(self) -> dict[str, float]:
        row = {"prioritized_beta": self._beta.value(self.run.progress.step)} if self.config.prioritized else {}
        if self.reference is not None:
            store = self.store
            cells = store.cells(max(store.first_readable, store.head - RECENT_STEPS), store.head).ravel()[
                -RECENT_STEPS:
            ]
            row["recent_q_mean"] = self._mean_q(store.stacks(cells), store.actions(cells)) if store.head else math.nan
            reference = Transitions(self.actor.inputs(self.reference[0]), self.reference[1], None, None, None)
            row |= {name: float(value) for name, value in self.model.statistics(reference).items()}
        return row | super().statistics()

    def _draw_batches(self) -> tuple[Any, np.ndarray]:
        """Draw the batches of one TensorFlow call. They depend only on the published buffer and on `draws`."""
        shape, rng = (self._call_updates, self.config.batch_size), self.run.streams.generator("sampling", self.draws)
        cells, weights = self.memory.sampler.draw(shape, rng, self._beta.value(self.run.progress.step))
        batches = self.memory.reader.read(cells, weights)
        if count := self.model.noise_draws:  # Drawn here, it is the same under every engine.
            batches = batches._replace(noise=rng.standard_normal((*shape, count, self.model.action_dim), np.float32))
        return self.updater.load(batches), cells

    def _mean_q(self, stacks: Frames, actions: np.ndarray) -> float:
        return float(np.mean(self.model.q_value(self.actor.inputs(stacks), actions)))


class OffPolicyExplorer(Explorer):
    """Takes uniformly random actions until `start_train`, and then `noisy_actions`, or `user_noisy_actions` if set."""

    user_noisy_actions: Callable[[Frames, int], np.ndarray] | None = None

    def __init__(self, config: OffPolicyConfig, run: RunContext) -> None:
        super().__init__(run)
        self.group = range(0)  # the environments that it is choosing for
        self._random_until = 0 if config.load_model else config.start_train

    def explore(self, stacks: Frames, step: int, group: range) -> np.ndarray:
        self.group, actions = group, self.run.policy.actions
        if step < self._random_until and not self.pretrained:
            return actions.as_executed(actions.uniform(self.rng, stacks))
        return actions.as_executed((self.user_noisy_actions or self.noisy_actions)(stacks, step))

    def noisy_actions(self, stacks: Frames, step: int) -> np.ndarray:
        return self.run.policy.act(stacks, self.rng)[0]


class OffPolicyAgent(Agent):
    """A subclass names its config, model and kind of action.

    To explore in its own way, it supplies `noisy_actions` and `sample_actions`, or builds another explorer.
    """

    config_type = OffPolicyConfig
    config: OffPolicyConfig
    memory: ReplayBuffer
    explorer: OffPolicyExplorer

    def build_memory(self) -> ReplayBuffer:
        config, actions = self.config, self.environments.actions
        return ReplayBuffer(
            math.ceil(config.memory_size / world().size),
            self.environments.observations.zeros(config.n_envs),
            np.zeros((config.n_envs, *actions.shape), actions.dtype),
            obs_hist_len=config.obs_hist_len,
            n_step=config.n_step,
            gamma=config.gamma,
            clip_rewards=config.clip_rewards,
            spare_rows=config.round_rows,
            alpha=config.prioritized_alpha if config.prioritized else None,
            allocate=False,
        )

    def build_learner(self, run: RunContext) -> ReplayLearner:
        return ReplayLearner(self.config, self.model, self.memory, run)

    def build_explorer(self, run: RunContext) -> OffPolicyExplorer:
        return OffPolicyExplorer(self.config, run)

    def build(self) -> None:
        """Give the explorer and the policy whichever of the two methods below a subclass has overridden."""
        self.explore_rng = self.explorer.rng
        if type(self).noisy_actions is not OffPolicyAgent.noisy_actions:
            self.explorer.user_noisy_actions = self.noisy_actions
        if type(self).sample_actions is not OffPolicyAgent.sample_actions:
            self.policy.user_sampler = self.sample_actions

    def noisy_actions(self, stacks: Frames, step: int) -> np.ndarray:
        """Return the actions to explore with, once the random steps are over. Draw from `self.explore_rng`."""
        return self.explorer.noisy_actions(stacks, step)

    def sample_actions(self, stacks: Frames, rng: np.random.Generator) -> np.ndarray:
        """Return random actions for `predict` and `evaluate`, and for an explorer that adds no noise of its own."""
        return self.policy.sample_actions(stacks, rng)
