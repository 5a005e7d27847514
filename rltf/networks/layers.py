"""Layers. Each declares its parameters in a `Layout`, and is then a pure function of their values."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from rltf.backend import tf
from rltf.networks.ops import Activation, Array, Ops, TensorOps

Params = Mapping[str, Array]
Role = Literal["kernel", "bias", "norm", "head_kernel", "head_bias", "frozen", "state"]
Initializer = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]
KernelAndBias = tuple[Initializer, Initializer]


@dataclass(frozen=True)
class Parameter:
    name: str
    shape: tuple[int, ...]
    role: Role
    place: slice  # in the flat vector


class Layout:
    """Records where each of a network's tensors lies in one flat parameter vector.

    With one vector, an optimizer step, a target update and a copy for the env thread are one operation each.
    Each tensor is padded with zeros to a multiple of 64 bytes, which lets TensorFlow split the vector without copying.
    """

    ALIGNMENT = 16

    def __init__(self) -> None:
        self.parameters: list[Parameter] = []
        self.sizes: list[int] = []  # with the padding
        self._initializers: dict[str, Initializer] = {}
        self.size = 0
        self.needs_tensorflow = False

    def add(self, name: str, shape: tuple[int, ...], role: Role, initializer: Initializer) -> str:
        count = math.prod(shape)
        self.parameters.append(Parameter(name, shape, role, slice(self.size, self.size + count)))
        self._initializers[name] = initializer
        self.sizes.append(math.ceil(count / self.ALIGNMENT) * self.ALIGNMENT)
        self.size += self.sizes[-1]
        return name

    def __getstate__(self) -> dict[str, Any]:
        """Initializers are closures, which cannot be pickled, and a copy is never initialised."""
        return vars(self) | {"_initializers": {}}

    def initial(self, rng: np.random.Generator) -> np.ndarray:
        return self.join({each.name: self._initializers[each.name](rng, each.shape) for each in self.parameters})

    def split(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        """Return each tensor by name, as a view of the flat vector."""
        return {parameter.name: flat[parameter.place].reshape(parameter.shape) for parameter in self.parameters}

    def join(self, params: Params) -> np.ndarray:
        flat = np.zeros(self.size, np.float32)
        for parameter in self.parameters:
            flat[parameter.place] = np.ravel(params[parameter.name])
        return flat

    def mask(self, *roles: Role) -> np.ndarray:
        """Return a flat vector that is 1 for the parameters with one of these roles, and 0 elsewhere."""
        return self.join({parameter.name: parameter.role in roles for parameter in self.parameters})


class TrainingParams(dict[str, Array]):
    """Parameters that put layers in training mode. A layer with state leaves its new value in `new_state`."""

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        self.new_state: dict[str, Array] = {}


class Network(ABC):
    layout: Layout

    @abstractmethod
    def __call__(self, ops: Ops, params: Params, *inputs: Any) -> Array: ...


def uniform(bound: float) -> Initializer:
    return lambda rng, shape: rng.uniform(-bound, bound, shape)


def constant(value: Any) -> Initializer:
    return lambda rng, shape: np.broadcast_to(value, shape)


def scaled_uniform(gain: float) -> Initializer:
    """Uniform weights with the variance of an orthogonal matrix times `gain`, the usual start for policy gradients."""
    return lambda rng, shape: uniform(gain * (3 / max(shape)) ** 0.5)(rng, shape)


def dense_initializers(bound: float, gain: float) -> KernelAndBias:
    """Return initializers for a kernel and a bias: both uniform within `bound`, unless there is a `gain`."""
    return (scaled_uniform(gain), constant(0.0)) if gain else (uniform(bound), uniform(bound))


@dataclass(frozen=True)
class Style:
    """The options that a network's hidden layers share. `gain` is as for `dense_initializers`."""

    activation: Activation
    layer_norm: bool = False
    gain: float = 0.0
    batch_norm: bool = False


