"""Losses as pure functions, element by element."""

from __future__ import annotations

from rltf.backend import tf


def huber(error: tf.Tensor, delta: float = 1.0) -> tf.Tensor:
    """error^2 / 2 within `delta` of zero, and linear beyond (Huber 1964)."""
    inner = tf.minimum(tf.abs(error), delta)
    return inner * (tf.abs(error) - inner / 2)


def quantile_huber(quantiles: tf.Tensor, targets: tf.Tensor, delta: float = 1.0) -> tf.Tensor:
    """Quantile regression of [batch, N] on [batch, M] samples, [batch] (Dabney et al. 2018, eq. 10 and algorithm 1).

    It is summed over the quantiles and averaged over the samples. With `delta` 0 it is the plain loss of eq. 8.
    """
    count = quantiles.shape[1]
    midpoints = (tf.range(count, dtype=tf.float32)[:, None] + 0.5) / count
    error = targets[:, None, :] - quantiles[:, :, None]
    weight = tf.where(error < 0, 1 - midpoints, midpoints)
    return tf.reduce_sum(weight * (huber(error, delta) if delta else tf.abs(error)), axis=[1, 2]) / targets.shape[1]
