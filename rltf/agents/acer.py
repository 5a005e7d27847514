"""ACER: an update on each fresh segment, and several on replayed ones."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from rltf.agents.core.threads import TrainThread
from rltf.agents.families.policy import PolicyAgent, PolicyConfig
from rltf.agents.families.replay import ReplayAgent
from rltf.envs.actions import ActionSpec, ContinuousActions, DiscreteActions
from rltf.envs.observations import ObservationSpec
from rltf.errors import UsageError
from rltf.memory.segments import SegmentBuffer, Segments
from rltf.models.acer import ACER, ACERSettings
from rltf.models.learner import MOST_CALL_BYTES, Learned, Learner
from rltf.settings import Count, label, setting

# From the paper's experiments on MuJoCo.
CONTINUOUS_DEFAULTS = {"truncation": 5.0, "average_decay": 0.995}
ROUND_UPDATES = 5  # at least, on average, since a hand-over costs more than a small update


def acer_actions(space: spaces.Space) -> ActionSpec:
    if not isinstance(space, spaces.Discrete | spaces.Box):
        raise UsageError(f"actions must be a Box or Discrete for ACER, but the environment's are {space}")
    return DiscreteActions(space) if isinstance(space, spaces.Discrete) else ContinuousActions(space)


class ACERConfig(ACERSettings, PolicyConfig):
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


class AgentACER(PolicyAgent, ReplayAgent):
    """Actor-critic with experience replay (Wang et al. 2017)."""

    name = "acer"
    config_type = ACERConfig
    model_type = ACER
    action_type = staticmethod(acer_actions)
    continuous_only = (*PolicyAgent.continuous_only, "dueling_samples", "learn_std")
    saved = (*PolicyAgent.saved, "rows_learned", "rows_seen", "replay_rng", "poisson_rng")

    def build(self) -> None:
        super().build()
        config = self.config
        if "ent_coef" in self.setup.given and not (self.model.action_spec.counts or config.learn_std):
            raise UsageError(f"{label('ent_coef')} has no effect on continuous actions without {label('learn_std')}")
        if "start_train" in self.setup.given and not config.replay_ratio:
            raise UsageError(f"{label('start_train')} has no effect while {label('replay_ratio')} is 0")
        self.learner, self.replay_rng = Learner(self.model, self.encoder), self.streams.generator("sampling")
        self.poisson_rng = self.shared_streams.generator("replay counts")
        self.rows_learned = self.rows_seen = self._published = 0
        self._learned: list[Learned] = []
        expected = (1 if config.realtime else self.round_rows // config.n_steps) * (1 + config.replay_ratio)
        batch_bytes = config.batch_size * (
            config.obs_hist_len * self.environments.observations.nbytes + 4 * config.state_size
        )
        usual = math.ceil(expected + 1.5 * math.sqrt(expected * bool(config.replay_ratio)))
        self._call_updates = max(min(usual, MOST_CALL_BYTES // (8 * batch_bytes)), 1)

    @property
    def round_rows(self) -> int:
        config = self.config
        if config.realtime:
            return self.longest_episode
        segments = config.round_steps / (config.n_steps * config.total_envs) or ROUND_UPDATES / (
            1 + config.replay_ratio
        )
        return config.n_steps * math.ceil(segments)

    def build_memory(self) -> SegmentBuffer:
        config = self.config
        if math.ceil(config.memory_size / self.ranks.size) < config.batch_size:
            least = config.n_steps * config.total_envs
            raise UsageError(f"{label('memory_size')} must be at least {least}, to hold a segment of each environment")
        size, spare_rows = self.buffer_size()
        options = {"length": config.n_steps, "gamma": config.gamma, "spare_rows": spare_rows}
        return SegmentBuffer(size, **self.store_layout(behaviour=True), **options)

    def can_learn(self) -> bool:
        if not self.config.realtime or self.environments.training.lengths[0]:  # Hardware is reset only after the wait.
            self.collector.look()  # The newest segment ends with the frame after its last step.
        self.memory.publish()
        self.rows_learned, self._published = max(self.rows_learned, self.memory.oldest_safe), self.memory.head
        return self._published - self.rows_learned >= self.config.n_steps

    def learn(self, thread: TrainThread) -> None:
        config, starts = self.config, []
        while self._published - self.rows_learned >= config.n_steps:
            starts.append(self.rows_learned * config.n_envs + np.arange(config.n_envs)[None])
            self.rows_learned += config.n_steps
            if config.replay_ratio and self.rows_learned * config.total_envs >= config.start_train:
                starts.append(self.memory.draw(self.poisson_rng.poisson(config.replay_ratio), self.replay_rng))
        remaining = np.concatenate(starts)
        while len(remaining) and not thread.cancelled:
            count = min(len(remaining), self._call_updates)
            batches = self._batches(remaining[np.arange(self._call_updates) % count])
            self._learned.append(self.learner.learn(self.learner.load(batches), count, self.step, thread.entering))
            self.updates += count
            remaining = remaining[count:]

    def hand_over(self, last_step: int, step: int) -> None:
        self.publish_learned(self._learned, step)
        memory, self._learned = self.memory, []
        if memory.head > self.rows_seen:
            if self.encoder.normalizes:
                self.encoder.update(memory.frames_of(self.rows_seen, memory.head))
            self.model.track_rewards(*memory.effects_of(self.rows_seen, memory.head))
            self.rows_seen = memory.head

    def forget_experience(self) -> None:
        self.rows_learned = self.rows_seen = 0

    def _batches(self, starts: np.ndarray) -> Segments:
        batches = self.memory.segments(starts)
        noise = None
        if draws := self.model.noise_draws:
            noise = self.replay_rng.standard_normal((len(starts), draws, *batches.action.shape[1:]), np.float32)
        return batches._replace(reward=self.model.scale_rewards(batches.reward), noise=noise)