class BatchNorm:
    """Batch normalisation (Ioffe and Szegedy 2015). Outside training mode, it uses running statistics."""

    MOMENTUM, EPSILON = 0.99, 1e-3

    def __init__(self, layout: Layout, name: str, width: int) -> None:
        self._mean = layout.add(f"{name}/mean", (width,), "state", constant(0.0))
        self._variance = layout.add(f"{name}/variance", (width,), "state", constant(1.0))

    def __call__(self, ops: Ops, params: Params, x: Array) -> Array:
        x, mean, variance = ops.to_float(x), params[self._mean], params[self._variance]
        if not isinstance(params, TrainingParams):
            return (x - ops.stop_gradient(mean)) * (ops.stop_gradient(variance) + self.EPSILON) ** -0.5
        batch_mean, batch_variance = tf.nn.moments(x, list(range(len(x.shape) - 1)))
        params.new_state[self._mean] = batch_mean + self.MOMENTUM * (mean - batch_mean)
        params.new_state[self._variance] = batch_variance + self.MOMENTUM * (variance - batch_variance)
        return (x - batch_mean) * tf.math.rsqrt(batch_variance + self.EPSILON)


class NormAndActivation:
    """Applies any batch normalisation or layer normalisation (Ba et al. 2016), and then the activation."""

    def __init__(self, layout: Layout, name: str, width: int, style: Style) -> None:
        self._activation, self._layer_norm = style.activation, style.layer_norm
        self._batch_norm = BatchNorm(layout, name, width) if style.batch_norm else None
        if style.layer_norm or style.batch_norm:
            self._gain = layout.add(f"{name}/gain", (width,), "norm", constant(1.0))
            self._shift = layout.add(f"{name}/shift", (width,), "norm", constant(0.0))

    def __call__(self, ops: Ops, params: Params, x: Array) -> Array:
        if self._batch_norm:
            x = self._batch_norm(ops, params, x) * params[self._gain] + params[self._shift]
        elif self._layer_norm:
            x = ops.layer_norm(x, params[self._gain], params[self._shift])
        return ops.activate(x, self._activation)


class Linear:
    """x @ kernel + bias, in float32. A `head` is a network's last layer."""

    def __init__(
        self, layout: Layout, prefix: str, shape: tuple[int, int], initial: KernelAndBias, head: bool = False
    ) -> None:
        kernel, bias = initial
        self._kernel = layout.add(f"{prefix}kernel", shape, "head_kernel" if head else "kernel", kernel)
        self._bias = layout.add(f"{prefix}bias", shape[1:], "head_bias" if head else "bias", bias)

    def __call__(self, ops: Ops, params: Params, x: Array) -> Array:
        return ops.dense(x, params[self._kernel], params[self._bias], exact=True)


class Dense(Linear):
    """A hidden layer, with its normalisation and activation. An `exact` one never runs in lower precision."""

    def __init__(self, layout: Layout, name: str, inputs: int, width: int, style: Style, exact: bool) -> None:
        super().__init__(layout, f"{name}/", (inputs, width), dense_initializers(inputs**-0.5, style.gain))
        self._activate, self._exact = NormAndActivation(layout, name, width, style), exact

    def __call__(self, ops: Ops, params: Params, x: Array) -> Array:
        return self._activate(ops, params, ops.dense(x, params[self._kernel], params[self._bias], self._exact))


class ConvSpec(NamedTuple):
    filters: int
    size: int
    stride: int

    def output_shape(self, shape: tuple[int, ...]) -> tuple[int, int, int]:
        """Return the (height, width, channels) of the output, for an input of this `shape` and no padding."""
        height, width = ((side - self.size) // self.stride + 1 for side in shape[:2])
        return height, width, self.filters


class Conv:
    """A convolution without padding or activation. `scale` multiplies its input."""

    def __init__(self, layout: Layout, name: str, channels: int, spec: ConvSpec, scale: float = 1.0) -> None:
        filters, size, self._stride = spec
        self._scale = scale
        # He et al. 2015. With Dense's narrower range, the biases would outweigh the image after three layers.
        initializer = uniform((6 / (size * size * channels)) ** 0.5)
        self._kernel = layout.add(f"{name}/kernel", (size, size, channels, filters), "kernel", initializer)
        self._bias = layout.add(f"{name}/bias", (filters,), "bias", constant(0.0))
        layout.needs_tensorflow = True

    def __call__(self, ops: TensorOps, params: Params, x: Array) -> Array:
        # Scaling the kernel is cheaper than scaling the image.
        kernel = params[self._kernel] if self._scale == 1 else params[self._kernel] * self._scale
        return ops.conv(x, kernel, params[self._bias], self._stride)


class Scalar(Network):
    """One trainable number, such as SAC's log temperature."""

    def __init__(self, value: float) -> None:
        self.layout = Layout()
        self._name = self.layout.add("value", (), "bias", constant(value))

    def __call__(self, ops: Ops, params: Params, *inputs: Any) -> Array:
        return params[self._name]
