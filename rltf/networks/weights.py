"""A network joined to a TensorFlow variable that holds its parameters."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rltf.backend import tf
from rltf.errors import UsageError
from rltf.networks.layers import Layout, Network, Params, Role
from rltf.networks.ops import TensorOps
from rltf.state import State


def split_tensor(layout: Layout, flat: tf.Tensor) -> Params:
    params = {}
    for parameter, part in zip(layout.parameters, tf.split(flat, layout.sizes), strict=True):
        count = math.prod(parameter.shape)
        params[parameter.name] = tf.reshape(
            part if count == part.shape[0] else tf.slice(part, [0], [count]), parameter.shape
        )
    return params


class Weights:
    """Call it as the network: `critic(obs, action)`."""

    def __init__(self, network: Network, values: np.ndarray, ops: TensorOps, trainable: bool = True) -> None:
        self.network: Any = network
        self.layout, self._ops = network.layout, ops
        self.copies: list[Weights] = []
        self.variable = tf.Variable(values, trainable=trainable)

    def __call__(self, *inputs: Any) -> tf.Tensor:
        return self.network(self._ops, self.params(), *inputs)

    def params(self) -> Params:
        return split_tensor(self.layout, self.variable)

    def frozen_copy(self) -> Weights:
        """The same network with parameters of its own that take no gradient: a target network."""
        self.copies.append(Weights(self.network, self.variable.numpy(), self._ops, trainable=False))
        return self.copies[-1]

    def reset_to(self, values: np.ndarray) -> None:
        """Start afresh from these parameters, and so do the frozen copies."""
        for weights in (self, *self.copies):
            weights.variable.assign(values)

    def follow(self, source: Weights, tau: float) -> None:
        """Move the share `tau` of the way to `source`."""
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
        own = {parameter.name: parameter.shape for parameter in self.layout.parameters}
        saved = {name: values.shape for name, values in state.items()}
        for name in {**own, **saved}:
            if own.get(name) != saved.get(name):
                here, there = own.get(name, "absent"), saved.get(name, "absent")
                raise UsageError(f"{name} is {here} in this network, and {there} in the saved one")
        self.variable.assign(self.layout.join(state))
