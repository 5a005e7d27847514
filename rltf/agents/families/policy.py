"""What agents with a stochastic policy share: acting with it, and storing what learning needs to know of that."""

from __future__ import annotations

from typing import Any

import numpy as np

from rltf.agents.core.agent import Agent
from rltf.agents.core.config import AgentConfig
from rltf.envs.actions import ActionSpec, any_actions
from rltf.envs.observations import STATE, Frames, ObservationSpec, batch_size
from rltf.envs.settings import MaskSettings
from rltf.errors import UsageError
from rltf.memory.rollouts import BEHAVIOUR
from rltf.models.policy import PolicyModel, PolicySettings
from rltf.settings import label, with_defaults


@with_defaults(log_freq=20_000, save_freq=100_000, eval_freq=100_000)
class PolicyConfig(PolicySettings, AgentConfig, MaskSettings):
    def defaults_for(self, observations: ObservationSpec, actions: ActionSpec) -> dict[str, Any]:
        """Pictures get DQN's network, and if there is nothing else, both heads follow its 512 features."""
        pictures = [bool(leaf.image_axes) for leaf in observations.leaves]
        return ({"activation": "relu"} if any(pictures) else {}) | ({"hidden": ()} if all(pictures) else {})


class PolicyAgent(Agent):
    action_type = staticmethod(any_actions)
    object_names = (*Agent.object_names, "opt_conf")
    continuous_only: tuple[str, ...] = ("initial_std",)  # settings
    saved: tuple[str, ...] = (*Agent.saved, "updates", "explore_rng")
    model: PolicyModel

    def build(self) -> None:
        for name in self.continuous_only if self.environments.actions.counts else ():
            if name in self.setup.given:
                raise UsageError(f"{label(name)} has no effect on discrete actions")
        self.explore_rng, self.updates = self.streams.generator("exploration"), 0
        self.reward_limit = self.model.reward_scale.limit

    def after_loading(self, settings: dict[str, Any]) -> None:
        super().after_loading(settings)
        asked_again = self.setup.source and "initial_std" in self.setup.given
        if asked_again or settings.get("initial_std") != self.config.initial_std:
            self.model.reset_deviation()

    def store_layout(self, behaviour: bool) -> dict[str, Any]:
        """The arguments of a store for these observations and actions, and if asked the policy's statistics too."""
        count, actions = self.config.n_envs, self.environments.actions
        widths = {STATE: self.config.state_size, BEHAVIOUR: behaviour * actions.size * (1 if actions.counts else 2)}
        return {
            "frame": self.environments.observations.zeros(count),
            "action": np.zeros((count, *actions.shape), actions.dtype),
            "obs_hist_len": self.config.obs_hist_len,
            "notes": {name: np.zeros((count, width), np.float32) for name, width in widths.items() if width},
        }

    def explore(self, stacks: Frames, step: int) -> np.ndarray:
        actions, state, statistics = self._sample(stacks, self.explore_rng)
        self.memory.store_notes({STATE: state, BEHAVIOUR: statistics}, self.collector.group)
        return actions

    def act(self, stacks: Frames, rng: np.random.Generator | None = None) -> tuple[np.ndarray, np.ndarray | None]:
        return self.actor.act(stacks, self.model.best_step) if rng is None else self._sample(stacks, rng)[:2]

    def probabilities(self, stacks: Frames) -> np.ndarray:
        return self.model.probabilities(self.inputs(stacks)).numpy()

    def statistics(self) -> dict[str, float]:
        scale = {"reward_scale": self.model.reward_scale.std} if self.config.normalize_rewards else {}
        return super().statistics() | scale

    def _sample(self, stacks: Frames, rng: np.random.Generator) -> Any:
        return self.actor.act(stacks, self.model.sampled_step, self.model.draw_noise(rng, batch_size(stacks)))
