"""The papers' formulas as pure functions: losses, returns and action distributions."""

from __future__ import annotations

import functools
import math

import numpy as np

from rltf.backend import tf
from rltf.networks import Array, Ops

LOG_STD_RANGE = (-20.0, 2.0)  # as in SAC's published code; with a larger std, tanh gives little but -1 and 1
MAX_LOG_RATIO = 20.0  # Caps a log probability ratio, so that exp cannot overflow. Any clipping acts far below it.
MASKED = np.float32(-1e9)  # the logit of a forbidden action; minus infinity would make the entropy NaN


def huber(error: tf.Tensor, delta: float = 1.0) -> tf.Tensor:
    """error^2 / 2 within `delta` of zero, and linear beyond (Huber 1964)."""
    inner = tf.minimum(tf.abs(error), delta)
    return inner * (tf.abs(error) - inner / 2)


def bellman_losses(q: tf.Tensor, target: tf.Tensor, use_huber: bool) -> tuple[tf.Tensor, tf.Tensor]:
    """Return (Q - target)^2 or its Huber loss, summed over the critics, and the largest |Q - target| among them.

    `q` is [batch, critics]. `target` and both results are [batch].
    """
    error = q - target[:, None]
    return tf.reduce_sum(huber(error) if use_huber else tf.square(error), axis=1), tf.reduce_max(tf.abs(error), axis=1)


def quantile_huber(quantiles: tf.Tensor, targets: tf.Tensor, delta: float = 1.0) -> tf.Tensor:
    """The loss, [batch], of quantiles [batch, N] against samples [batch, M] (Dabney et al. 2018, eq. 10, algorithm 1).

    It is summed over the quantiles and averaged over the samples. With `delta` 0 it is the plain loss of eq. 8.
    """
    count = quantiles.shape[1]
    midpoints = (tf.range(count, dtype=tf.float32)[:, None] + 0.5) / count
    error = targets[:, None, :] - quantiles[:, :, None]
    weight = tf.where(error < 0, 1 - midpoints, midpoints)
    return tf.reduce_sum(weight * (huber(error, delta) if delta else tf.abs(error)), axis=[1, 2]) / targets.shape[1]


def accumulate(terms: np.ndarray, factors: np.ndarray, start: np.ndarray | float = 0.0) -> np.ndarray:
    """Return the discounted running sums x[t] = terms[t] + factors[t] x[t - 1], with x[-1] = `start`."""
    sums, total = np.empty_like(terms), start
    for time, (term, factor) in enumerate(zip(terms, factors, strict=True)):
        sums[time] = total = term + factor * total
    return sums


def generalized_advantages(
    reward: np.ndarray, value: np.ndarray, next_value: np.ndarray, discount: np.ndarray, decay: np.ndarray
) -> np.ndarray:
    """A[t] = delta[t] + gamma lambda A[t + 1], for steps [time, environment] (Schulman et al. 2017, eq. 11 and 12).

    delta[t] = reward[t] + gamma V(s[t + 1]) - V(s[t]) is the TD error.
    `discount` is gamma, or 0 after a terminal step. `decay` is gamma lambda, or 0 wherever the next step belongs to
    another episode. At a time limit only the decay is 0, so the return bootstraps from `next_value`.
    """
    delta = reward + discount * next_value - value
    return accumulate(delta[::-1], decay[::-1])[::-1]


def explained_variance(predicted: np.ndarray, actual: np.ndarray) -> float:
    """Return 1 - Var(actual - predicted) / Var(actual), or 0 if `actual` is constant."""
    variance = actual.var(dtype=np.float64)
    return float(1 - (actual - predicted).var(dtype=np.float64) / variance) if variance else 0.0


