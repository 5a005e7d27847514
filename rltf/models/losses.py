"""Losses as pure functions, element by element."""

from __future__ import annotations

from rltf.backend import tf


def huber(error: tf.Tensor, delta: float = 1.0) -> tf.Tensor:
    """error^2 / 2 within `delta` of zero, and linear beyond (Huber 1964)."""
    inner = tf.minimum(tf.abs(error), delta)
    return inner * (tf.abs(error) - inner / 2)
