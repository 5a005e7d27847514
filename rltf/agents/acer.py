"""ACER: an update on each fresh segment, and several on replayed ones."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from rltf.agents.core.collector import Collector
from rltf.agents.core.explorer import RunContext
from rltf.agents.core.threads import TrainThread
from rltf.agents.families.policy_gradient import PolicyGradientAgent, PolicyGradientConfig, PolicyGradientLearner
from rltf.distributed import world
from rltf.engine.updater import MAX_CALL_BYTES, UpdateResult
from rltf.errors import UsageError, label
from rltf.memory import Memory, UniformSampler
from rltf.memory.segments import SegmentReader, Segments
from rltf.models.acer import ACER, ACERSettings
from rltf.settings import Count, setting
from rltf.spaces import ActionSpec, ContinuousActions, DiscreteActions, ObservationSpec
from rltf.streams import RandomStreams

# From the paper's experiments on MuJoCo.
CONTINUOUS_DEFAULTS = {"truncation": 5.0, "average_decay": 0.995}
ROUND_UPDATES = 5  # A round has at least this many on average, since a hand-over costs more than a small update.


def acer_actions(space: spaces.Space) -> ActionSpec:
    if not isinstance(space, spaces.Discrete | spaces.Box):
        raise UsageError(f"actions must be a Box or Discrete for ACER, but the environment's are {space}")
    return DiscreteActions(space) if isinstance(space, spaces.Discrete) else ContinuousActions(space)


class ACERConfig(ACERSettings, PolicyGradientConfig):
    """Segments and replay"""

    n_steps: Count = setting(20, "steps in a segment", ge=1, le=100_000)
    replay_ratio: float = setting(4.0, "mean number of replayed updates after each fresh one", ge=0, le=1000)
    memory_size: Count = setting(
        5_000, "steps in the replay buffer; unless given, that many for each environment", ge=1
    )
    start_train: Count = setting(
        1_000, "steps before replay starts; unless given, that many for each environment", ge=0
    )
    round_steps: Count = setting(
        0, "steps between hand-overs, rounded up to whole segments; 0 for five updates' worth", ge=0
    )

    def defaults_for(self, observations: ObservationSpec, actions: ActionSpec) -> dict[str, Any]:
        per_env = {name: getattr(self, name) * self.total_envs for name in ("memory_size", "start_train")}
        return super().defaults_for(observations, actions) | per_env | ({} if actions.counts else CONTINUOUS_DEFAULTS)

    @property
    def batch_size(self) -> int:
        return self.n_steps * self.n_envs

    @property
    def round_rows(self) -> int:
        if self.realtime:
            return self.round_steps or max(self.memory_size // 4, 1)
        segments = self.round_steps / (self.n_steps * self.total_envs) or ROUND_UPDATES / (1 + self.replay_ratio)
        return self.n_steps * math.ceil(segments)

    @property
    def held_rows(self) -> int:
        """The number of newest rows that are safe from being overwritten during a round."""
        return max(math.ceil(math.ceil(self.memory_size / world().size) / self.n_envs), self.round_rows + self.n_steps)


class SegmentLearner(PolicyGradientLearner):
    """Makes an update on each fresh segment, and then a Poisson number on replayed ones."""

    saved = (*PolicyGradientLearner.saved, "replay_rng", "poisson_rng")
    config: ACERConfig

    def __init__(self, config: ACERConfig, model: ACER, memory: Memory, run: RunContext) -> None:
        super().__init__(config, model, memory, run)
        assert memory.sampler is not None
        self._sampler: UniformSampler[Segments] = memory.sampler
        self.replay_rng = run.streams.generator("sampling")
        self.poisson_rng = RandomStreams(config.seed).generator("replay counts")  # the same on every rank
        self._published = 0
        self._results: list[UpdateResult] = []
        expected = (1 if config.realtime else config.round_rows // config.n_steps) * (1 + config.replay_ratio)
        batch_bytes = config.batch_size * (config.obs_hist_len * run.policy.observations.nbytes + 4 * config.state_size)
        usual = math.ceil(expected + 1.5 * math.sqrt(expected * bool(config.replay_ratio)))
        self._call_updates = max(min(usual, MAX_CALL_BYTES // (8 * batch_bytes)), 1)

    def begin_round(self, collector: Collector) -> bool:
        if not self.config.realtime or collector.in_episode:  # Hardware is reset only after the wait.
            collector.store_next_frames()  # The newest segment ends with the frame after its last step.
        self._sampler.publish()
        self._published = self.store.head
        self.rows_learned = max(self.rows_learned, self.store.first_readable, self.store.head - self.config.held_rows)
        return self._published - self.rows_learned >= self.config.n_steps

    def learn(self, thread: TrainThread) -> None:
        config, starts = self.config, []
        while self._published - self.rows_learned >= config.n_steps:
            starts.append(self.store.cells(self.rows_learned, self.rows_learned + 1))
            self.rows_learned += config.n_steps
            if config.replay_ratio and self.rows_learned * config.total_envs >= config.start_train:
                shape = self.poisson_rng.poisson(config.replay_ratio), config.n_envs
                starts.append(self._sampler.uniform_cells(shape, self.replay_rng))
        remaining = np.concatenate(starts)
        while len(remaining) and not thread.cancelled:
            count = min(len(remaining), self._call_updates)
            batches = self.updater.load(self._batches(remaining[np.arange(self._call_updates) % count]))
            self._results.append(self.updater.update(batches, count, self.run.progress.step, thread.entering))
            self.updates += count
            remaining = remaining[count:]

    def hand_over(self, rows: range, steps: range) -> None:
        self.publish_weights(self._results, steps.stop)
        self._results = []
        if rows:
            if self.encoder.normalizes:
                self.encoder.update(self.store.frames_of(rows.start, rows.stop))
            self.model.reward_scale.track(*self.store.rewards_and_ends(rows.start, rows.stop))

    def _batches(self, starts: np.ndarray) -> Segments:
        batches, noise = self._sampler.reader.read(starts), None
        if draws := self.model.noise_draws:
            noise = self.replay_rng.standard_normal((len(starts), draws, *batches.action.shape[1:]), np.float32)
        return batches._replace(reward=self.model.reward_scale(batches.reward), noise=noise)


class AgentACER(PolicyGradientAgent):
    """Actor-critic with experience replay (Wang et al. 2017)."""

    name = "acer"
    config_type = ACERConfig
    model_type = ACER
    action_type = staticmethod(acer_actions)
    continuous_only = (*PolicyGradientAgent.continuous_only, "dueling_samples", "learn_std")
    config: ACERConfig
    model: ACER

    def build_memory(self) -> Memory:
        config, store = self.config, self.build_store(behaviour=True, keep_terminal=False)
        if (size := math.ceil(config.memory_size / world().size)) < config.batch_size:
            least = config.n_steps * config.total_envs
            raise UsageError(f"{label('memory_size')} must be at least {least}, to hold a segment of each environment")
        sampler = UniformSampler(SegmentReader(store, config.n_steps, config.gamma), size)
        return Memory(store, config.held_rows + config.round_rows + config.obs_hist_len + 2, sampler)

    def build_learner(self, run: RunContext) -> SegmentLearner:
        return SegmentLearner(self.config, self.model, self.memory, run)

    def build(self) -> None:
        super().build()
        if "ent_coef" in self.setup.given and not (self.model.action_spec.counts or self.config.learn_std):
            raise UsageError(f"{label('ent_coef')} has no effect on continuous actions without {label('learn_std')}")
        if "start_train" in self.setup.given and not self.config.replay_ratio:
            raise UsageError(f"{label('start_train')} has no effect while {label('replay_ratio')} is 0")
