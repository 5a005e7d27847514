"""The config, learner and base class of agents that learn from their newest rollout."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from pydantic import model_validator

from rltf.agents.core.collector import Collector
from rltf.agents.core.config import LONG_EPISODE
from rltf.agents.core.explorer import RunContext
from rltf.agents.core.threads import TrainThread
from rltf.agents.families.policy_gradient import PolicyGradientAgent, PolicyGradientConfig, PolicyGradientLearner
from rltf.distributed import world
from rltf.engine.minibatches import shuffle
from rltf.engine.tracing import map_arrays
from rltf.engine.updater import UpdateResult
from rltf.errors import UsageError, label
from rltf.machine import require_memory
from rltf.memory import SKIPPED, Memory
from rltf.memory.rollouts import Rollout, read_rollout
from rltf.models.on_policy import EvaluatedSteps, OnPolicyModel, OnPolicySettings, RewardStream
from rltf.networks import NumpyOps
from rltf.settings import Count, setting
from rltf.spaces import Frames

IMAGES_PER_CHUNK = 128
ROLLOUT_COPIES = 3  # A rollout's observations are held in chunks, concatenated, and in TensorFlow.


class OnPolicyConfig(OnPolicySettings, PolicyGradientConfig):
    """Rollouts"""

    n_steps: Count = setting(0, "steps of each environment in a rollout; 0 for 2,048 in all, at least 32 each", ge=0)
    batch_size: Count = setting(64, "steps in each minibatch; 0 for the whole rollout", ge=0, le=2**20)
    n_epochs: Count = setting(10, "passes over each rollout", ge=1, le=10_000)
    sequence_length: Count = setting(
        0,
        "steps that gradients flow back through; 0 for as much of a rollout as fits in a minibatch",
        ge=0,
        needs={"recurrent": ["gru", "lstm"]},
    )
    overlap: bool = setting(False, "train on one rollout while the next is collected", fixed="run")
    longest_episode: Count = setting(
        0,
        "steps after which a round ends inside an episode; 0 for 10,000, the time limit or a rollout, if longer",
        ge=0,
        needs={"realtime": [True]},
    )
    test_envs: Count = setting(0, "how many of the environments are logged and never trained on", ge=0, fixed="run")
    freeze: bool = setting(False, "make no update and move no normaliser, but log as usual")

    @model_validator(mode="after")
    def _a_sequence_fits_in_a_minibatch(self) -> OnPolicyConfig:
        if self.sequence_length > self.batch_size > 0:
            raise ValueError(
                f"{label('sequence_length')} is {self.sequence_length}, which does not fit in a "
                f"{label('batch_size')} of {self.batch_size}"
            )
        return self

    @classmethod
    def preset_for_instance(cls, preset: dict[str, Any], n_envs: int) -> dict[str, Any]:
        """Adapt a preset to another number of environments, keeping the size of its rollout."""
        size = preset.get("n_steps", 0) * preset.get("n_envs", 1)
        return super().preset_for_instance(preset, n_envs) | ({"n_steps": math.ceil(size / n_envs)} if size else {})

    @property
    def test_count(self) -> int:
        return self.test_envs

    @property
    def rollout_rows(self) -> int:
        return self.n_steps or max(math.ceil(2048 / self.total_envs), 32)

    @property
    def round_rows(self) -> int:
        longest_episode = self.longest_episode or max(LONG_EPISODE, self.max_episode_steps, self.rollout_rows)
        return longest_episode if self.realtime else self.rollout_rows

    @property
    def unroll(self) -> int | None:
        """The length of a minibatch's sequences, or None without recurrence."""
        rows = self.rollout_rows
        longest = math.ceil(rows / math.ceil(rows / (self.batch_size or rows)))
        return None if self.recurrent == "none" else min(self.sequence_length, rows) or longest

    @property
    def update_size(self) -> int:
        """The steps in one update. A whole rollout counts the padding of its last sequences."""
        length = self.unroll or 1
        return self.batch_size or math.ceil(self.rollout_rows / length) * length * (self.n_envs - self.test_envs)


