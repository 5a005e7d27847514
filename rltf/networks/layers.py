"""Layers. Each declares its parameters in a `Layout`, and is then a pure function of their values."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from rltf.backend import tf
from rltf.networks.ops import Activation, Array, Ops, TensorOps

Params = Mapping[str, Array]
Role = Literal["kernel", "bias", "norm", "head_kernel", "head_bias", "frozen", "state"]
Initializer = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]


@dataclass(frozen=True)
class Parameter:
    name: str
    shape: tuple[int, ...]
    role: Role
    initializer: Initializer
    place: slice  # in the flat vector


class Layout:
    """Where each of a network's tensors lies in its one flat vector.

    With one vector, an optimizer step, a target update and a hand-over to the env thread are one operation each.
    Each tensor is padded with zeros to a multiple of 64 bytes, which lets TensorFlow split the vector without copying.
    """

    ALIGNMENT = 16

    def __init__(self) -> None:
        self.parameters: list[Parameter] = []
        self.sizes: list[int] = []  # with the padding
        self.size = 0
        self.needs_tensorflow = False

    def add(self, name: str, shape: tuple[int, ...], role: Role, initializer: Initializer) -> str:
        count = math.prod(shape)
        self.parameters.append(Parameter(name, shape, role, initializer, slice(self.size, self.size + count)))
        self.sizes.append(math.ceil(count / self.ALIGNMENT) * self.ALIGNMENT)
        self.size += self.sizes[-1]
        return name

    def __getstate__(self) -> dict[str, Any]:
        """Initializers are closures, which cannot be pickled, and a copy is never initialised."""
        return vars(self) | {
            "parameters": [replace(parameter, initializer=_unavailable) for parameter in self.parameters]
        }

    def initial(self, rng: np.random.Generator) -> np.ndarray:
        return self.join({parameter.name: parameter.initializer(rng, parameter.shape) for parameter in self.parameters})

    def split(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        """Views of the flat vector, by name."""
        return {parameter.name: flat[parameter.place].reshape(parameter.shape) for parameter in self.parameters}

    def join(self, params: Params) -> np.ndarray:
        flat = np.zeros(self.size, np.float32)
        for parameter in self.parameters:
            flat[parameter.place] = np.ravel(params[parameter.name])
        return flat

    def mask(self, *roles: Role) -> np.ndarray:
        """1 at the entries of the flat vector that have one of these roles, 0 elsewhere."""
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


def _unavailable(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    raise TypeError("a copied layout has no initializers")


def uniform(bound: float) -> Initializer:
    return lambda rng, shape: rng.uniform(-bound, bound, shape)


def constant(value: Any) -> Initializer:
    return lambda rng, shape: np.broadcast_to(value, shape)


def keeping_scale(gain: float) -> Initializer:
    """With the variance of an orthogonal matrix times `gain`, which is what policy gradients usually start from."""
    return lambda rng, shape: uniform(gain * (3 / max(shape)) ** 0.5)(rng, shape)


def add_linear(
    layout: Layout, name: str, shape: tuple[int, int], bound: float, gain: float, head: bool = False
) -> tuple[str, str]:
    """A kernel and a bias, drawn within `bound`; or with a `gain`, by `keeping_scale` and as zeros."""
    kernel, bias = (keeping_scale(gain), constant(0.0)) if gain else (uniform(bound), uniform(bound))
    return (
        layout.add(f"{name}/kernel", shape, "head_kernel" if head else "kernel", kernel),
        layout.add(f"{name}/bias", shape[1:], "head_bias" if head else "bias", bias),
    )


@dataclass(frozen=True)
class Style:
    """What a network's hidden layers have in common. `gain` is as for `add_linear`."""

    activation: Activation
    layer_norm: bool = False
    gain: float = 0.0
    batch_norm: bool = False


class BatchNorm:
    """Ioffe and Szegedy 2015. In training mode it uses the batch's statistics, and otherwise their running averages."""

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
    """What follows a hidden layer's product: any BatchNorm or LayerNorm (Ba et al. 2016), and then the activation."""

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


class Dense:
    """A hidden layer, drawn within 1 / sqrt(inputs). An `exact` one never runs in lower precision."""

    def __init__(self, layout: Layout, name: str, inputs: int, width: int, style: Style, exact: bool) -> None:
        self._kernel, self._bias = add_linear(layout, name, (inputs, width), inputs**-0.5, style.gain)
        self._finish, self._exact = NormAndActivation(layout, name, width, style), exact

    def __call__(self, ops: Ops, params: Params, x: Array) -> Array:
        return self._finish(ops, params, ops.dense(x, params[self._kernel], params[self._bias], self._exact))


class Head:
    """A linear last layer, drawn within 0.003 so that the first outputs are near zero (Lillicrap et al. 2016)."""

    def __init__(self, layout: Layout, name: str, inputs: int, outputs: int, gain: float = 0.0) -> None:
        self._kernel, self._bias = add_linear(layout, name, (inputs, outputs), 3e-3, gain, head=True)

    def __call__(self, ops: Ops, params: Params, x: Array) -> Array:
        return ops.dense(x, params[self._kernel], params[self._bias], exact=True)


class Window(NamedTuple):
    filters: int
    size: int
    stride: int

    def out(self, shape: tuple[int, ...]) -> tuple[int, int, int]:
        """The (height, width, channels) that a convolution without padding leaves of `shape`."""
        height, width = ((side - self.size) // self.stride + 1 for side in shape[:2])
        return height, width, self.filters


class Conv:
    """A convolution without padding, and without an activation, of an input with `channels`."""

    def __init__(self, layout: Layout, name: str, channels: int, window: Window) -> None:
        filters, size, self._stride = window
        # He et al. 2015. With Dense's narrower range, the biases would drown the picture after three layers.
        initializer = uniform((6 / (size * size * channels)) ** 0.5)
        self._kernel = layout.add(f"{name}/kernel", (size, size, channels, filters), "kernel", initializer)
        self._bias = layout.add(f"{name}/bias", (filters,), "bias", constant(0.0))
        layout.needs_tensorflow = True

    def __call__(self, ops: TensorOps, params: Params, x: Array, scale: float = 1.0) -> Array:
        """`scale` multiplies the input. It is applied to the kernel, which is far smaller."""
        kernel = params[self._kernel] if scale == 1 else params[self._kernel] * scale
        return ops.conv(x, kernel, params[self._bias], self._stride)


class Scalar(Network):
    """One trained number."""

    def __init__(self, value: float) -> None:
        self.layout = Layout()
        self._name = self.layout.add("value", (), "bias", constant(value))

    def __call__(self, ops: Ops, params: Params, *inputs: Any) -> Array:
        return params[self._name]
