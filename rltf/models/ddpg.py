"""Deep deterministic policy gradient (Lillicrap et al. 2016, algorithm 1)."""

from __future__ import annotations

from rltf.backend import tf
from rltf.formulas import bellman_losses
from rltf.memory import Transitions
from rltf.models.actor_critic import ActorCritic, ActorCriticSettings
from rltf.settings import setting

SATURATED = 3  # Beyond this input, the derivative of tanh is below 0.01.


class DDPGSettings(ActorCriticSettings):
    """DDPG"""

    saturation_cost: float = setting(0.1, "weight of a penalty on actor outputs beyond 3, where tanh saturates", ge=0)


class DDPG(ActorCritic):
    settings: DDPGSettings
    critics = 1

    def build(self) -> None:
        self.build_networks(critics=self.critics)
        self.target_actor = self.actor.frozen_copy()

    def next_value(self, batch: Transitions) -> tf.Tensor:
        """Q'(s', mu'(s')): eq. 5 with the target networks of algorithm 1."""
        next_action = tf.tanh(self.target_actor(batch.next_obs))
        return self.returns.denormalize(self.target_critic(batch.next_obs, next_action)[:, 0])

    def critic_loss(self, batch: Transitions) -> tf.Tensor:
        """The squared Bellman error (eq. 4). `batch.discount` is gamma, or 0 after a terminal step."""
        target = self.settings.reward_scale * batch.reward + batch.discount * self.next_value(batch)
        target = self.clip_and_normalize(tf.stop_gradient(target))  # Both are off by default.
        q = self.critic(batch.obs, batch.action)
        self.report_q(q)
        losses, td_errors = bellman_losses(q, target, self.settings.huber_loss)
        return self.with_l2(self.replay_mean(batch, losses, td_errors))  # By default, this is the plain mean.

    def actor_loss(self, batch: Transitions) -> tf.Tensor:
        """-Q(s, mu(s)), whose gradient is the deterministic policy gradient (eq. 6)."""
        outputs = self.actor(batch.obs)
        loss = -tf.reduce_mean(self.critic(batch.obs, tf.tanh(outputs), 0))
        if self.settings.saturation_cost:  # Not in the paper: a saturated tanh passes no gradient, and so stays stuck.
            excess = tf.nn.relu(tf.abs(outputs) - SATURATED)
            loss += self.settings.saturation_cost * tf.reduce_mean(tf.square(excess))
        return loss

    def train_op(self, batch: Transitions) -> None:
        """The paper steps the critic first; here both gradients are taken from the same parameters."""
        self.minimize(batch, {self.critic_opt: self.critic_loss, self.actor_opt: self.actor_loss})

    def update_target(self) -> None:
        self.target_critic.soft_update(self.critic, self.settings.tau)
        self.target_actor.soft_update(self.actor, self.settings.tau)
