"""Recurrent cells. A state is one [batch, size] array, and zero at the start of an episode."""

from abc import ABC, abstractmethod

import numpy as np

from rltf.backend import tf
from rltf.networks.layers import Layout, Linear, Params, constant, scaled_uniform
from rltf.networks.ops import Array, Ops


class Cell(ABC):
    gates: tuple[float, ...]  # each gate's initial bias
    parts = 1  # vectors in the state

    def __init__(self, layout: Layout, name: str, inputs: int, width: int) -> None:
        self.width, self.size, total = width, self.parts * width, len(self.gates) * width
        kernel = scaled_uniform(len(self.gates) ** 0.5)
        self._input = Linear(layout, f"{name}/", (inputs, total), (kernel, constant(np.repeat(self.gates, width))))
        self._recurrent = Linear(layout, f"{name}/recurrent_", (width, total), (kernel, constant(0.0)))

    def __call__(self, ops: Ops, params: Params, x: Array, state: Array, continues: Array = None) -> Array:
        """Return the state after each input.

        With `continues`, [time, sequences], the batch holds sequences, flattened from that shape. Each starts from the
        state given for its first step, and the state is reset to zero before any step where `continues` is 0.
        """
        x = self._input(ops, params, x)
        if continues is None:
            return self.step(ops, params, x, state)
        count = continues.shape[1]
        steps = tf.reshape(x, (-1, count, x.shape[1])), continues[..., None]
        first = tf.reshape(state[:count], (count, self.size))
        states = tf.scan(lambda state, step: self.step(ops, params, step[0], state * step[1]), steps, first)
        return tf.reshape(states, (-1, self.size))

    def output(self, ops: Ops, state: Array) -> Array:
        return ops.split(state, self.parts)[0]

    @abstractmethod
    def step(self, ops: Ops, params: Params, x: Array, state: Array) -> Array:
        """Return the next state. `x` has already been through the input's linear layer."""


class GRU(Cell):
    """Cho et al. 2014, with the reset gate applied after the product."""

    gates = (0.0, 0.0, 0.0)

    def step(self, ops: Ops, params: Params, x: Array, state: Array) -> Array:
        x_reset, x_keep, x_new = ops.split(x, 3)
        h_reset, h_keep, h_new = ops.split(self._recurrent(ops, params, state), 3)
        new = ops.tanh(x_new + ops.sigmoid(x_reset + h_reset) * h_new)
        return new + ops.sigmoid(x_keep + h_keep) * (state - new)


class LSTM(Cell):
    """Hochreiter and Schmidhuber 1997, with a forget gate that starts open (Gers et al. 2000). The state is (h, c)."""

    gates = (0.0, 1.0, 0.0, 0.0)
    parts = 2

    def step(self, ops: Ops, params: Params, x: Array, state: Array) -> Array:
        h, c = ops.split(state, 2)
        write, keep, new, read = ops.split(x + self._recurrent(ops, params, h), 4)
        c = ops.sigmoid(keep) * c + ops.sigmoid(write) * ops.tanh(new)
        return ops.concat([ops.sigmoid(read) * ops.tanh(c), c])


CELLS: dict[str, type[Cell]] = {"gru": GRU, "lstm": LSTM}
