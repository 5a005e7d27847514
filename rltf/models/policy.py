"""What the policy-gradient models share: a stochastic policy with a critic beside it, and optional recurrence."""

from __future__ import annotations

import dataclasses
from typing import Any, Literal

import numpy as np

from rltf.backend import tf
from rltf.errors import UsageError
from rltf.models.distributions import MASKED, Categorical, Gaussian
from rltf.models.model import Model
from rltf.models.normalizers import RewardNormalizer
from rltf.models.settings import ModelSettings, chain_size
from rltf.networks import Inputs, Layout, Network
from rltf.networks.cells import CELLS
from rltf.networks.layers import Params, constant
from rltf.networks.mlp import Layers
from rltf.networks.ops import Array, Ops
from rltf.settings import Count, Scheduled, setting, with_defaults


@with_defaults(hidden=(64, 64), activation="tanh", clip_global_norm=0.5)
class PolicySettings(ModelSettings):
    """Policy"""

    lr: Scheduled = setting(3e-4, "learning rate: a number, or a schedule such as linear:1e-3:1e-5")
    ent_coef: Scheduled = setting(0.0, "weight of the entropy bonus: a number or a schedule")
    initial_std: float = setting(
        0.5,
        "deviation of continuous actions at first, where their bounds are -1 and 1",
        gt=0,
        le=100,
        fixed="inherited",
    )
    normalize_rewards: bool = setting(
        True, "divide rewards by the running deviation of their discounted sum", fixed="network"
    )
    recurrent: Literal["none", "gru", "lstm"] = setting("none", "a recurrent cell after the torso", fixed="network")
    recurrent_size: Count = setting(64, "its width", ge=1, needs={"recurrent": ["gru", "lstm"]}, fixed="network")

    def weight_count(self, inputs: int) -> int:
        if self.recurrent == "none":
            return 2 * chain_size(inputs, self.hidden)
        width = self.recurrent_size
        return len(CELLS[self.recurrent].gates) * width * (inputs + width) + 2 * chain_size(width, self.hidden)

    @property
    def state_size(self) -> int:
        return 0 if self.recurrent == "none" else CELLS[self.recurrent].parts * self.recurrent_size


class PolicyNetwork(Network):
    """The policy and the critic each have their own hidden layers, on one torso and one recurrent cell."""

    def __init__(self, model: PolicyModel, critic_outputs: int) -> None:
        settings, style, self.layout = model.settings, model.architecture.style, Layout()
        self.torso = model.architecture.torso(self.layout, "")
        self.features, self.cell, self.log_std = self.torso.features, None, None
        if settings.recurrent != "none":
            self.cell = CELLS[settings.recurrent](self.layout, "cell", self.features, settings.recurrent_size)
            self.features = self.cell.width
        widths = (self.features, *settings.hidden)
        policy_start = self.layout.size
        self.policy = Layers(self.layout, "policy/", (*widths, model.actions), style)
        if not model.action_spec.counts:
            self.log_std = self.layout.add("log_std", (model.actions,), "bias", constant(np.log(settings.initial_std)))
        critic_start = self.layout.size
        self.critic = Layers(self.layout, "critic/", (*widths, critic_outputs), style, head_gain=1.0)
        self.parts = {"policy": [slice(policy_start, critic_start)], "q": [slice(critic_start, self.layout.size)]}

    def __call__(self, ops: Ops, params: Params, *inputs: Any) -> Outputs:
        """Takes the observations and, if they are sequences, `continues` as a `Cell` does."""
        obs, *continues = inputs
        features, state = self.torso(ops, params, obs), None
        if self.cell:
            state = self.cell(ops, params, ops.to_float(features), obs.state, *continues)
            features = self.cell.output(ops, state)
        return Outputs(self, ops, params, features, obs.mask, state)


