"""Actor-critic with experience replay (Wang et al. 2017): algorithm 2 for discrete actions, 3 for continuous ones.

Tensors are [time, segment, ...]. `phi` is the paper's name for the parameters of the action distribution: the
probabilities of discrete actions, or a Gaussian's means, here followed by its log standard deviations.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rltf.backend import tf
from rltf.formulas import MAX_LOG_RATIO, Gaussian
from rltf.memory.segments import Segments
from rltf.models.policy_gradient import PolicyGradientModel, PolicyGradientSettings
from rltf.networks import Architecture, Inputs, Layers
from rltf.policies.stochastic import PolicyNetwork, PolicyOutputs
from rltf.settings import Count, setting, with_defaults
from rltf.spaces import ActionSpec

EPSILON = 1e-6  # keeps the logarithm of a probability, and its gradient, finite
ADVANTAGE_WIDTH = 256  # the width of the advantage network's one hidden layer, if `hidden` is empty
VALUE_SAMPLES = 256  # actions that `q_value` samples to estimate the mean advantage

# The policy's objective for each step as a function of phi: the two terms of eq. 10 or 16, whose gradient is g.
Objective = Callable[[Any], tuple[Any, Any]]


@with_defaults(lr="linear:7e-4:1e-5", ent_coef=0.01, clip_global_norm=10.0, initial_std=0.3)
class ACERSettings(PolicyGradientSettings):
    """ACER"""

    q_coef: float = setting(0.5, "weight of the critic's loss", ge=0)
    truncation: float = setting(10.0, "c, at which importance weights are truncated; 5 for continuous actions", gt=0)
    trust_region: bool = setting(True, "keep each update close to the average policy")
    trust_delta: float = setting(1.0, "delta, the size of the trust region", ge=0, needs={"trust_region": [True]})
    average_decay: float = setting(
        0.99,
        "alpha, the share of the average policy that an update keeps; 0.995 for continuous actions",
        ge=0,
        lt=1,
        needs={"trust_region": [True]},
    )
    dueling_samples: Count = setting(
        5, "continuous actions: samples that estimate the mean advantage", ge=1, le=1024, sizes="factor"
    )
    learn_std: bool = setting(False, "continuous actions: train the standard deviation, which the paper keeps fixed")


def retrace(batch: Segments, q: tf.Tensor, next_value: tf.Tensor, trace: tf.Tensor) -> tf.Tensor:
    """Q_ret[t] = r[t] + gamma V[t + 1] + gamma trace[t + 1] (Q_ret[t + 1] - Q[t + 1]) (Wang et al. 2017, eq. 5).

    The last term is dropped after the last step of an episode or of the segment. The result takes no gradient.
    """

    def later(x: tf.Tensor, steps: int) -> tf.Tensor:
        return tf.pad(x[steps:], [(0, steps), (0, 0)])

    error = batch.reward + batch.discount * next_value - q
    factor = batch.discount * batch.continues[1:] * later(trace, 1)
    reach = 1
    while reach < q.shape[0]:  # error[t] += factor[t] error[t + 1] from the end back, in log2(time) passes
        error, factor, reach = error + factor * later(error, reach), factor * later(factor, reach), 2 * reach
    return tf.stop_gradient(q + error)


class DuelingNetwork(PolicyNetwork):
    """The stochastic dueling network (section 5.1): the critic gives V, and more layers an action's advantage A."""

    def __init__(
        self, settings: ACERSettings, architecture: Architecture, actions: ActionSpec, critic_outputs: int
    ) -> None:
        super().__init__(settings, architecture, actions, critic_outputs)
        start, widths = self.layout.size, (self.features, *(settings.hidden or [ADVANTAGE_WIDTH]), 1)
        self.advantage = Layers(self.layout, "advantage/", widths, architecture.style, action_dim=actions.size)
        self.parts["q"].append(slice(start, self.layout.size))


