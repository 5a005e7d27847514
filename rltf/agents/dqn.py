"""DQN: Q-learning over discrete actions, exploring epsilon-greedily."""

from typing import Any

import numpy as np
from pydantic import field_validator

from rltf.agents.core.explorer import RunContext
from rltf.agents.families.off_policy import OffPolicyAgent, OffPolicyConfig, OffPolicyExplorer
from rltf.envs.settings import MaskSettings
from rltf.exploration import epsilon_greedy
from rltf.models.dqn import DQN, DQNSettings
from rltf.schedules import as_schedule, run_schedule
from rltf.settings import Scheduled, setting, with_defaults
from rltf.spaces import ActionSpec, DiscreteActions, Frames, ObservationSpec


@with_defaults(batch_size=64, train_freq=4.0, clip_global_norm=10.0)
class DQNConfig(DQNSettings, OffPolicyConfig, MaskSettings):
    """Exploration"""

    epsilon: Scheduled = setting("linear:1:0.05:0.1", "chance of a random action: a number or a schedule")

    @field_validator("epsilon")
    @classmethod
    def _is_a_chance(cls, epsilon: float | str) -> float | str:
        if max(map(as_schedule(epsilon, 1000).value, range(1001))) > 1:
            raise ValueError("a chance should be at most 1")
        return epsilon

    def defaults_for(self, observations: ObservationSpec, actions: ActionSpec) -> dict[str, Any]:
        """With only images, the paper's network has no hidden layer after the convolutions' 512 features."""
        return {"hidden": ()} if all(leaf.image_axes for leaf in observations.leaves) else {}

    def for_trained_policy(self) -> dict[str, Any]:
        """Start epsilon at its final value, since a trained policy needs no random start."""
        return {"epsilon": as_schedule(self.epsilon, 1).value(1)}

    @property
    def default_target_period(self) -> int:
        return 250 if self.tau == 1 else 1


class EpsilonGreedyExplorer(OffPolicyExplorer):
    def __init__(self, config: DQNConfig, run: RunContext) -> None:
        super().__init__(config, run)
        self._epsilon = run_schedule(config.epsilon, config)

    def noisy_actions(self, stacks: Frames, step: int) -> np.ndarray:
        policy = self.run.policy
        return epsilon_greedy(policy.actor.act, policy.actions, stacks, self._epsilon.value(step), self.rng)

    def statistics(self, reference: Frames | None) -> dict[str, float]:
        return {"epsilon": self._epsilon.value(self.run.progress.step)}


class AgentDQN(OffPolicyAgent):
    """Deep Q-learning (Mnih et al. 2015)."""

    name = "dqn"
    config_type = DQNConfig
    model_type = DQN
    action_type = DiscreteActions
    object_names = (*OffPolicyAgent.object_names, "opt_conf")
    config: DQNConfig

    def build_explorer(self, run: RunContext) -> EpsilonGreedyExplorer:
        return EpsilonGreedyExplorer(self.config, run)
