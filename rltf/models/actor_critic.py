"""What DDPG and its successors share: an actor, and a critic regressed on a bootstrapped target."""

from __future__ import annotations

import dataclasses
from typing import ClassVar

from pydantic import model_validator

from rltf.backend import tf
from rltf.engine.trainable import Metrics
from rltf.errors import label
from rltf.memory import Transitions
from rltf.models.model import Model, mean_and_std
from rltf.models.normalizers import RawReturns, ReturnNormalizer
from rltf.models.settings import ModelSettings, mlp_weight_count
from rltf.networks import Critics, Inputs
from rltf.policies.tanh import TanhPolicy
from rltf.settings import Count, Interval, Scheduled, Widths, setting


class ActorCriticSettings(ModelSettings):
    """Actor and critic"""

    actor_lr: Scheduled = setting(3e-4, "the actor's learning rate: a number, or a schedule such as linear:1e-3:1e-5")
    critic_lr: Scheduled = setting(1e-3, "the critic's learning rate")
    critic_hidden: Widths = setting(
        (), "widths of the critic's hidden layers, if not those of hidden", fixed="network", sizes="width"
    )
    critic_action_layer: Count = setting(0, "index of the critic's layer that takes the action", ge=0, fixed="network")
    tau: float = setting(0.005, "soft update: target <- tau * trained + (1 - tau) * target", gt=0, le=1)
    critic_l2_reg: float = setting(0.0, "weight of half the squared norm of the critic's hidden kernels", ge=0)
    huber_loss: bool = setting(False, "Huber's loss for the critic, instead of the squared error")
    reward_scale: float = setting(
        1.0, "multiplies rewards for learning; logs keep the true ones", gt=0, fixed="network"
    )
    normalize_returns: bool = setting(False, "the critic predicts standardised returns", fixed="network")
    pop_art: bool = setting(
        False, "normalise returns, and rescale the critic's last layer to preserve its outputs", fixed="network"
    )
    return_range: Interval = setting((), "lowest and highest return, in reward units; targets and values are clipped")

    @model_validator(mode="after")
    def _action_enters_a_hidden_layer(self) -> ActorCriticSettings:
        if not (self.critic_hidden or self.hidden):
            raise ValueError(f"the critic needs a hidden layer to take the action: give {label('critic_hidden')}")
        if self.critic_action_layer >= len(self.critic_hidden or self.hidden):
            raise ValueError(
                f"{label('critic_action_layer')} is {self.critic_action_layer}, but the critic has no such hidden layer"
            )
        return self

    def weight_count(self, inputs: int) -> int:
        return mlp_weight_count(inputs, self.hidden) + mlp_weight_count(inputs, self.critic_hidden or self.hidden)


class ActorCritic(Model):
    """`self.returns.normalize` and `denormalize` do nothing unless `normalize_returns` or `pop_art` is on."""

    settings: ActorCriticSettings
    policy_type: ClassVar[type[TanhPolicy]] = TanhPolicy

    def build_networks(self, critics: int) -> None:
        settings = self.settings
        self.architecture = dataclasses.replace(self.architecture, bottleneck=True)  # for images: see `Torso`
        self.actor = self.acting = self.policy_weights()
        hidden, layer = settings.critic_hidden or settings.hidden, settings.critic_action_layer
        self.critic = self.weights(Critics(self.architecture, hidden, critics, self.action_dim, layer))
        self.target_critic = self.critic.frozen_copy()
        self.actor_opt = self.optimizer("actor", self.actor, settings.actor_lr)
        self.critic_opt = self.optimizer("critic", self.critic, settings.critic_lr)
        self.returns = RawReturns()
        if settings.normalize_returns or settings.pop_art:
            self.returns = ReturnNormalizer(preserved=[self.critic, self.target_critic] if settings.pop_art else [])

    def clip_and_normalize(self, target: tf.Tensor) -> tf.Tensor:
        """Clip the target to `return_range` and normalise it. Both are off by default."""
        target = self._clip_return(target)
        self.returns.track(target)
        return self.returns.normalize(target)

    def report_q(self, q: tf.Tensor) -> None:
        self.report("q_mean", self._in_reward_units(q))

    def with_l2(self, loss: tf.Tensor) -> tf.Tensor:
        """Add the critic's L2 penalty, which is off by default."""
        weight = self.settings.critic_l2_reg
        return loss + weight / 2 * self.critic.squared_norm("kernel") if weight else loss

    def q_value(self, obs: Inputs, action: tf.Tensor) -> tf.Tensor:
        return self._in_reward_units(tf.reduce_mean(self.critic(obs, action), axis=1))

    def statistics(self, reference: Transitions) -> Metrics:
        action = self.best_action(self.ops, self.actor(reference.obs), reference.obs)
        metrics = mean_and_std(
            reference_q=self.q_value(reference.obs, reference.action),
            reference_actor_q=self.q_value(reference.obs, action),
            reference_action=action,
        )
        if isinstance(self.returns, ReturnNormalizer):
            mean, std, _ = tf.unstack(self.returns.moments / self.settings.reward_scale)
            metrics |= {"return_norm_mean": mean, "return_norm_std": std}
        return metrics

    def _in_reward_units(self, outputs: tf.Tensor) -> tf.Tensor:
        return self._clip_return(self.returns.denormalize(outputs)) / self.settings.reward_scale

    def _clip_return(self, returns: tf.Tensor) -> tf.Tensor:
        if not self.settings.return_range:
            return returns
        low, high = (self.settings.reward_scale * end for end in self.settings.return_range)
        return tf.clip_by_value(returns, low, high)
