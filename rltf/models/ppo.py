"""Proximal policy optimisation with the clipped objective (Schulman et al. 2017, algorithm 1)."""

from __future__ import annotations

from pydantic import field_validator

from rltf.backend import tf
from rltf.formulas import MAX_LOG_RATIO
from rltf.models.on_policy import OnPolicyModel, OnPolicySettings, Samples
from rltf.settings import Scheduled, setting


class PPOSettings(OnPolicySettings):
    """PPO"""

    clip_range: Scheduled = setting(0.2, "how far the probability ratio may move from 1: a number or a schedule")
    value_clip_range: float = setting(0.0, "clip range of the value loss, in scaled reward units; 0 for none", ge=0)
    target_kl: float = setting(0.0, "stop a rollout's updates once the KL divergence exceeds this; 0 for never", ge=0)

    @field_validator("clip_range")
    @classmethod
    def _reject_zero_clip_range(cls, clip_range: float | str) -> float | str:
        if clip_range == 0:
            raise ValueError("should be greater than 0")
        return clip_range


class PPO(OnPolicyModel):
    """For each rollout, takes one gradient step on `loss` for each minibatch, in each of `n_epochs` epochs.

    A batch holds what was computed before the rollout's first update:

    - `log_prob` is log pi_old(a | s), and `value` is V_old(s).
    - `advantage` is `formulas.generalized_advantages` (eq. 11 and 12), standardised over the rollout.
    - `returns`, the critic's target, is `value` plus the advantage before that standardisation.

    `batch.mean(x)` ignores the steps that only pad the batch. `batch.continues` resets a recurrent network's state at
    the start of each episode. `self.distribution` makes a `formulas.Categorical` or a `formulas.Gaussian`.

    Not in the paper: observations are normalised, and rewards are divided by a running standard deviation, with
    outliers capped. With `overlap`, a policy older than pi_old took the steps, so advantages get importance weights.
    """

    settings: PPOSettings

    def build(self) -> None:
        super().build()
        self.clip_range = self.scheduled("clip_range", self.settings.clip_range)

    def loss(self, batch: Samples) -> tf.Tensor:
        """Eq. 9, negated: -L_CLIP + c1 L_VF - c2 S, where c1 is `vf_coef` and c2 is `ent_coef`."""
        outputs = self.network(batch.obs, batch.continues)
        policy = self.distribution(self.ops, outputs.policy())
        policy_loss = self.policy_loss(batch, policy.log_prob(batch.action))
        value_loss = self.value_loss(batch, outputs.critic())
        entropy = batch.mean(policy.entropy())
        self.report("policy_loss", policy_loss)
        self.report("value_loss", value_loss)
        self.report("entropy", entropy)
        return policy_loss + self.settings.vf_coef * value_loss - self.ent_coef * entropy

    def policy_loss(self, batch: Samples, log_prob: tf.Tensor) -> tf.Tensor:
        """Eq. 7, negated: -mean(min(r A, clip(r, 1 - epsilon, 1 + epsilon) A)), where epsilon is `clip_range`."""
        log_ratio = log_prob - batch.log_prob
        ratio = tf.exp(tf.minimum(log_ratio, MAX_LOG_RATIO))
        clipped = self.ops.clip(ratio, 1 - self.clip_range, 1 + self.clip_range)
        kl = batch.mean(ratio - 1 - log_ratio)  # estimates KL(old || new), and is never negative
        self.report("kl", kl)
        self.report("kl_max", kl)  # A name that ends in _max logs the largest value, not the mean.
        self.report("clip_fraction", batch.mean(tf.cast(ratio != clipped, tf.float32)))
        if self.settings.target_kl:
            self.stop_above(kl, self.settings.target_kl)  # Not in the paper: this update is then the rollout's last.
        return -batch.mean(tf.minimum(ratio * batch.advantage, clipped * batch.advantage))

    def value_loss(self, batch: Samples, value: tf.Tensor) -> tf.Tensor:
        """L_VF, the mean of (V(s) - returns)^2. `value` is [batch, 1], or has one column for each of RND's rewards.

        Not in the paper: `value_clip_range` also clips V to that distance from V_old, and takes the larger error.
        """
        errors = tf.square(value - batch.returns)
        if limit := self.settings.value_clip_range:
            clipped = batch.value + self.ops.clip(value - batch.value, -limit, limit)
            errors = tf.maximum(errors, tf.square(clipped - batch.returns))
        return batch.mean(tf.reduce_sum(errors, axis=1))
