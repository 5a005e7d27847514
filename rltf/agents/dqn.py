"""DQN: Q-learning over discrete actions, exploring epsilon-greedily."""

from typing import Any

import numpy as np
from pydantic import field_validator

from rltf.agents.families.off_policy import OffPolicyAgent, OffPolicyConfig
from rltf.envs.actions import ActionSpec, DiscreteActions
from rltf.envs.observations import MASK, Frames, ObservationSpec
from rltf.envs.settings import MaskSettings
from rltf.exploration import epsilon_greedy
from rltf.models.dqn import DQN, DQNSettings
from rltf.schedules import as_schedule, run_schedule
from rltf.settings import Scheduled, setting, with_defaults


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
        """The paper's network ends with the convolution stack's 512 features."""
        return {"hidden": ()} if all(leaf.image_axes for leaf in observations.leaves) else {}

    def for_trained_policy(self) -> dict[str, Any]:
        """It has a policy to act with, so epsilon starts where it would end."""
        return {"epsilon": as_schedule(self.epsilon, 1).value(1)}

    @property
    def own_target_period(self) -> int:
        return 250 if self.tau == 1 else 1


class AgentDQN(OffPolicyAgent):
    """Deep Q-learning (Mnih et al. 2015)."""

    name = "dqn"
    config_type = DQNConfig
    model_type = DQN
    action_type = DiscreteActions
    object_names = (*OffPolicyAgent.object_names, "opt_conf")

    def build(self) -> None:
        super().build()
        self.epsilon = run_schedule(self.config.epsilon, self.config)

    def noisy_actions(self, stacks: Frames, step: int) -> np.ndarray:
        return epsilon_greedy(
            self.actor.act, self.environments.actions, stacks, self.epsilon.value(step), self.explore_rng
        )

    def sample_actions(self, stacks: Frames, rng: np.random.Generator) -> np.ndarray:
        return epsilon_greedy(self.actor.act, self.environments.actions, stacks, self.epsilon.value(self.step), rng)

    def probabilities(self, stacks: Frames) -> np.ndarray:
        epsilon, best = self.epsilon.value(self.step), self.actor.act(stacks)[:, None] == np.arange(self.model.actions)
        allowed = stacks[MASK][:, -1] if MASK in stacks else np.ones_like(best)
        return (1 - epsilon) * best + epsilon * allowed / allowed.sum(axis=1, keepdims=True)

    def statistics(self) -> dict[str, float]:
        return super().statistics() | {"epsilon": self.epsilon.value(self.step)}
