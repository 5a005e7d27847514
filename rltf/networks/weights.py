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
        params[parameter.name] = tf.reshape(
            part if count == part.shape[0] else tf.slice(part, [0], [count]), parameter.shape
        )
    return params


class Weights:
    """Call it as the network: `critic(obs, action)`."""

    def __init__(
        self, network: Network, values: np.ndarray, ops: TensorOps, made: Registry, trainable: bool = True
    ) -> None:
        self._made = made.add(self)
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
            places = np.r_[tuple(parameter.place for parameter in changed)][:, None]
            values = mean_over_ranks([tf.reshape(params.new_state[parameter.name], [-1]) for parameter in changed])
            self.variable.assign(tf.tensor_scatter_nd_update(self.variable, places, tf.concat(values, axis=0)))
        return outputs

    def params(self) -> Params:
        return split_tensor(self.layout, self.variable)

    def frozen_copy(self) -> Weights:
        """The same network with parameters of its own that take no gradient: a target network."""
        self.copies.append(Weights(self.network, self.variable.numpy(), self._ops, self._made, trainable=False))
        return self.copies[-1]

    def reset_to(self, values: np.ndarray) -> None:
        """Start afresh from these parameters, and so do the frozen copies."""
        for weights in (self, *self.copies):
            weights.variable.assign(values)

    def soft_update(self, source: Weights, tau: float) -> None:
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
