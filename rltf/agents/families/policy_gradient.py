"""The parts that PPO, RND and ACER share: they sample a stochastic policy and store what it predicted."""

from __future__ import annotations

from typing import Any

import numpy as np

from rltf.agents.core.agent import Agent
from rltf.agents.core.config import AgentConfig
from rltf.agents.core.explorer import Explorer, RunContext
from rltf.agents.core.learner import Learner
from rltf.envs.settings import MaskSettings
from rltf.errors import UsageError, label
from rltf.memory import Memory, Store
from rltf.memory.rollouts import BEHAVIOUR
from rltf.models.policy_gradient import PolicyGradientModel, PolicyGradientSettings
from rltf.policies.stochastic import StochasticPolicy
from rltf.settings import with_defaults
from rltf.spaces import STATE, ActionSpec, Frames, ObservationSpec, any_actions


@with_defaults(log_freq=20_000, save_freq=100_000, eval_freq=100_000)
class PolicyGradientConfig(PolicyGradientSettings, AgentConfig, MaskSettings):
    def defaults_for(self, observations: ObservationSpec, actions: ActionSpec) -> dict[str, Any]:
        """Images get DQN's network. If there is nothing else, both heads follow its 512 features directly."""
        images = [bool(leaf.image_axes) for leaf in observations.leaves]
        return ({"activation": "relu"} if any(images) else {}) | ({"hidden": ()} if all(images) else {})


class StochasticExplorer(Explorer):
    """Samples the policy, and stores its recurrent state and its statistics if the store has those extras."""

    def __init__(self, run: RunContext, store: Store) -> None:
        super().__init__(run)
        assert isinstance(run.policy, StochasticPolicy)
        self._policy, self._store = run.policy, store

    def explore(self, stacks: Frames, step: int, group: range) -> np.ndarray:
        actions, state, statistics = self._policy.sample(stacks, self.rng)
        self._store.store_extras({STATE: state, BEHAVIOUR: statistics}, group)
        return actions


class PolicyGradientLearner(Learner):
    """Learns from each stored row in order. `rows_learned` is the first row that it has not used."""

    saved: tuple[str, ...] = (*Learner.saved, "rows_learned")
    config: PolicyGradientConfig
    model: PolicyGradientModel

    def __init__(
        self, config: PolicyGradientConfig, model: PolicyGradientModel, memory: Memory, run: RunContext
    ) -> None:
        super().__init__(config, model, memory, run)
        self.rows_learned, self.reward_limit = 0, model.reward_scale.limit

    def forget_experience(self) -> None:
        self.rows_learned = 0

    def statistics(self) -> dict[str, float]:
        scale = {"reward_scale": self.model.reward_scale.std} if self.config.normalize_rewards else {}
        return super().statistics() | scale


class PolicyGradientAgent(Agent):
    action_type = staticmethod(any_actions)
    object_names = (*Agent.object_names, "opt_conf")
    continuous_only: tuple[str, ...] = ("initial_std",)  # settings

    def build_store(self, behaviour: bool, keep_terminal: bool) -> Store:
        """Return a store for these spaces, with the recurrent state and, if asked, the policy's statistics."""
        count, actions = self.config.n_envs, self.environments.actions
        widths = {STATE: self.config.state_size, BEHAVIOUR: behaviour * actions.size * (1 if actions.counts else 2)}
        return Store(
            self.environments.observations.zeros(count),
            np.zeros((count, *actions.shape), actions.dtype),
            {name: np.zeros((count, width), np.float32) for name, width in widths.items() if width},
            obs_hist_len=self.config.obs_hist_len,
            keep_terminal=keep_terminal,
        )

    def build_explorer(self, run: RunContext) -> Explorer:
        return StochasticExplorer(run, self.memory.store)

    def build(self) -> None:
        for name in self.continuous_only if self.environments.actions.counts else ():
            if name in self.setup.given:
                raise UsageError(f"{label(name)} has no effect on discrete actions")
