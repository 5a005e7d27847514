"""Soft actor-critic with a tuned temperature (Haarnoja et al. 2018, "Algorithms and Applications", algorithm 1)."""

from __future__ import annotations

import functools
import math

from rltf.backend import tf
from rltf.formulas import SquashedGaussian, bellman_losses
from rltf.memory import Transitions
from rltf.models.actor_critic import ActorCritic, ActorCriticSettings
from rltf.networks import Inputs
from rltf.networks.layers import Scalar
from rltf.policies.tanh import SquashedGaussianPolicy
from rltf.settings import Scheduled, setting


class SACSettings(ActorCriticSettings):
    """SAC"""

    temperature: float = setting(1.0, "initial weight of the entropy, the paper's alpha", gt=0)
    temperature_lr: Scheduled = setting(1e-3, "learning rate of the temperature's logarithm; 0 keeps it fixed")
    target_entropy: float = setting(  # Uniform actions between -1 and 1 have the largest entropy, log 2.
        -1.0, "entropy that the temperature is tuned to; it is multiplied by the action's dimensions", lt=math.log(2)
    )


class SAC(ActorCritic):
    """`self.critic(obs, action)` gives both critics' Q, [batch, 2].

    `batch.noise` holds the standard normal draws that reparameterise actions: [:, 0] at s', and [:, 1] at s.
    Not in the paper: observations are normalised and outlying rewards are capped, before a batch gets here.
    `self.returns` is a normaliser, which does nothing without `normalize_returns` or `pop_art`.
    """

    settings: SACSettings
    policy_type = SquashedGaussianPolicy
    noise_draws = 2

    def build(self) -> None:
        self.build_networks(critics=2)
        self.log_temperature = self.weights(Scalar(math.log(self.settings.temperature)))
        self.temperature_opt = self.optimizer("temperature", self.log_temperature, self.settings.temperature_lr)

    def sample(self, obs: Inputs, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return reparameterised actions (eq. 8) and their log-probabilities."""
        policy = SquashedGaussian(self.ops, self.actor(obs))
        log_prob = policy.log_prob_of_noise(noise)
        return policy.sample(noise), log_prob

    def soft_value(self, q: tf.Tensor, log_prob: tf.Tensor) -> tf.Tensor:
        """Eq. 3: V(s) = Q(s, a) - alpha log pi(a | s), with the minimum of the two critics (section 6)."""
        return self.returns.denormalize(tf.reduce_min(q, axis=1)) - tf.exp(self.log_temperature()) * log_prob

    def next_value(self, batch: Transitions) -> tf.Tensor:
        """V(s') by the target critics, with one action sampled from the current policy."""
        next_action, log_prob = self.sample(batch.next_obs, batch.noise[:, 0])
        return self.soft_value(self.target_critic(batch.next_obs, next_action), log_prob)

    def critic_loss(self, batch: Transitions) -> tf.Tensor:
        """Eq. 5 without its factor of 1/2: the mean of (Q(s, a) - target)^2, summed over the two critics.

        `batch.discount` is gamma (to the power of n, for n-step returns), or 0 after a terminal step.
        """
        target = self.settings.reward_scale * batch.reward + batch.discount * self.next_value(batch)
        target = self.clip_and_normalize(tf.stop_gradient(target))  # Both are off by default.
        q = self.critic(batch.obs, batch.action)
        self.report_q(q)
        losses, td_errors = bellman_losses(q, target, self.settings.huber_loss)
        return self.with_l2(self.replay_mean(batch, losses, td_errors))  # By default, this is the plain mean.

    def actor_loss(self, obs: Inputs, action: tf.Tensor, log_prob: tf.Tensor) -> tf.Tensor:
        """Eq. 9: the mean of alpha log pi(a | s) - Q(s, a), for actions from `sample`."""
        return -tf.reduce_mean(self.returns.normalize(self.soft_value(self.critic(obs, action), log_prob)))

    def temperature_loss(self, log_prob: tf.Tensor) -> tf.Tensor:
        """Eq. 18 with log(alpha) in place of alpha, which changes the gradient's scale but not its sign."""
        entropy = -tf.reduce_mean(log_prob)
        self.report("entropy", entropy)
        self.report("temperature", tf.exp(self.log_temperature()))
        return self.log_temperature() * (entropy - self.settings.target_entropy * self.action_dim)

    def train_op(self, batch: Transitions) -> None:
        """Step each optimizer on its own loss. The paper does so in turn; here all start from the same parameters."""
        # Two losses share this update's one sample, which must be computed inside `minimize`'s gradient tape.
        sample = functools.cache(lambda: self.sample(batch.obs, batch.noise[:, 1]))
        losses = {
            self.critic_opt: self.critic_loss,
            self.actor_opt: lambda _: self.actor_loss(batch.obs, *sample()),
            self.temperature_opt: lambda _: self.temperature_loss(log_prob=sample()[1]),
        }
        self.minimize(batch, losses)

    def update_target(self) -> None:
        """Algorithm 1: target <- tau critic + (1 - tau) target."""
        self.target_critic.soft_update(self.critic, self.settings.tau)

    def log_densities(self, obs: Inputs, action: tf.Tensor) -> tf.Tensor:
        return SquashedGaussian(self.ops, self.actor(obs)).log_densities(action)
