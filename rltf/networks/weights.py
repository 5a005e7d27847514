"""A network joined to a TensorFlow variable that holds its parameters."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rltf.backend import mean_over_ranks, tf
from rltf.errors import UsageError
from rltf.networks.layers import Layout, Network, Params, Role, TrainingParams
from rltf.networks.ops import TensorOps
from rltf.state import Registry, State


def split_tensor(layout: Layout, flat: tf.Tensor) -> Params:
    params = {}
    for parameter, part in zip(layout.parameters, tf.split(flat, layout.sizes), strict=True):
        count = math.prod(parameter.shape)
        unpadded = part if count == part.shape[0] else tf.slice(part, [0], [count])
        params[parameter.name] = tf.reshape(unpadded, parameter.shape)
    return params


class Weights:
    """A network with its parameters, which is called like a function: `critic(obs, action)`."""

    def __init__(
        self, network: Network, values: np.ndarray, ops: TensorOps, registry: Registry, trainable: bool = True
    ) -> None:
        self._registry = registry.add(self)
        self.network: Any = network
        self.layout, self._ops = network.layout, ops
        self.copies: list[Weights] = []
        self.variable = tf.Variable(values, trainable=trainable)

    def __call__(self, *inputs: Any, training: bool = False) -> Any:
        """In `training` mode, layers use the batch's statistics and, except in a frozen copy, update their state."""
        if not training:
            return self.network(self._ops, self.params(), *inputs)
        params = TrainingParams(self.params())
        outputs = self.network(self._ops, params, *inputs)
        if params.new_state and self.variable.trainable:
            changed = [parameter for parameter in self.layout.parameters if parameter.name in params.new_state]
            indices = np.r_[tuple(parameter.place for parameter in changed)][:, None]
            values = mean_over_ranks([tf.reshape(params.new_state[parameter.name], [-1]) for parameter in changed])
            self.variable.assign(tf.tensor_scatter_nd_update(self.variable, indices, tf.concat(values, axis=0)))
        return outputs

    def params(self) -> Params:
        return split_tensor(self.layout, self.variable)

    def frozen_copy(self) -> Weights:
        """Return a target network: the same network, with a copy of the parameters that takes no gradient."""
        self.copies.append(Weights(self.network, self.variable.numpy(), self._ops, self._registry, trainable=False))
        return self.copies[-1]

    def reset_to(self, values: np.ndarray) -> None:
        """Set the parameters of this network and of its frozen copies to `values`."""
        for weights in (self, *self.copies):
            weights.variable.assign(values)

    def soft_update(self, source: Weights, tau: float) -> None:
        """self <- tau source + (1 - tau) self."""
        if tau == 1:
            self.variable.assign(source.variable)
        else:
            tf.raw_ops.ResourceApplyGradientDescent(
                var=self.variable.handle, alpha=tau, delta=self.variable - source.variable
            )

    def squared_norm(self, *roles: Role) -> tf.Tensor:
        return tf.reduce_sum(tf.square(self.variable) * self.layout.mask(*roles))

    def state_dict(self) -> State:
        return self.layout.split(self.variable.numpy())

    def load_state_dict(self, state: State) -> None:
        current = {parameter.name: parameter.shape for parameter in self.layout.parameters}
        saved = {name: values.shape for name, values in state.items()}
        for name in {**current, **saved}:
            if current.get(name) != saved.get(name):
                here, there = current.get(name, "absent"), saved.get(name, "absent")
                raise UsageError(f"{name} is {here} in this network, and {there} in the saved one")
        self.variable.assign(self.layout.join(state))