class RolloutResult(NamedTuple):
    """The train thread's results for the rollout that starts at `row`."""

    row: int
    steps: EvaluatedSteps
    streams: list[RewardStream]
    measured: dict[str, float]
    updates: UpdateResult | None


class RolloutLearner(PolicyGradientLearner):
    """A round is one rollout. The train thread evaluates its chunks as they come, and learns when the last is there.

    With `overlap` it evaluates and learns from the previous rollout instead, and need not wait.

    With `realtime` a round is an episode, and the train thread learns from the rollouts that are whole by its end:
    before the next episode starts, or else, with `overlap` or where the episode goes on, beside the next round.
    """

    saved: tuple[str, ...] = (*PolicyGradientLearner.saved, "shuffle_rng")
    config: OnPolicyConfig
    model: OnPolicyModel

    def __init__(self, config: OnPolicyConfig, model: OnPolicyModel, memory: Memory, run: RunContext) -> None:
        super().__init__(config, model, memory, run)
        self.frozen, self._rows = config.freeze, config.rollout_rows
        self.shuffle_rng = run.streams.generator("shuffling")
        if self.frozen:
            run.note("This run is frozen, so nothing learns; --no-freeze (freeze=False) trains it again.")
        self._trained_envs = np.arange(config.n_envs - config.test_envs)
        self._results: list[RolloutResult] = []
        self._rows_to_learn = range(0)  # the first rows of the rollouts to learn from in this round
        self._first_row = 0  # of the rollout that this round collects

    def begin_round(self, collector: Collector) -> bool:
        if self.config.realtime:
            return self._can_learn_on_hardware(collector)
        collector.store_next_frames()  # A restored buffer lacks the frame after its last step.
        head, rows, oldest = self.store.head, self._rows, max(self.rows_learned, self.store.first_readable)
        self.streamed_chunks = 0 if self.config.overlap else len(self._chunks(rows))
        if self.config.overlap and head - rows >= oldest:
            self._first_row, self._rows_to_learn = head, range(head - rows, head, rows)
            return True
        self._first_row = oldest if head - rows <= oldest else head  # A rollout that an error cut short is completed.
        self._rows_to_learn = range(self._first_row, self._first_row + rows, rows)
        return not self.config.overlap

    def collect(self, collector: Collector, thread: TrainThread) -> None:
        if self.config.realtime:
            return self._collect_episode(collector, thread)
        for _, stop in self._chunks(self._rows):
            collector.collect(max(self._first_row + stop - self.store.head, 0))
            if thread.failed:
                return
            collector.store_next_frames()
            if self.store.head < self._first_row + stop:
                return
            thread.announce()

    def learn(self, thread: TrainThread) -> None:
        if self.config.realtime and not thread.await_announcement():
            return
        stored = (lambda: not thread.cancelled) if self.config.realtime else thread.await_announcement
        for row in self._rows_to_learn:
            if steps := self.evaluate_steps(row, self._rows, stored):
                self._learn_rollout(row, steps, thread)
                self.rows_learned = row + self._rows

    def hand_over(self, rows: range, steps: range) -> None:
        for result in self._results:
            self.publish_rollout(result, steps.stop)
        self._results = []
        if rows:
            self.update_normalizers(self.store.frames_of(rows.start, rows.stop, self._trained_envs))

    def publish_rollout(self, result: RolloutResult, step: int) -> None:
        if result.updates:
            self.publish_weights([result.updates], step)
            self.updates += result.updates.updates
        for name, value in result.measured.items():
            self.run.statistics.add(name, value)

    def update_normalizers(self, frames: Frames) -> None:
        """At the hand-over, update the normalisers with the round's frames."""
        if self.encoder.normalizes and not self.frozen:
            self.encoder.update(frames)

    def rollout(self, row: int, length: int) -> Rollout:
        """Read the steps of the environments that are trained on."""
        return read_rollout(self.store, row * self.config.n_envs + self._trained_envs, length)

    def evaluate_steps(self, row: int, length: int, stored: Callable[[], bool] = lambda: True) -> EvaluatedSteps | None:
        """Evaluate `length` rows in chunks. `stored` waits for the next chunk; None means that it never came."""
        chunks = []
        for start, stop in self._chunks(length):
            if not stored():
                return None
            rollout = self.rollout(row + start, stop - start)
            chunks.append(
                self.model.evaluate_steps(rollout, self.encoder(NumpyOps(), rollout.obs, self.encoder.affine))
            )
        return chunks[0] if len(chunks) == 1 else map_arrays(lambda *parts: np.concatenate(parts), *chunks)

    def _chunks(self, length: int) -> list[tuple[int, int]]:
        """Split rows into (start, stop) chunks. Vector observations get one, or the GIL would cost more."""
        rows = math.ceil(IMAGES_PER_CHUNK / self.config.n_envs) if self.encoder.shape.images else self._rows
        return list(itertools.pairwise([*range(0, length, rows), length]))

    def _learn_rollout(self, row: int, steps: EvaluatedSteps, thread: TrainThread) -> None:
        config, model = self.config, self.model
        if not all(world().gather(bool((steps.end != SKIPPED).any()))):
            return
        streams, updates = model.reward_streams(steps, learning=not self.frozen), None
        samples, measured = model.samples(steps, streams)
        if not self.frozen:
            batches = shuffle(samples, steps.end, config.update_size, config.n_epochs, config.unroll, self.shuffle_rng)
            loaded = self.updater.load(batches)
            updates = self.updater.update(loaded, len(batches.picks), self.run.progress.step, thread.entering)
        self._results.append(RolloutResult(row, steps, streams, measured, updates))

    def _can_learn_on_hardware(self, collector: Collector) -> bool:
        oldest_safe = self.store.head - self.config.round_rows - self._rows  # that this round leaves whole
        self.rows_learned = max(self.rows_learned, self.store.first_readable, oldest_safe)
        self.streamed_chunks = 0 if self.config.overlap or collector.in_episode else 1
        self._rows_to_learn = self._whole_rollouts(self.store.head - 1)  # The newest step lacks the frame after it.
        return bool(self.streamed_chunks or self._rows_to_learn)

    def _collect_episode(self, collector: Collector, thread: TrainThread) -> None:
        super().collect(collector, thread)
        if self.streamed_chunks and not (thread.failed or collector.failure or collector.in_episode):
            collector.store_next_frames(reset=False)  # Hardware is reset only after the wait.
            self._rows_to_learn = self._whole_rollouts(self.store.head)
            thread.announce()

    def _whole_rollouts(self, stop: int) -> range:
        """Return the first rows of the rollouts that have not been learned from and end by row `stop`."""
        return range(self.rows_learned, stop - self._rows + 1, self._rows)


class OnPolicyAgent(PolicyGradientAgent):
    """The base of agents such as PPO. A subclass names its config and its model."""

    config_type = OnPolicyConfig
    config: OnPolicyConfig
    model: OnPolicyModel

    def build_memory(self) -> Memory:
        config = self.config
        if config.test_envs >= config.n_envs:
            raise UsageError(f"{label('test_envs')} must be less than {label('n_envs')}, which is {config.n_envs}")
        stacks = config.rollout_rows * config.obs_hist_len * config.n_envs * self.environments.observations.nbytes
        require_memory(ROLLOUT_COPIES * stacks, "a rollout", f"lower {label('n_steps')} or {label('n_envs')}")
        store = self.build_store(behaviour=config.overlap or config.realtime, keep_terminal=True)
        rows = (1 + config.overlap) * config.rollout_rows + config.obs_hist_len + 2
        if config.realtime:
            return Memory(store, rows + 2 * config.round_rows, sized_by="longest_episode")
        return Memory(store, rows, sized_by="n_steps")

    def build_learner(self, run: RunContext) -> RolloutLearner:
        return RolloutLearner(self.config, self.model, self.memory, run)
