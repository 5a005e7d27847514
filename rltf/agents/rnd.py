"""RND: PPO that is also rewarded for reaching what it cannot yet predict."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from rltf.agents.core.collector import Collector
from rltf.agents.core.explorer import RunContext
from rltf.agents.discoveries import Discoveries, EpisodeRecorder
from rltf.agents.families.on_policy import RolloutLearner, RolloutResult
from rltf.agents.families.policy_gradient import StochasticExplorer
from rltf.agents.ppo import AgentPPO, PPOConfig
from rltf.distributed import world
from rltf.envs.ego import EgoSettings
from rltf.envs.episodes import Episode
from rltf.errors import UsageError, label
from rltf.memory import Memory
from rltf.memory.datasets import file_keys
from rltf.models.rnd import RND, RNDSettings
from rltf.policies.history import History
from rltf.settings import Count, setting, with_defaults
from rltf.spaces import ActionSpec, Frames, ObservationSpec

SAVED_MAPS = 128  # steps in each file of attention maps


@with_defaults(n_epochs=4, batch_size=256, ent_coef=0.001)
class RNDConfig(RNDSettings, PPOConfig, EgoSettings):
    """Warm-up and recordings"""

    warmup_steps: Count = setting(2_048, "steps of uniformly random actions that start the bonus's statistics", ge=1)
    record_episodes: bool = setting(False, "save the episodes with a new best return or a new room, to recordings/")
    attention_freq: Count = setting(
        0, "steps between attention maps saved to recordings/; 0 for none", ge=0, needs={"attention": [True]}
    )

    def defaults_for(self, observations: ObservationSpec, actions: ActionSpec) -> dict[str, Any]:
        images = any(leaf.image_axes for leaf in observations.leaves)
        return super().defaults_for(observations, actions) | ({} if images else {"rnd_features": 64})


class RNDLearner(RolloutLearner):
    """Waits for the warm-up, keeps the whitener's statistics, and records episodes and attention maps."""

    saved = (*RolloutLearner.saved, "discoveries", "recorder")
    config: RNDConfig
    model: RND

    def __init__(self, config: RNDConfig, model: RND, memory: Memory, run: RunContext) -> None:
        super().__init__(config, model, memory, run)
        self.discoveries, self.recorder = Discoveries(), EpisodeRecorder(run.policy.actions)
        if not config.load_model and 0 < config.max_steps <= config.warmup_steps:
            run.note(f"max_steps is within warmup_steps, {config.warmup_steps:,}, so nothing will learn.")

    @property
    def warming_up(self) -> bool:
        """Whether the whitener still lacks statistics. With `load_model`, they come with the networks."""
        return self.model.whitener.count < (1 if self.config.load_model else self.config.warmup_steps)

    def begin_round(self, collector: Collector) -> bool:
        return super().begin_round(collector) and not self.warming_up

    def hand_over(self, rows: range, steps: range) -> None:
        recording = self.config.record_episodes and len(rows) > 0
        if recording and self.warming_up:
            rollout = self.rollout(rows.start, len(rows))
            self._record(rows.start, rollout, np.zeros_like(rollout.reward))
        super().hand_over(rows, steps)
        if recording and any(world().gather(bool(self.recorder.wanted))):
            self._record_ahead(rows)
        if (every := self.config.attention_freq) and world().leads and steps.stop // every > steps.start // every:
            store, count = self.store, min(SAVED_MAPS, self.config.rollout_rows)
            stacks = store.stacks(store.cells(max(store.head - count, store.first_readable), store.head)[:, 0])
            maps = self.model.attention_maps(self.actor.inputs(stacks))
            arrays = {key: stacks[leaf.name][:, -1] for key, leaf in file_keys(self.model.observations).items()}
            self.recordings.append(("attention", arrays | {f"maps{i}": part.numpy() for i, part in enumerate(maps)}))

    def publish_rollout(self, result: RolloutResult, step: int) -> None:
        super().publish_rollout(result, step)
        if self.config.record_episodes and result.row >= self.recorder.next_row:
            self._record(result.row, result.steps, result.streams[1].reward)

    def update_normalizers(self, frames: Frames) -> None:
        super().update_normalizers(frames)
        if self.warming_up:
            self.rows_learned = self.store.head  # The policy did not take these steps.
        if self.warming_up or not self.frozen:
            self.model.whitener.update(frames)

    def after_episodes(self, episodes: list[Episode]) -> None:
        for episode in episodes:  # This rank's own are there already, and change nothing.
            if not episode.test:
                self.discoveries.add(episode)

    def forget_experience(self) -> None:
        super().forget_experience()
        self.recorder.forget()

    def statistics(self) -> dict[str, float]:
        return super().statistics() | self.discoveries.statistics()

    def _record_ahead(self, rows: range) -> None:
        """Record rows that have not been learned from, as with `overlap`, and may never be: the run could end here.

        Their bonuses are those that learning would give them, with the scales moved on copies.
        """
        model, steps = self.model, self.evaluate_steps(rows.start, len(rows))
        assert steps
        scales = model.reward_scale, model.bonus_scale
        model.reward_scale, model.bonus_scale = copy.deepcopy(scales)
        try:
            bonus = model.reward_streams(steps, learning=not self.frozen)[1].reward
        finally:
            model.reward_scale, model.bonus_scale = scales
        self._record(rows.start, steps, bonus)

    def _record(self, row: int, steps: Any, bonus: np.ndarray) -> None:
        self.recordings += self.recorder.add(row, steps.action, steps.reward, bonus, steps.end)


class RNDExplorer(StochasticExplorer):
    """Acts uniformly at random during the warm-up, and marks the episodes that are worth recording."""

    def __init__(self, run: RunContext, learner: RNDLearner) -> None:
        super().__init__(run, learner.store)
        self._learner = learner

    def explore(self, stacks: Frames, step: int, group: range) -> np.ndarray:
        actions = super().explore(stacks, step, group)
        return self.run.policy.actions.uniform(self.rng, stacks) if self._learner.warming_up else actions

    def end_episode(self, env: int, row: int, episode: Episode | None) -> None:
        learner = self._learner
        is_news = episode and not episode.test and world().trains and learner.discoveries.add(episode)
        if episode and is_news and learner.config.record_episodes:
            learner.recorder.want(row, self.run.progress.across_ranks(episode), env)


class AgentRND(AgentPPO):
    """PPO with random network distillation (Burda et al. 2019)."""

    name = "rnd"
    config_type = RNDConfig
    model_type = RND
    object_names = (*AgentPPO.object_names, "predictor_opt_conf", "locate")
    config: RNDConfig
    model: RND
    learner: RNDLearner

    def build_learner(self, run: RunContext) -> RNDLearner:
        return RNDLearner(self.config, self.model, self.memory, run)

    def build_explorer(self, run: RunContext) -> RNDExplorer:
        return RNDExplorer(run, self.learner)

    def attention_maps(self, obs: Any, state: History = None) -> list[np.ndarray]:
        """Return [heads, height, width] maps, or a batch, for each augmented convolution. Each map sums to 1."""
        if not self.config.attention:
            raise UsageError(f"this agent has no attention maps: it was made without {label('attention')}")
        stacks, single = self._stack(obs, state)
        layers = self.model.attention_maps(self.actor.inputs(stacks))
        return [maps.numpy()[0] if single else maps.numpy() for maps in layers]
