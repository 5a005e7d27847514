"""Action distributions, from the outputs of a network."""

from __future__ import annotations

import math

from rltf.backend import tf
from rltf.networks.ops import Array, Ops

LOG_STD_RANGE = (-20.0, 2.0)


class SquashedGaussian:
    """tanh(u) with u ~ N(mean, std^2). `outputs` is [batch, 2 x actions]: the means, then the log-deviations."""

    def __init__(self, ops: Ops, outputs: Array) -> None:
        self._ops = ops
        self.mean, log_std = ops.halves(outputs)
        self.log_std = ops.clip(log_std, *LOG_STD_RANGE)

    def mode(self) -> Array:
        return self._ops.tanh(self.mean)

    def sample(self, noise: Array) -> Array:
        """The action that standard normal `noise` stands for."""
        return self._ops.tanh(self._unsquashed(noise))

    def log_prob_of_noise(self, noise: tf.Tensor) -> tf.Tensor:
        """The log-density of `sample(noise)`, [batch] (Haarnoja et al. 2018, appendix C)."""
        u = self._unsquashed(noise)
        gaussian = -0.5 * tf.square(noise) - self.log_std - 0.5 * math.log(2 * math.pi)
        log_slope = 2 * (math.log(2) - u - tf.nn.softplus(-2 * u))  # log(1 - tanh(u)^2), finite for any u
        return tf.reduce_sum(gaussian - log_slope, axis=-1)

    def _unsquashed(self, noise: Array) -> Array:
        return self.mean + self._ops.exp(self.log_std) * noise
