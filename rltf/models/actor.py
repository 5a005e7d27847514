"""The env thread's copy of a model's acting network."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from rltf.backend import tf
from rltf.envs.observations import Frames
from rltf.models.encoder import Encoder
from rltf.models.model import Model
from rltf.models.tracing import Traced
from rltf.networks.ops import Array, NumpyOps, Ops, TensorOps
from rltf.networks.weights import split_tensor

Head = Callable[..., Array]  # (ops, the network's outputs, its inputs, *extra) -> actions


class Actor:
    """Acts in NumPy, or through TensorFlow if the network has convolutions or Keras layers; always in float32."""

    def __init__(self, model: Model, encoder: Encoder) -> None:
        self._model, self._encoder, self._network = model, encoder, model.acting.network
        self._numpy = None if self._network.layout.needs_tensorflow else NumpyOps()
        self._compiled: dict[Head, Any] = {}
        self.publish(model.acting.variable.numpy())

    def publish(self, parameters: np.ndarray) -> None:
        """Act with this flat vector from now on."""
        self.parameters, self._params = parameters, self.prepare(parameters)

    def prepare(self, parameters: np.ndarray) -> Any:
        """A flat vector in the form that `act` takes."""
        if not self._numpy:
            with self._model.plan.on_device():
                return tf.constant(parameters)
        # With a batch axis, a bias has the shape of one observation's activations, and NumPy adds it twice as fast.
        return {
            name: part[None] if part.ndim == 1 else part
            for name, part in self._network.layout.split(parameters).items()
        }

    def act(self, stacks: Frames, head: Head | None = None, *extra: np.ndarray, params: Any = None) -> Any:
        """Actions in the policy's units: the best ones, or whatever `head` makes of the outputs."""
        head = head or self._model.best_action
        params = self._params if params is None else params
        if self._numpy:
            return self._forward(self._numpy, head, params, stacks, self._encoder.affine, extra)
        if head not in self._compiled:
            self._compiled[head] = Traced(functools.partial(self._forward_flat, head), self._model.plan)
        return self._compiled[head](params, stacks, self._encoder.affine, extra)

    def _forward(self, ops: Ops, head: Head, params: Any, stacks: Frames, affine: Array, extra: Any) -> Array:
        obs = self._encoder(ops, stacks, affine)
        return head(ops, self._network(ops, params, obs), obs, *extra)

    def _forward_flat(self, head: Head, flat: tf.Tensor, *inputs: Any) -> Any:
        return self._forward(TensorOps(), head, split_tensor(self._network.layout, flat), *inputs)
