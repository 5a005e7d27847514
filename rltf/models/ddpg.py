"""Deep deterministic policy gradient (Lillicrap et al. 2016, algorithm 1)."""

from __future__ import annotations

from rltf.backend import tf
from rltf.memory import Transitions
from rltf.models.actor_critic import ActorCritic
from rltf.networks import Inputs


class DDPG(ActorCritic):
    """The critic's loss, which TD3 and SAC share, is `ActorCritic.critic_loss`."""

    critics = 1

    def build(self) -> None:
        self.build_networks(actor_outputs=self.actions, critics=self.critics)
        self.target_actor = self.actor.frozen_copy()

    def next_value(self, next_obs: Inputs) -> tf.Tensor:
        """Q'(s', mu'(s')), as in eq. 5."""
        next_action = tf.tanh(self.target_actor(next_obs))
        return self.returns.denormalize(self.target_critic(next_obs, next_action)[:, 0])

    def actor_loss(self, batch: Transitions) -> tf.Tensor:
        """-Q(s, mu(s)), whose gradient is the deterministic policy gradient (eq. 6)."""
        action = tf.tanh(self.actor(batch.obs))
        return -tf.reduce_mean(self.critic(batch.obs, action, 0))

    def train_op(self, batch: Transitions) -> None:
        self.minimize(batch, {self.critic_opt: self.critic_loss, self.actor_opt: self.actor_loss})

    def update_target(self) -> None:
        self.target_critic.follow(self.critic, self.settings.tau)
        self.target_actor.follow(self.actor, self.settings.tau)