@dataclasses.dataclass
class Outputs:
    """Each head is computed when it is asked for, so that acting does not pay for the critic."""

    network: Any
    ops: Ops
    params: Params
    features: Array
    mask: Array
    state: Array  # after the observation; None without recurrence

    def policy(self) -> Array:
        """The distribution's statistics: logits, or the means and then the log-deviations."""
        ops, outputs = self.ops, self.network.policy(self.ops, self.params, self.features)
        if self.network.log_std:
            return ops.concat([outputs, ops.like_rows(self.params[self.network.log_std], outputs)])
        return outputs if self.mask is None else ops.where(self.mask, outputs, MASKED)

    def critic(self) -> Array:
        return self.network.critic(self.ops, self.params, self.features)


class PolicyModel(Model):
    settings: Any

    def build_policy(self, critic_outputs: int, network_type: type[PolicyNetwork] = PolicyNetwork) -> None:
        style = dataclasses.replace(self.architecture.style, gain=2**0.5)  # as in Baselines
        self.architecture = dataclasses.replace(self.architecture, style=style)
        self.network = self.acting = self.weights(network_type(self, critic_outputs))
        self.opt = self.optimizer("total", self.network, self.settings.lr, keyword="opt_conf")
        self.ent_coef = self.scheduled("ent_coef", self.settings.ent_coef)
        self.reward_scale = RewardNormalizer(
            self.settings.gamma, self.settings.normalize_rewards, self.settings.clip_rewards
        )

    def reset_deviation(self) -> None:
        """To `initial_std`, in the trained network and its copies."""
        if name := self.network.network.log_std:
            for weights in (self.network, *self.network.copies):
                params = weights.state_dict()
                weights.load_state_dict(params | {name: np.full_like(params[name], np.log(self.settings.initial_std))})

    def track_rewards(self, reward: np.ndarray, end: np.ndarray) -> None:
        self.reward_scale.track(reward, end)

    def scale_rewards(self, reward: np.ndarray) -> np.ndarray:
        return self.reward_scale(reward)

    def distribution(self, ops: Ops, statistics: Array) -> Categorical | Gaussian:
        spec = self.action_spec
        return Categorical(ops, statistics, spec.counts, spec.shape) if spec.counts else Gaussian(ops, statistics)

    def draw_noise(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """What `sampled_step` takes."""
        return (Categorical if self.action_spec.counts else Gaussian).noise(rng, (count, self.actions))

    def best_action(self, ops: Ops, outputs: Outputs, obs: Inputs) -> Array:
        return self.distribution(ops, outputs.policy()).mode()

    def best_step(self, ops: Ops, outputs: Outputs, obs: Inputs) -> tuple[Array, Array]:
        """The most likely action, and the next recurrent state."""
        return self.best_action(ops, outputs, obs), outputs.state

    def sampled_step(self, ops: Ops, outputs: Outputs, obs: Inputs, noise: Array) -> tuple[Array, Array, Array]:
        """A random action, the next recurrent state, and the statistics that the action was drawn from."""
        statistics = outputs.policy()
        return self.distribution(ops, statistics).sample(noise), outputs.state, statistics

    def probabilities(self, obs: Inputs) -> tf.Tensor:
        """Of discrete actions, laid out as the logits are."""
        logits = tf.split(self.network(obs).policy(), self.action_spec.counts, axis=1)
        return tf.concat([tf.nn.softmax(part) for part in logits], axis=1)

    def log_densities(self, obs: Inputs, action: tf.Tensor) -> tf.Tensor:
        return Gaussian(self.ops, self.network(obs).policy()).log_densities(action)

    def cloning_loss(self, obs: Inputs, action: tf.Tensor, continues: Any = None) -> tuple[tf.Tensor, Any]:
        """The cross-entropy, or the mean's squared error, which leaves the deviation for training to explore with."""
        outputs = self.network(obs, continues)
        policy = self.distribution(self.ops, outputs.policy())
        if self.action_spec.counts:
            return -policy.log_prob(action), outputs.state
        return tf.reduce_mean(tf.square(policy.mode() - action), axis=1), outputs.state

    def q_value(self, obs: Inputs, action: tf.Tensor) -> tf.Tensor:
        raise UsageError("this agent learns the values of observations and not of actions; call value(obs)")
