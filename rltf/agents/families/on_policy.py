"""What agents that learn from their newest rollout share."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from pydantic import model_validator

from rltf.agents.core.config import LONG_EPISODE
from rltf.agents.core.threads import TrainThread
from rltf.agents.families.policy import PolicyAgent, PolicyConfig
from rltf.envs.observations import Frames
from rltf.errors import UsageError
from rltf.machine import require_memory
from rltf.memory.rollouts import Rollout, RolloutStore
from rltf.memory.store import SKIPPED
from rltf.models.learner import Learned, Learner
from rltf.models.minibatches import shuffle
from rltf.models.on_policy import Assessed, OnPolicyModel, OnPolicySettings, Stream
from rltf.models.tracing import map_arrays
from rltf.networks.ops import NumpyOps
from rltf.settings import Count, label, setting

PICTURES_PER_PIECE = 128
ROLLOUT_COPIES = 3  # of its stacks, at the peak: in pieces, joined, and in TensorFlow


class OnPolicyConfig(OnPolicySettings, PolicyConfig):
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
        """The rollout keeps its size."""
        rows = (
            {"n_steps": math.ceil(preset["n_steps"] * preset.get("n_envs", 1) / n_envs)} if "n_steps" in preset else {}
        )
        return super().preset_for_instance(preset, n_envs) | rows

    @property
    def test_count(self) -> int:
        return self.test_envs

    @property
    def rollout_rows(self) -> int:
        return self.n_steps or max(math.ceil(2048 / self.total_envs), 32)

    @property
    def unroll(self) -> int | None:
        """Steps in each of a minibatch's sequences, or None without recurrence."""
        rows = self.rollout_rows
        longest = math.ceil(rows / math.ceil(rows / (self.batch_size or rows)))
        return None if self.recurrent == "none" else min(self.sequence_length, rows) or longest

    @property
    def update_size(self) -> int:
        """A whole rollout includes the padding of its last sequences."""
        length = self.unroll or 1
        return self.batch_size or math.ceil(self.rollout_rows / length) * length * (self.n_envs - self.test_envs)


class Lesson(NamedTuple):
    """What the train thread made of the rollout that starts at `row`."""

    row: int
    steps: Assessed
    streams: list[Stream]
    measured: dict[str, float]
    learned: Learned | None