class Categorical:
    """One softmax for each entry of a discrete action of this `shape`. Entry i takes one of `counts[i]` values.

    `logits` is [batch, sum(counts)].
    """

    def __init__(self, ops: Ops, logits: Array, counts: tuple[int, ...], shape: tuple[int, ...]) -> None:
        self._ops, self._flat, self._counts, self._shape = ops, logits, counts, shape

    @staticmethod
    def noise(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        return rng.gumbel(size=shape).astype(np.float32)

    def mode(self) -> Array:
        return self._ops.argmax(self._by_entry(self._flat))

    def sample(self, noise: Array) -> Array:
        """Sample by the Gumbel-max trick: the argmax of the logits plus Gumbel `noise`."""
        return self._ops.argmax(self._by_entry(self._flat + noise))

    @functools.cached_property
    def log_probs(self) -> tf.Tensor:
        """The log-probability of every value of every entry, [batch, *shape, values]."""
        return tf.nn.log_softmax(self._by_entry(self._flat))

    def log_prob(self, action: tf.Tensor) -> tf.Tensor:
        return self._total(tf.one_hot(action, max(self._counts)) * self.log_probs)

    def entropy(self) -> tf.Tensor:
        return -self._total(tf.exp(self.log_probs) * self.log_probs)

    def _total(self, terms: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(terms, axis=[1, 2] if self._shape else 1)

    def _by_entry(self, flat: Array) -> Array:
        """Reshape to [batch, *shape, values]. Entries with fewer values are padded with masked ones."""
        if not self._shape:
            return flat
        valid = np.arange(max(self._counts)) < np.array(self._counts)[:, None]
        if valid.all():
            return self._ops.reshape(flat, (-1, *valid.shape))
        columns = (valid.cumsum() - 1).reshape(valid.shape)  # Padding reads the column before it, and is then masked.
        return self._ops.where(valid, self._ops.take(flat, columns, axis=1), MASKED)


class Gaussian:
    """A diagonal Gaussian. `outputs` is [batch, 2 x action_dim]: the means, then the log standard deviations."""

    def __init__(self, ops: Ops, outputs: Array) -> None:
        self._ops = ops
        self.mean, self.log_std = ops.split(outputs, 2)

    @staticmethod
    def noise(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        return rng.standard_normal(shape, np.float32)

    def mode(self) -> Array:
        return self.mean

    def sample(self, noise: Array) -> Array:
        """Reparameterised sample: mean + std * `noise`, for standard normal noise."""
        return self.mean + self._ops.exp(self.log_std) * noise

    def log_prob(self, action: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(self.log_densities(action), axis=-1)

    def log_densities(self, action: tf.Tensor) -> tf.Tensor:
        """Return the log-density of each dimension of the action."""
        return self.log_densities_of_noise((action - self.mean) * tf.exp(-self.log_std))

    def log_densities_of_noise(self, noise: tf.Tensor) -> tf.Tensor:
        return -0.5 * tf.square(noise) - self.log_std - 0.5 * math.log(2 * math.pi)

    def entropy(self) -> tf.Tensor:
        return tf.reduce_sum(self.log_std + 0.5 * math.log(2 * math.pi * math.e), axis=-1)


class SquashedGaussian:
    """The distribution of tanh(u), where u is from a `Gaussian` whose log standard deviation is clipped."""

    def __init__(self, ops: Ops, outputs: Array) -> None:
        self._ops, self._gaussian = ops, Gaussian(ops, outputs)
        self._gaussian.log_std = ops.clip(self._gaussian.log_std, *LOG_STD_RANGE)

    def mode(self) -> Array:
        return self._ops.tanh(self._gaussian.mean)

    def sample(self, noise: Array) -> Array:
        """Reparameterised sample: tanh(mean + std * `noise`), for standard normal noise."""
        return self._ops.tanh(self._gaussian.sample(noise))

    def log_densities(self, action: tf.Tensor) -> tf.Tensor:
        """Return the log-density of each dimension of the action, which is -inf at the bounds and beyond."""
        inside = tf.abs(action) < 1
        u = tf.atanh(tf.where(inside, action, 0))
        return tf.where(inside, self._gaussian.log_densities(u) - _log_tanh_derivative(u), -math.inf)

    def log_prob_of_noise(self, noise: tf.Tensor) -> tf.Tensor:
        """The log-density of `sample(noise)`, [batch] (Haarnoja et al. 2018, appendix C)."""
        gaussian = self._gaussian
        return tf.reduce_sum(
            gaussian.log_densities_of_noise(noise) - _log_tanh_derivative(gaussian.sample(noise)), axis=-1
        )


def _log_tanh_derivative(u: tf.Tensor) -> tf.Tensor:
    """Return log(1 - tanh(u)^2), in a form that is finite for any u."""
    return 2 * (math.log(2) - u - tf.nn.softplus(-2 * u))
