"""The array operations that networks are written in: in NumPy for acting, in TensorFlow for all else."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from rltf.backend import Plan, tf

Array = Any
Activation = Literal["relu", "tanh", "elu", "leaky_relu", "silu"]

LAYER_NORM_EPSILON = 1e-5
LEAK = 0.2
PART_SIZE, MOST_PARTS = 32, 8
_ZERO = np.zeros((), np.float32)  # NumPy takes longer to convert a Python number than to do a small layer's sums.
_LARGEST_RATIO = np.array(1e9, np.float32)  # at which compression levels off
_HALF = np.array(0.5, np.float32)


class NumpyOps:
    """A single observation takes microseconds, where a TensorFlow call takes hundreds."""

    tanh = staticmethod(np.tanh)
    exp = staticmethod(np.exp)
    minimum = staticmethod(np.minimum)
    stop_gradient = staticmethod(np.asarray)

    def where(self, condition: Array, x: Array, y: Array) -> Array:
        return np.where(condition, x, y)

    def to_float(self, x: Array) -> Array:
        return x.astype(np.float32, copy=False)

    def reshape(self, x: Array, shape: Sequence[int]) -> Array:
        return x.reshape(shape)

    def transpose(self, x: Array, axes: Sequence[int]) -> Array:
        moved = x.transpose(axes)
        if moved.flags.c_contiguous:
            return moved
        result = np.empty(moved.shape, x.dtype)
        for place in np.ndindex(moved.shape[3:]):  # Plane by plane, since NumPy is slow along a short last axis.
            result[(..., *place)] = moved[(..., *place)]
        return result

    def concat(self, parts: Sequence[Array], axis: int = -1) -> Array:
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis)

    def split(self, x: Array, parts: int) -> list[Array]:
        width = x.shape[-1] // parts
        return [x[..., start : start + width] for start in range(0, x.shape[-1], width)]

    def take(self, x: Array, places: Array, axis: int) -> Array:
        return x.take(places, axis)

    def sigmoid(self, x: Array) -> Array:
        return _HALF + _HALF * np.tanh(_HALF * x)

    def like_rows(self, row: Array, x: Array) -> Array:
        return row + np.zeros_like(x)

    def mean(self, x: Array, axis: int) -> Array:
        return x.squeeze(axis) if x.shape[axis] == 1 else x.sum(axis) / x.shape[axis]

    def argmax(self, x: Array) -> Array:
        return x.argmax(-1)

    def clip(self, x: Array, low: Array, high: Array) -> Array:
        return np.minimum(np.maximum(x, low), high)

    def compress(self, x: Array, low: Array, high: Array) -> Array:
        inner = self.clip(x, low, high)
        if inner.tobytes() == x.tobytes():  # the usual case, and the fastest way to tell
            return inner
        return inner + inner * np.log(np.clip(np.abs(x) / high, 1, _LARGEST_RATIO))

    def brighten(self, image: Array, ceiling: Array, gain: Array) -> Array:
        if image.dtype != np.uint8:
            return self.clip(image, -ceiling, ceiling) * gain
        return image if gain == 1 else np.minimum(image, np.uint8(ceiling)) * np.uint8(gain)

    def dense(self, x: Array, kernel: Array, bias: Array, exact: bool) -> Array:
        product = x.dot(kernel)
        product += bias
        return product

    def layer_norm(self, x: Array, gain: Array, shift: Array) -> Array:
        centred = x - x.sum(axis=-1, keepdims=True) / x.shape[-1]
        variance = (centred * centred).sum(axis=-1, keepdims=True) / x.shape[-1]
        return centred / np.sqrt(variance + LAYER_NORM_EPSILON) * gain + shift

    def activate(self, x: Array, activation: Activation) -> Array:
        match activation:
            case "relu":
                return np.maximum(x, _ZERO)
            case "tanh":
                return np.tanh(x)
            case "elu":
                return np.where(x > 0, x, np.expm1(np.minimum(x, _ZERO)))
            case "leaky_relu":
                return np.maximum(x, LEAK * x)
            case "silu":
                return x * self.sigmoid(x)


class TensorOps:
    """With bfloat16, convolutions and wide hidden products run in it; parameters, inputs and outputs stay float32."""

    def __init__(self, plan: Plan = Plan()) -> None:  # noqa: B008
        self._precision, self._on_cpu = plan.precision, "CPU" in plan.device

    def in_parts(self, function: Callable[[Array], Array], pictures: Array) -> Array:
        """`function(pictures)`. A CPU takes a training batch in parts, which fit its cache and run side by side."""
        count = pictures.shape[0] or 0
        parts = min(count // PART_SIZE, MOST_PARTS) if self._on_cpu else 1
        if parts < 2:
            return function(pictures)
        sizes = [(count + index) // parts for index in range(parts)]
        return tf.concat([function(part) for part in tf.split(pictures, sizes)], axis=0)

    def tanh(self, x: Array) -> Array:
        return tf.tanh(x)

    def exp(self, x: Array) -> Array:
        return tf.exp(x)

    def minimum(self, x: Array, y: Array) -> Array:
        return tf.minimum(x, y)

    def stop_gradient(self, x: Array) -> Array:
        return tf.stop_gradient(x)

    def where(self, condition: Array, x: Array, y: Array) -> Array:
        return tf.where(condition, x, y)

    def to_float(self, x: Array) -> Array:
        return tf.cast(x, tf.float32)

    def reshape(self, x: Array, shape: Sequence[int]) -> Array:
        return tf.reshape(x, shape)

    def transpose(self, x: Array, axes: Sequence[int]) -> Array:
        return tf.transpose(x, axes)

    def concat(self, parts: Sequence[Array], axis: int = -1) -> Array:
        return parts[0] if len(parts) == 1 else tf.concat([self.to_float(part) for part in parts], axis)

    def split(self, x: Array, parts: int) -> list[Array]:
        return tf.split(x, parts, axis=-1)

    def take(self, x: Array, places: Array, axis: int) -> Array:
        return tf.gather(x, places, axis=axis)

    def sigmoid(self, x: Array) -> Array:
        return tf.sigmoid(x)

    def like_rows(self, row: Array, x: Array) -> Array:
        return row + tf.zeros_like(x)

    def mean(self, x: Array, axis: int) -> Array:
        return tf.reduce_mean(x, axis)

    def argmax(self, x: Array) -> Array:
        return tf.argmax(x, -1)

    def clip(self, x: Array, low: Array, high: Array) -> Array:
        return tf.minimum(tf.maximum(x, low), high)

    def compress(self, x: Array, low: Array, high: Array) -> Array:
        """Leave `x` as it is up to the size `high`, which is `-low`. Beyond, its size is high (1 + log(|x| / high))."""
        inner = self.clip(x, low, high)
        return inner + inner * tf.math.log(self.clip(tf.abs(x) / high, 1.0, _LARGEST_RATIO))

    def brighten(self, image: Array, ceiling: Array, gain: Array) -> Array:
        """The image, clipped to `ceiling` and multiplied by `gain`, in its own type."""
        if image.dtype != tf.uint8:
            return self.clip(image, -ceiling, ceiling) * gain
        ceiling_byte, gain_byte = tf.cast(ceiling, tf.uint8), tf.cast(gain, tf.uint8)
        return tf.cond(gain == 1, lambda: image, lambda: tf.minimum(image, ceiling_byte) * gain_byte)

    def dense(self, x: Array, kernel: Array, bias: Array, exact: bool) -> Array:
        dtype = "float32" if exact else self._precision
        return tf.nn.bias_add(tf.matmul(tf.cast(x, dtype), tf.cast(kernel, dtype)), tf.cast(bias, dtype))

    def conv(self, x: Array, kernel: Array, bias: Array, stride: int) -> Array:
        x, kernel, bias = (tf.cast(part, self._precision) for part in (x, kernel, bias))
        return tf.nn.bias_add(tf.nn.conv2d(x, kernel, stride, "VALID"), bias)

    def layer_norm(self, x: Array, gain: Array, shift: Array) -> Array:
        x = self.to_float(x)
        centred = x - tf.reduce_mean(x, axis=-1, keepdims=True)
        variance = tf.reduce_mean(tf.square(centred), axis=-1, keepdims=True)
        return centred * tf.math.rsqrt(variance + LAYER_NORM_EPSILON) * gain + shift

    def activate(self, x: Array, activation: Activation) -> Array:
        return tf.nn.leaky_relu(x, LEAK) if activation == "leaky_relu" else getattr(tf.nn, activation)(x)


Ops = NumpyOps | TensorOps
