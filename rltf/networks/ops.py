"""The array operations that networks are written in: in NumPy for acting, in TensorFlow for all else."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from rltf.backend import Plan, tf

Array = Any
Activation = Literal["relu", "tanh", "elu", "leaky_relu", "silu"]

LAYER_NORM_EPSILON = 1e-5
LEAK = 0.2
CHUNK_SIZE, MAX_CHUNKS = 32, 8  # of a batch of images: see `map_chunks`
_ZERO = np.zeros((), np.float32)  # Converting a Python number takes NumPy longer than a small layer's arithmetic.
_MAX_RATIO = np.array(1e9, np.float32)  # `compress` is constant beyond this multiple of its bound.
_HALF = np.array(0.5, np.float32)


class NumpyOps:
    """The operations in NumPy, where one observation takes microseconds. A TensorFlow call takes hundreds."""

    tanh = staticmethod(np.tanh)
    exp = staticmethod(np.exp)
    minimum = staticmethod(np.minimum)
    stop_gradient = staticmethod(np.asarray)
    where: Any = staticmethod(np.where)
    reshape: Any = staticmethod(np.ndarray.reshape)
    take: Any = staticmethod(np.ndarray.take)
    zeros_like = staticmethod(np.zeros_like)

    def to_float(self, x: Array) -> Array:
        return x.astype(np.float32, copy=False)

    def transpose(self, x: Array, axes: Sequence[int]) -> Array:
        moved = x.transpose(axes)
        if moved.flags.c_contiguous:
            return moved
        result = np.empty(moved.shape, x.dtype)
        for index in np.ndindex(moved.shape[3:]):  # Plane by plane, since NumPy is slow along a short last axis.
            result[(..., *index)] = moved[(..., *index)]
        return result

    def concat(self, parts: Sequence[Array], axis: int = -1) -> Array:
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis)

    def split(self, x: Array, parts: int) -> list[Array]:
        width = x.shape[-1] // parts
        return [x[..., start : start + width] for start in range(0, x.shape[-1], width)]

    def sigmoid(self, x: Array) -> Array:
        return _HALF + _HALF * np.tanh(_HALF * x)

    def mean(self, x: Array, axis: int) -> Array:
        return x.squeeze(axis) if x.shape[axis] == 1 else x.sum(axis) / x.shape[axis]

    def argmax(self, x: Array) -> Array:
        return x.argmax(-1)

    def clip(self, x: Array, low: Array, high: Array) -> Array:
        return np.minimum(np.maximum(x, low), high)

    def compress(self, x: Array, low: Array, high: Array) -> Array:
        if x.size <= 8 and max(map(abs, x.ravel().tolist()), default=0) <= high.item():  # Python is faster on so few.
            return x
        inner = self.clip(x, low, high)
        if inner.tobytes() == x.tobytes():  # the usual case, and the fastest way to tell
            return inner
        return inner + inner * np.log(np.clip(np.abs(x) / high, 1, _MAX_RATIO))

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


def _from_tensorflow(name: str) -> Any:
    """Make a method of the TensorFlow function `name`, without importing TensorFlow before it is called."""
    return staticmethod(lambda *arguments, **keywords: getattr(tf, name)(*arguments, **keywords))


class TensorOps:
    """The operations in TensorFlow. With bfloat16, convolutions and hidden layers use it, and all else is float32."""

    tanh = _from_tensorflow("tanh")
    exp = _from_tensorflow("exp")
    minimum = _from_tensorflow("minimum")
    stop_gradient = _from_tensorflow("stop_gradient")
    where = _from_tensorflow("where")
    zeros_like = _from_tensorflow("zeros_like")
    reshape = _from_tensorflow("reshape")
    transpose = _from_tensorflow("transpose")
    sigmoid = _from_tensorflow("sigmoid")
    mean = _from_tensorflow("reduce_mean")
    take = _from_tensorflow("gather")  # Pass `axis` by keyword.

    def __init__(self, plan: Plan = Plan()) -> None:  # noqa: B008
        self._precision, self._on_cpu = plan.precision, "CPU" in plan.device

    def map_chunks(self, function: Callable[[Array], Array], images: Array) -> Array:
        """Return `function(images)`. A CPU splits the batch into chunks that fit its cache and run in parallel."""
        count = images.shape[0] or 0
        chunks = min(count // CHUNK_SIZE, MAX_CHUNKS) if self._on_cpu else 1
        if chunks < 2:
            return function(images)
        sizes = [(count + index) // chunks for index in range(chunks)]
        return tf.concat([function(chunk) for chunk in tf.split(images, sizes)], axis=0)

    def to_float(self, x: Array) -> Array:
        return tf.cast(x, tf.float32)

    def concat(self, parts: Sequence[Array], axis: int = -1) -> Array:
        return parts[0] if len(parts) == 1 else tf.concat([self.to_float(part) for part in parts], axis)

    def split(self, x: Array, parts: int) -> list[Array]:
        return tf.split(x, parts, axis=-1)

    def argmax(self, x: Array) -> Array:
        return tf.argmax(x, -1)

    def clip(self, x: Array, low: Array, high: Array) -> Array:
        return tf.minimum(tf.maximum(x, low), high)

    def compress(self, x: Array, low: Array, high: Array) -> Array:
        """Leave `x` as it is between `low` and `high` = -low. Beyond, its magnitude is high (1 + log(|x| / high))."""
        inner = self.clip(x, low, high)
        return inner + inner * tf.math.log(self.clip(tf.abs(x) / high, 1.0, _MAX_RATIO))

    def brighten(self, image: Array, ceiling: Array, gain: Array) -> Array:
        """Clip the image to `ceiling` and multiply it by `gain`, keeping its dtype."""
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