class OnPolicyAgent(PolicyAgent):
    """A round is one rollout. A subclass names its config and its model.

    The train thread assesses the rollout's pieces as they come, and learns when the last is there. With `overlap` it
    does both for the rollout before, and need not wait.

    With `realtime` a round is an episode, and the train thread learns from the rollouts that are whole by its end:
    before the next episode starts, or else, with `overlap` or where the episode goes on, beside the next round.
    """

    config_type = OnPolicyConfig
    saved: tuple[str, ...] = (*PolicyAgent.saved, "rows_learned", "rows_seen", "shuffle_rng")
    model: OnPolicyModel

    def build(self) -> None:
        super().build()
        config = self.config
        self.frozen = config.freeze
        if self.frozen:
            self.console.note("This run is frozen, so nothing learns; --no-freeze (freeze=False) trains it again.")
        self.learner, self.shuffle_rng = Learner(self.model, self.encoder), self.streams.generator("shuffling")
        self.rows_learned = self.rows_seen = 0
        self._trained_envs = np.arange(config.n_envs - config.test_envs)
        self._lessons: list[Lesson] = []
        self._rows_to_learn = range(0)  # the first rows of the rollouts to learn from in this round
        self._first_row = 0  # of the rollout that this round collects

    @property
    def round_rows(self) -> int:
        return self.config.rollout_rows

    @property
    def longest_episode(self) -> int:
        """With `realtime`, the most steps in one round."""
        return self.config.longest_episode or max(LONG_EPISODE, self.config.max_episode_steps, self.round_rows)

    def build_memory(self) -> RolloutStore:
        config, layout = self.config, self.store_layout(behaviour=self.config.overlap or self.config.realtime)
        if config.test_envs >= config.n_envs:
            raise UsageError(f"{label('test_envs')} must be less than {label('n_envs')}, which is {config.n_envs}")
        stacks = self.round_rows * config.obs_hist_len * config.n_envs * self.environments.observations.nbytes
        require_memory(ROLLOUT_COPIES * stacks, "a rollout", f"lower {label('n_steps')} or {label('n_envs')}")
        rows = (1 + config.overlap) * self.round_rows + config.obs_hist_len + 2
        if config.realtime:
            return RolloutStore(rows + 2 * self.longest_episode, **layout, sized_by="longest_episode")
        return RolloutStore(rows, **layout, sized_by="n_steps")

    def can_learn(self) -> bool:
        if self.config.realtime:
            return self._can_learn_on_hardware()
        self.collector.look()  # A restored buffer lacks the frame after its last step.
        head, rows, oldest = self.memory.head, self.round_rows, max(self.rows_learned, self.memory.first_whole)
        self.follows = 0 if self.config.overlap else len(self._pieces(rows))
        if self.config.overlap and head - rows >= oldest:
            self._first_row, self._rows_to_learn = head, range(head - rows, head, rows)
            return True
        self._first_row = oldest if head - rows <= oldest else head  # A rollout that an error cut short is completed.
        self._rows_to_learn = range(self._first_row, self._first_row + rows, rows)
        return not self.config.overlap

    def collect(self, take: Callable[[int], None], thread: TrainThread) -> None:
        if self.config.realtime:
            return self._collect_episode(take, thread)
        for _, stop in self._pieces(self.round_rows):
            take(max(self._first_row + stop - self.memory.head, 0))
            if thread.failed:
                return
            self.collector.look()
            if self.memory.head < self._first_row + stop:
                return
            thread.announce()

    def learn(self, thread: TrainThread) -> None:
        if self.config.realtime and not thread.await_announcement():
            return
        stored = (lambda: not thread.cancelled) if self.config.realtime else thread.await_announcement
        for row in self._rows_to_learn:
            if steps := self.assess(row, self.round_rows, stored):
                self._learn_rollout(row, steps, thread)
                self.rows_learned = row + self.round_rows

    def hand_over(self, last_step: int, step: int) -> None:
        for lesson in self._lessons:
            self.publish(lesson, step)
        self._lessons = []
        if self.memory.head > self.rows_seen:
            frames = self.memory.frames_of(self.rows_seen, self.memory.head, self._trained_envs)
            self.rows_seen = self.memory.head
            self.take_in(frames)

    def publish(self, lesson: Lesson, step: int) -> None:
        if lesson.learned:
            self.publish_learned([lesson.learned], step)
            self.updates += lesson.learned.updates
        for name, value in lesson.measured.items():
            self.monitor.statistics.add(name, value)

    def take_in(self, frames: Frames) -> None:
        """At the hand-over, update the statistics with the round's frames."""
        if self.encoder.normalizes and not self.frozen:
            self.encoder.update(frames)

    def forget_experience(self) -> None:
        self.rows_learned = self.rows_seen = 0

    def rollout(self, row: int, length: int) -> Rollout:
        """Of the environments that are trained on."""
        return self.memory.rollout(row * self.config.n_envs + self._trained_envs, length)

    def assess(self, row: int, length: int, stored: Callable[[], bool] = lambda: True) -> Assessed | None:
        """Assess `length` rows, piece by piece. `stored` waits for the next piece; None means that it never came."""
        pieces = []
        for start, stop in self._pieces(length):
            if not stored():
                return None
            rollout = self.rollout(row + start, stop - start)
            pieces.append(self.model.assess(rollout, self.encoder(NumpyOps(), rollout.obs, self.encoder.affine)))
        return pieces[0] if len(pieces) == 1 else map_arrays(lambda *parts: np.concatenate(parts), *pieces)

    def _pieces(self, length: int) -> list[tuple[int, int]]:
        """Small networks are assessed in one go: it takes them less time than the threads would lose to the GIL."""
        rows = math.ceil(PICTURES_PER_PIECE / self.config.n_envs) if self.encoder.shape.images else self.round_rows
        return list(itertools.pairwise([*range(0, length, rows), length]))

    def _learn_rollout(self, row: int, steps: Assessed, thread: TrainThread) -> None:
        config, model = self.config, self.model
        if not all(self.ranks.gather(bool((steps.end != SKIPPED).any()))):
            return
        streams, learned = model.reward_streams(steps, learning=not self.frozen), None
        samples, measured = model.samples(steps, streams)
        if not self.frozen:
            batches = shuffle(samples, steps.end, config.update_size, config.n_epochs, config.unroll, self.shuffle_rng)
            learned = self.learner.learn(self.learner.load(batches), len(batches.picks), self.step, thread.entering)
        self._lessons.append(Lesson(row, steps, streams, measured, learned))

    def _can_learn_on_hardware(self) -> bool:
        oldest_safe = self.memory.head - self.longest_episode - self.round_rows  # that this round leaves whole
        self.rows_learned = max(self.rows_learned, self.memory.first_whole, oldest_safe)
        self.follows = 0 if self.config.overlap or self.environments.training.lengths[0] else 1
        self._rows_to_learn = self._whole_rollouts(self.memory.head - 1)  # The newest step lacks the frame after it.
        return bool(self.follows or self._rows_to_learn)

    def _collect_episode(self, take: Callable[[int], None], thread: TrainThread) -> None:
        take(self.longest_episode)
        envs = self.environments.training
        if self.follows and not (thread.failed or self.collector.failure or envs.lengths[0]):
            self.memory.store_frame(envs.frames)  # It stands in for the next episode's first: the reset comes later.
            self._rows_to_learn = self._whole_rollouts(self.memory.head)
            thread.announce()

    def _whole_rollouts(self, stop: int) -> range:
        """The first rows of the rollouts that have not been learned from and end by row `stop`."""
        return range(self.rows_learned, stop - self.round_rows + 1, self.round_rows)