class ACER(PolicyGradientModel):
    settings: ACERSettings

    def build(self) -> None:
        self.discrete = bool(self.action_spec.counts)
        if self.discrete:
            self.build_policy(critic_outputs=self.action_dim)
        else:
            self.build_policy(critic_outputs=1, network_type=DuelingNetwork)
            self.noise_draws = self.settings.dueling_samples + 1
        self.average = self.network.frozen_copy()
        self.opt.parts = self.network.network.parts

    def train_op(self, batch: Segments) -> None:
        self.minimize(batch, {self.opt: self.loss})

    def update_target(self) -> None:
        self.average.soft_update(self.network, 1 - self.settings.average_decay)

    def loss(self, batch: Segments) -> tf.Tensor:
        outputs = self.network(batch.obs, batch.continues)
        policy, critic = outputs.policy(), outputs.critic()
        phi, next_value = self.phi(batch, policy), self.next_value(batch, policy, critic, outputs.state)
        if self.discrete:
            objective, q_loss = self.discrete_terms(batch, phi, batch.at_steps(critic), next_value)
        else:
            objective, q_loss = self.continuous_terms(batch, phi, batch.at_steps(critic)[..., 0], next_value, outputs)
        direction = self.ascent(batch, phi, objective)
        if self.settings.trust_region:
            direction = self.project(batch, direction, self.kl_gradient(batch, phi))
        self.report("q_loss", q_loss)
        # Section 3.3: the direction for phi is then backpropagated through the network.
        return self.settings.q_coef * q_loss - batch.mean(tf.reduce_sum(tf.stop_gradient(direction) * phi, axis=-1))

    def discrete_terms(
        self, batch: Segments, phi: tf.Tensor, all_q: tf.Tensor, next_value: tf.Tensor
    ) -> tuple[Objective, tf.Tensor]:
        """Algorithm 2: return the policy's objective and the critic's loss."""
        c, taken = self.settings.truncation, tf.one_hot(batch.action, self.action_dim)
        q, value = tf.reduce_sum(taken * all_q, -1), tf.reduce_sum(phi * all_q, -1)
        mu = tf.nn.softmax(batch.behaviour)
        rho = tf.reduce_sum(taken * phi, -1) / tf.reduce_sum(taken * mu, -1)
        q_ret = retrace(batch, q, next_value, trace=tf.minimum(1.0, rho))
        truncated = tf.minimum(c, rho) * (q_ret - value)
        correction = tf.nn.relu(phi - c * mu) * (all_q - value[..., None])  # [1 - c / rho(a)]+ pi(a), for every a

        def objective(phi: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:  # eq. 10
            log_probs = tf.math.log(phi + EPSILON)
            return truncated * tf.reduce_sum(taken * log_probs, -1), tf.reduce_sum(correction * log_probs, -1)

        self.report_fit(batch, q, q_ret)
        return objective, batch.mean(tf.square(q_ret - q) / 2)  # whose gradient is eq. 6

    def continuous_terms(
        self, batch: Segments, phi: tf.Tensor, value: tf.Tensor, next_value: tf.Tensor, outputs: PolicyOutputs
    ) -> tuple[Objective, tf.Tensor]:
        """Algorithm 3: return the policy's objective and the critic's loss."""
        c, fixed, mu = self.settings.truncation, tf.stop_gradient(phi), Gaussian(self.ops, batch.behaviour)
        policy = Gaussian(self.ops, fixed)
        drawn = policy.sample(batch.noise)  # [draws, time, segment, action_dim]: a', then the u of eq. 13
        actions = tf.concat([batch.action[None], drawn], axis=0)
        advantages = self.advantages(outputs, batch.at_steps(outputs.features), actions)
        q, drawn_q = tf.unstack(value + advantages[:2] - tf.reduce_mean(advantages[2:], axis=0))  # eq. 13
        log_rho, drawn_log_rho = (policy.log_prob(action) - mu.log_prob(action) for action in (batch.action, drawn[0]))
        rho = tf.exp(tf.minimum(log_rho, MAX_LOG_RATIO))
        q_ret = retrace(batch, q, next_value, trace=tf.exp(tf.minimum(0.0, log_rho / self.action_dim)))
        q_opc = retrace(batch, q, next_value, trace=tf.ones_like(q))  # eq. 21
        truncated = tf.minimum(c, rho) * (q_opc - value)
        correction = tf.nn.relu(1 - c * tf.exp(tf.minimum(-drawn_log_rho, MAX_LOG_RATIO))) * (drawn_q - value)

        def objective(phi: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:  # eq. 16
            policy = Gaussian(self.ops, phi)
            return truncated * policy.log_prob(batch.action), correction * policy.log_prob(drawn[0])

        self.report_fit(batch, q, q_ret)
        value_target = tf.stop_gradient(tf.minimum(1.0, rho) * (q_ret - q) + value)  # eq. 14
        return objective, batch.mean(tf.square(q_ret - q) / 2 + tf.square(value_target - value) / 2)

    def ascent(self, batch: Segments, phi: tf.Tensor, objective: Objective) -> tf.Tensor:
        """Return the paper's g for each step: the gradient of the policy's objective with respect to phi.

        The paper's equations leave out the entropy bonus. Here it is part of g, so the trust region bounds it too.
        """
        phi = tf.stop_gradient(phi)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(phi)
            truncated, correction = objective(phi)
            if self.discrete:
                entropy = -tf.reduce_sum(phi * tf.math.log(phi + EPSILON), -1)
            else:
                entropy = Gaussian(self.ops, phi).entropy()
            total = truncated + correction + self.ent_coef * entropy
        self.report("truncated_loss", -batch.mean(truncated))
        self.report("bias_correction_loss", -batch.mean(correction))
        self.report("policy_loss", -batch.mean(truncated + correction))
        self.report("entropy", batch.mean(entropy))
        g = tape.gradient(total, phi)
        if self.discrete or self.settings.learn_std:
            return g
        return g * np.repeat(np.array([1, 0], np.float32), self.action_dim)  # The paper moves only the means.

    def kl_gradient(self, batch: Segments, phi: tf.Tensor) -> tf.Tensor:
        """k: the gradient of KL(average policy || policy) with respect to the probabilities, or to the means."""
        average = self.phi(batch, self.average(batch.obs, batch.continues).policy())
        if self.discrete:
            return -average / (phi + EPSILON)
        policy = Gaussian(self.ops, phi)
        k = (policy.mean - Gaussian(self.ops, average).mean) * tf.exp(-2 * policy.log_std)
        return tf.concat([k, tf.zeros_like(k)], axis=-1)

    def project(self, batch: Segments, g: tf.Tensor, k: tf.Tensor) -> tf.Tensor:
        """Eq. 12: for each step, the direction nearest to g whose product with k is at most delta."""
        k_dot_g, k_squared = tf.reduce_sum(k * g, -1), tf.reduce_sum(k * k, -1)
        excess = tf.math.divide_no_nan(tf.nn.relu(k_dot_g - self.settings.trust_delta), k_squared)
        self.report("trust_k_norm", batch.mean(tf.sqrt(k_squared)))
        self.report("trust_g_norm", batch.mean(tf.norm(g, axis=-1)))
        self.report("trust_k_dot_g", batch.mean(tf.abs(k_dot_g)))
        self.report("trust_adjustment_norm", batch.mean(excess * tf.sqrt(k_squared)))
        return g - excess[..., None] * k

    def phi(self, batch: Segments, policy: tf.Tensor) -> tf.Tensor:
        """Return phi for each step, given the policy's outputs for all of the batch's observations."""
        statistics = batch.at_steps(policy)
        return tf.nn.softmax(statistics) if self.discrete else statistics

    def next_value(self, batch: Segments, policy: tf.Tensor, critic: tf.Tensor, state: tf.Tensor | None) -> tf.Tensor:
        """Return V of each step's next observation. After a time limit, that is the episode's final observation."""
        last = self.network(batch.last_obs._replace(state=None if state is None else tf.gather(state, batch.last_step)))
        values = [self.state_value(policy, critic), self.state_value(last.policy(), last.critic())]
        return tf.gather(tf.concat(values, axis=0), batch.next_index)

    def state_value(self, policy: tf.Tensor, critic: tf.Tensor) -> tf.Tensor:
        """Return V: the mean of Q under the policy, or for continuous actions the critic's output itself."""
        return tf.reduce_sum(tf.nn.softmax(policy) * critic, axis=-1) if self.discrete else critic[:, 0]

    def advantages(self, outputs: PolicyOutputs, features: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        """Return the advantages, [count, ...], of `actions` [count, ..., action_dim] at `features` [..., features].

        Not in the paper: A sees an action as the environment does, clipped to its bounds.
        """
        executed = tf.reshape(self.ops.clip(actions, *self.action_spec.limits), (-1, self.action_dim))
        repeated = tf.tile(tf.reshape(features, (-1, features.shape[-1])), (actions.shape[0], 1))
        # Eq. 13 cancels the last bias, so it is fixed: Adam would turn its gradient's rounding errors into whole steps.
        params = {**outputs.params, "advantage/head/bias": tf.zeros(1)}
        return tf.reshape(outputs.network.advantage(self.ops, params, repeated, executed), actions.shape[:-1])

    def report_fit(self, batch: Segments, q: tf.Tensor, q_ret: tf.Tensor) -> None:
        error, spread = (batch.mean(tf.square(x - batch.mean(x))) for x in (q_ret - q, q_ret))
        self.report("explained_variance", tf.math.divide_no_nan(spread - error, spread))
        self.report("q_mean", batch.mean(q))

    def value(self, obs: Inputs) -> tf.Tensor:
        outputs = self.network(obs)
        return self.state_value(outputs.policy(), outputs.critic()) * self.reward_scale.std

    def q_value(self, obs: Inputs, action: tf.Tensor) -> tf.Tensor:
        outputs = self.network(obs)
        if self.discrete:
            return tf.gather(outputs.critic(), action, batch_dims=1) * self.reward_scale.std
        noise = Gaussian.noise(np.random.default_rng(0), (VALUE_SAMPLES, self.action_dim))[:, None]
        actions = tf.concat([action[None], Gaussian(self.ops, outputs.policy()).sample(noise)], axis=0)
        advantages = self.advantages(outputs, outputs.features, actions)
        return (outputs.critic()[:, 0] + advantages[0] - tf.reduce_mean(advantages[1:], 0)) * self.reward_scale.std
