"""Twin delayed DDPG (Fujimoto et al. 2018, algorithm 1)."""

from __future__ import annotations

from rltf.backend import tf
from rltf.memory import Transitions
from rltf.models.ddpg import DDPG, DDPGSettings
from rltf.settings import Count, setting


class TD3Settings(DDPGSettings):
    """TD3"""

    policy_delay: Count = setting(2, "critic updates for each update of the actor", ge=1)
    target_noise: float = setting(0.2, "standard deviation of the noise on the target's action", ge=0)
    target_noise_clip: float = setting(0.5, "largest magnitude of the noise on the target's action", ge=0)


class TD3(DDPG):
    """The actor's loss, against the first critic, and the target update are DDPG's."""

    settings: TD3Settings
    critics = 2
    noise_draws = 1

    def next_value(self, batch: Transitions) -> tf.Tensor:
        """Eq. 15: the smaller Q (eq. 10) at a smoothed action (eq. 14), which here is clipped to the bounds."""
        action = tf.tanh(self.target_actor(batch.next_obs))
        limit = self.settings.target_noise_clip
        noise = tf.clip_by_value(self.settings.target_noise * batch.noise[:, 0], -limit, limit)
        q = self.target_critic(batch.next_obs, tf.clip_by_value(action + noise, -1.0, 1.0))
        return self.returns.denormalize(tf.reduce_min(q, axis=1))

    def train_op(self, batch: Transitions) -> None:
        """Delayed policy updates (section 5.2). As in DDPG, both gradients are taken from the same parameters."""
        actor, critic = {self.actor_opt: self.actor_loss}, {self.critic_opt: self.critic_loss}
        self.every(
            self.settings.policy_delay,
            lambda: self.minimize(batch, {**actor, **critic}),
            lambda: self.minimize(batch, critic),
        )
