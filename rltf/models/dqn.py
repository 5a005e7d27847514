"""Deep Q-learning (Mnih et al. 2015, algorithm 1), with double Q, a dueling head and quantiles as switches."""

from __future__ import annotations

from typing import Any

from rltf.backend import tf
from rltf.engine.trainable import Metrics
from rltf.formulas import MASKED, Categorical, huber, quantile_huber
from rltf.memory import Transitions
from rltf.models.model import Model, mean_and_std
from rltf.models.settings import ModelSettings
from rltf.networks import Inputs
from rltf.policies.greedy import GreedyPolicy
from rltf.settings import Count, Scheduled, setting


class DQNSettings(ModelSettings):
    """DQN"""

    lr: Scheduled = setting(5e-4, "learning rate: a number, or a schedule such as linear:1e-3:1e-5")
    double_q: bool = setting(True, "the trained network picks the target's action (van Hasselt et al. 2016)")
    dueling: bool = setting(False, "Q is a value plus centred advantages (Wang et al. 2016)", fixed="network")
    quantiles: Count = setting(
        1,
        "above 1, learn that many quantiles of the return (Dabney et al. 2018)",
        ge=1,
        le=1024,
        fixed="network",
        sizes="factor",
    )
    huber_loss: bool = setting(
        True, "Huber's loss instead of the squared error; for quantiles, instead of the absolute error"
    )
    tau: float = setting(1.0, "soft update: target <- tau * trained + (1 - tau) * target", gt=0, le=1)


class DQN(Model):
    settings: DQNSettings
    policy_type = GreedyPolicy

    def build(self) -> None:
        self.q = self.acting = self.policy_weights()
        self.target_q = self.q.frozen_copy()
        self.opt = self.optimizer("q", self.q, self.settings.lr, keyword="opt_conf")

    def loss(self, batch: Transitions) -> tf.Tensor:
        """The Bellman error against the target network. Huber's loss is the paper's clipping of that error to 1."""
        next_returns = self.target_q(batch.next_obs)
        selecting = self.q(batch.next_obs) if self.settings.double_q else next_returns
        next_return = self._of_action(next_returns, self.best_action(self.ops, selecting, batch.next_obs))
        target = tf.stop_gradient(batch.reward[:, None] + batch.discount[:, None] * next_return)
        returns = self._of_action(self.q(batch.obs), batch.action)
        self.report("q_mean", returns)
        if self.settings.quantiles > 1:
            losses = quantile_huber(returns, target, delta=float(self.settings.huber_loss))
            return self.replay_mean(batch, losses, errors=losses)
        error = (returns - target)[:, 0]
        return self.replay_mean(batch, huber(error) if self.settings.huber_loss else tf.square(error), errors=error)

    def train_op(self, batch: Transitions) -> None:
        self.minimize(batch, {self.opt: self.loss})

    def update_target(self) -> None:
        self.target_q.soft_update(self.q, self.settings.tau)

    def q_value(self, obs: Inputs, action: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(self._of_action(self.q(obs), action), axis=1)

    def cloning_loss(self, obs: Inputs, action: tf.Tensor, continues: Any = None) -> tuple[tf.Tensor, None]:
        """The cross-entropy, with Q as the logits."""
        q = tf.reduce_mean(self.q(obs), axis=2)
        logits = q if obs.mask is None else tf.where(obs.mask, q, MASKED)
        return -Categorical(self.ops, logits, (self.action_dim,), ()).log_prob(action), None

    def statistics(self, reference: Transitions) -> Metrics:
        q = self.q_value(reference.obs, reference.action)
        return mean_and_std(reference_q=q, reference_max_q=self.value(reference.obs))

    def _of_action(self, returns: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        """Select each action's quantiles, [batch, quantiles], from [batch, action_dim, quantiles]."""
        return tf.reduce_sum(returns * tf.one_hot(action, self.action_dim)[:, :, None], axis=1)
