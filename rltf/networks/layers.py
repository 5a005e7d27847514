"""Layers. Each declares its parameters in a `Layout`, and is then a pure function of their values."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from rltf.networks.ops import Activation, Array, Ops, TensorOps

Params = Mapping[str, Array]
Role = Literal["kernel", "bias", "norm", "head_kernel", "head_bias", "frozen"]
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


class Network(ABC):
    layout: Layout

    @abstractmethod
    def __call__(self, ops: Ops, params: Params, *inputs: Any) -> Array: ...


def uniform(bound: float) -> Initializer:
    return lambda rng, shape: rng.uniform(-bound, bound, shape)


def constant(value: Any) -> Initializer:
    return lambda rng, shape: np.broadcast_to(value, shape)


class Finish:
    """What follows a hidden layer's product: LayerNorm (Ba et al. 2016), if asked for, then the activation."""

    def __init__(self, layout: Layout, name: str, width: int, activation: Activation, layer_norm: bool) -> None:
        self._activation, self._layer_norm = activation, layer_norm
        if layer_norm:
            self._gain = layout.add(f"{name}/gain", (width,), "norm", constant(1.0))
            self._shift = layout.add(f"{name}/shift", (width,), "norm", constant(0.0))

    def __call__(self, ops: Ops, params: Params, x: Array) -> Array:
        if self._layer_norm:
            x = ops.layer_norm(x, params[self._gain], params[self._shift])
        return ops.activate(x, self._activation)


class Dense:
    """A hidden layer, drawn within 1 / sqrt(inputs). An `exact` one never runs in lower precision."""

    def __init__(
        self, layout: Layout, name: str, inputs: int, width: int, activation: Activation, layer_norm: bool, exact: bool
    ) -> None:
        self._kernel = layout.add(f"{name}/kernel", (inputs, width), "kernel", uniform(inputs**-0.5))
        self._bias = layout.add(f"{name}/bias", (width,), "bias", uniform(inputs**-0.5))
        self._finish, self._exact = Finish(layout, name, width, activation, layer_norm), exact

    def __call__(self, ops: Ops, params: Params, x: Array) -> Array:
        return self._finish(ops, params, ops.dense(x, params[self._kernel], params[self._bias], self._exact))


class Head:
    """A linear last layer, drawn within 0.003 so that the first outputs are near zero (Lillicrap et al. 2016)."""

    def __init__(self, layout: Layout, name: str, inputs: int, outputs: int) -> None:
        self._kernel = layout.add(f"{name}/kernel", (inputs, outputs), "head_kernel", uniform(3e-3))
        self._bias = layout.add(f"{name}/bias", (outputs,), "head_bias", uniform(3e-3))

    def __call__(self, ops: Ops, params: Params, x: Array) -> Array:
        return ops.dense(x, params[self._kernel], params[self._bias], exact=True)


class Conv:
    """A convolution without padding. `shape` is (height, width, channels) of its input, and `out` of its output."""

    def __init__(
        self,
        layout: Layout,
        name: str,
        shape: tuple[int, ...],
        filters: int,
        size: int,
        stride: int,
        activation: Activation,
        layer_norm: bool,
    ) -> None:
        height, width = ((side - size) // stride + 1 for side in shape[:2])
        self.out, self._stride = (height, width, filters), stride
        # He et al. 2015. With Dense's narrower range, the biases would drown the picture after three layers.
        initializer = uniform((6 / (size * size * shape[2])) ** 0.5)
        self._kernel = layout.add(f"{name}/kernel", (size, size, shape[2], filters), "kernel", initializer)
        self._bias = layout.add(f"{name}/bias", (filters,), "bias", constant(0.0))
        self._finish = Finish(layout, name, filters, activation, layer_norm)
        layout.needs_tensorflow = True

    def __call__(self, ops: TensorOps, params: Params, x: Array, scale: float = 1.0) -> Array:
        """`scale` multiplies the input. It is applied to the kernel, which is far smaller."""
        kernel = params[self._kernel] if scale == 1 else params[self._kernel] * scale
        return self._finish(ops, params, ops.conv(x, kernel, params[self._bias], self._stride))


class Scalar(Network):
    """One trained number."""

    def __init__(self, value: float) -> None:
        self.layout = Layout()
        self._name = self.layout.add("value", (), "bias", constant(value))

    def __call__(self, ops: Ops, params: Params, *inputs: Any) -> Array:
        return params[self._name]
