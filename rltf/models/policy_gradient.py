"""What the policy-gradient models share: a stochastic policy with a critic beside it, and optional recurrence."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from rltf.backend import tf
from rltf.errors import UsageError
from rltf.formulas import Categorical, Gaussian
from rltf.models.model import Model
from rltf.models.normalizers import RewardNormalizer
from rltf.models.settings import ModelSettings, mlp_weight_count
from rltf.networks import Array, Inputs, Ops
from rltf.networks.cells import CELLS
from rltf.policies.stochastic import PolicyNetwork, StochasticPolicy
from rltf.settings import Count, Scheduled, setting, with_defaults


@with_defaults(hidden=(64, 64), activation="tanh", clip_global_norm=0.5)
class PolicyGradientSettings(ModelSettings):
    """Policy"""

    lr: Scheduled = setting(3e-4, "learning rate: a number, or a schedule such as linear:1e-3:1e-5")
    ent_coef: Scheduled = setting(0.0, "weight of the entropy bonus: a number or a schedule")
    initial_std: float = setting(
        0.5, "initial standard deviation of continuous actions, scaled to [-1, 1]", gt=0, le=100, fixed="inherited"
    )
    normalize_rewards: bool = setting(
        True, "divide rewards by the running standard deviation of their discounted sum", fixed="network"
    )
    recurrent: Literal["none", "gru", "lstm"] = setting("none", "a recurrent cell after the torso", fixed="network")
    recurrent_size: Count = setting(
        64, "width of the recurrent cell", ge=1, needs={"recurrent": ["gru", "lstm"]}, fixed="network", sizes="width"
    )

    if TYPE_CHECKING:  # `AgentConfig` declares these settings, and every config inherits from it.
        gamma: float
        clip_rewards: bool

    def weight_count(self, inputs: int) -> int:
        if self.recurrent == "none":
            return 2 * mlp_weight_count(inputs, self.hidden)
        width = self.recurrent_size
        return len(CELLS[self.recurrent].gates) * width * (inputs + width) + 2 * mlp_weight_count(width, self.hidden)

    @property
    def state_size(self) -> int:
        return 0 if self.recurrent == "none" else CELLS[self.recurrent].parts * self.recurrent_size


class PolicyGradientModel(Model):
    settings: PolicyGradientSettings
    policy_type = StochasticPolicy

    def build_policy(self, critic_outputs: int, network_type: type[PolicyNetwork] = PolicyNetwork) -> None:
        settings = self.settings
        style = dataclasses.replace(self.architecture.style, gain=2**0.5)  # as in Baselines
        self.architecture = dataclasses.replace(self.architecture, style=style)
        network = network_type(settings, self.architecture, self.action_spec, critic_outputs)
        self.network = self.acting = self.policy_weights(network)
        if type(self).distribution is not PolicyGradientModel.distribution:  # The policy must act with it too.
            self.network.network.distribution, self._policy_network = self.distribution, None
        self.opt = self.optimizer("total", self.network, settings.lr, keyword="opt_conf")
        self.ent_coef = self.scheduled("ent_coef", settings.ent_coef)
        self.reward_scale = RewardNormalizer(settings.gamma, settings.normalize_rewards, settings.clip_rewards)

    def after_loading(self, settings: Mapping[str, Any], given: Collection[str]) -> None:
        """A new `initial_std` replaces the saved standard deviation, in the trained network and its copies."""
        asked = "initial_std" in given or settings.get("initial_std") != self.settings.initial_std
        if asked and (name := self.network.network.log_std):
            for weights in (self.network, *self.network.copies):
                params = weights.state_dict()
                weights.load_state_dict(params | {name: np.full_like(params[name], np.log(self.settings.initial_std))})

    def distribution(self, ops: Ops, statistics: Array) -> Categorical | Gaussian:
        return PolicyNetwork.distribution(self.network.network, ops, statistics)

    def log_densities(self, obs: Inputs, action: tf.Tensor) -> tf.Tensor:
        return Gaussian(self.ops, self.network(obs).policy()).log_densities(action)

    def cloning_loss(self, obs: Inputs, action: tf.Tensor, continues: Any = None) -> tuple[tf.Tensor, Any]:
        """The cross-entropy, or for continuous actions the mean's squared error. The std is left for exploration."""
        outputs = self.network(obs, continues)
        policy = self.distribution(self.ops, outputs.policy())
        if self.action_spec.counts:
            return -policy.log_prob(action), outputs.state
        return tf.reduce_mean(tf.square(policy.mode() - action), axis=1), outputs.state

    def q_value(self, obs: Inputs, action: tf.Tensor) -> tf.Tensor:
        raise UsageError("this agent learns the values of observations and not of actions; call value(obs)")
