"""Runs a copy of the acting network on stacks of frames."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from rltf.backend import Plan, make_plan, tf
from rltf.engine.tracing import Traced
from rltf.networks import Array, Inputs, Network, NumpyOps, Ops, TensorOps
from rltf.networks.weights import split_tensor
from rltf.policies.encoder import Encoder
from rltf.spaces import Frames

Head = Callable[..., Array]  # chooses actions: (ops, the network's outputs, its inputs, *extra) -> actions


class Actor:
    """Acts in NumPy, or through TensorFlow if the network has convolutions or Keras layers; always in float32."""

    def __init__(
        self, encoder: Encoder, network: Network, parameters: np.ndarray, best_action: Head, plan: Plan | None = None
    ) -> None:
        self.encoder, self.network, self.best_action = encoder, network, best_action
        self._numpy = None if network.layout.needs_tensorflow else NumpyOps()
        self._plan = plan or (Plan() if self._numpy else make_plan(0, True, False, "graph", "float32", 0))
        self._compiled: dict[Head, Traced] = {}
        self.publish(parameters)

    def publish(self, parameters: np.ndarray) -> None:
        """Act with this flat vector from now on."""
        self.parameters, self._params = parameters, self.prepare(parameters)

    def prepare(self, parameters: np.ndarray) -> Any:
        """Convert a flat parameter vector to the form that `act` takes as `params`."""
        if not self._numpy:
            with self._plan.on_device():
                return tf.constant(parameters)
        # With a batch axis, a bias has the shape of one observation's activations, and NumPy adds it twice as fast.
        params = self.network.layout.split(parameters)
        return {name: part[None] if part.ndim == 1 else part for name, part in params.items()}

    def act(self, stacks: Frames, head: Head | None = None, *extra: np.ndarray, params: Any = None) -> Any:
        """Return the best actions in the policy's units, or what `head` computes from the network's outputs."""
        head, params = head or self.best_action, self._params if params is None else params
        if self._numpy:
            return self.forward(self._numpy, head, params, stacks, self.encoder.affine, extra)
        if head not in self._compiled:
            self._compiled[head] = Traced(functools.partial(self._forward_flat, head), self._plan)
        return self._compiled[head](params, stacks, self.encoder.affine, extra)

    def inputs(self, stacks: Frames) -> Inputs:
        """Encode stacks as the tensors that a model's methods take."""
        with self._plan.on_device():
            return self.encoder(TensorOps(self._plan), stacks, self.encoder.affine)

    def forward(self, ops: Ops, head: Head, params: Any, stacks: Frames, affine: Array, extra: Any = ()) -> Array:
        obs = self.encoder(ops, stacks, affine)
        return head(ops, self.network(ops, params, obs), obs, *extra)

    def _forward_flat(self, head: Head, flat: tf.Tensor, *inputs: Any) -> Any:
        return self.forward(TensorOps(), head, split_tensor(self.network.layout, flat), *inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy traces its own functions, on a device of the process that it is in."""
        return Actor, (self.encoder, self.network, self.parameters, self.best_action)
