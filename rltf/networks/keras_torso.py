"""A user's Keras model in the place of the built-in torso."""

from typing import Any

import numpy as np

from rltf.backend import tf
from rltf.errors import UsageError
from rltf.networks.inputs import Inputs, InputShape
from rltf.networks.layers import Layout, Params, Role, constant
from rltf.networks.ops import Array, Ops
from rltf.streams import GLOBAL_GENERATORS, seeded_random


class KerasTorso:
    """Calls the model with rltf's own copy of its weights, so the model itself is never changed.

    The model takes float32 inputs: each image, scaled, then the vector; a list if there are several. It is called
    with `training=False`, so dropout is off and batch normalisation keeps its statistics.
    """

    def __init__(self, layout: Layout, name: str, inputs: InputShape, network: Any, seed: int) -> None:
        """`network` is a Keras model, or a function that makes one, which is then initialised from `seed`."""
        shapes = [image.shape for image in inputs.images] + ([(inputs.vector,)] if inputs.vector else [])
        with GLOBAL_GENERATORS.turn(), seeded_random(seed):  # Keras draws its initialisers' seeds from there.
            model = network if isinstance(network, tf.keras.layers.Layer) or not callable(network) else network()
            if not isinstance(model, tf.keras.layers.Layer):
                raise UsageError(f"network must be a Keras model or a function that makes one, not {model!r}")
            try:
                example = model(_one_or_list([tf.zeros((1, *shape)) for shape in shapes]), training=False)
            except ValueError as error:
                raise UsageError(f"the network does not take inputs of the shapes {shapes}: {error}") from None
        if not hasattr(example, "shape"):
            raise UsageError("the network must have one output")
        if model.losses or any(variable.constraint for variable in model.trainable_variables):
            raise UsageError("the network has regularizers or constraints, which rltf would not apply; remove them")
        self._model, self.features = model, int(np.prod(example.shape))
        self._scales = [image.scale for image in inputs.images]
        self._names = [
            layout.add(f"{name}keras{index}", tuple(variable.shape), _role(variable), constant(variable.numpy()))
            for index, variable in enumerate(model.trainable_variables)
        ]
        # Frozen weights join the layout so that checkpoints hold them. The others are dropout's seeds and the like.
        self._frozen = [
            layout.add(f"{name}frozen{index}", tuple(variable.shape), "frozen", constant(variable.numpy()))
            if variable.dtype == "float32"
            else variable.numpy()
            for index, variable in enumerate(model.non_trainable_variables)
        ]
        layout.needs_tensorflow = True

    def __call__(self, ops: Ops, params: Params, obs: Inputs) -> Array:
        parts = [ops.to_float(image) * scale for image, scale in zip(obs.images, self._scales, strict=True)]
        parts += [] if obs.vector is None else [obs.vector]
        trainable = [params[name] for name in self._names]
        frozen = [tf.stop_gradient(params[part]) if isinstance(part, str) else part for part in self._frozen]
        features, _ = self._model.stateless_call(trainable, frozen, _one_or_list(parts), training=False)
        return ops.reshape(features, (-1, self.features))


def _role(variable: Any) -> Role:
    if variable.name in ("gamma", "beta", "scale"):  # the names that Keras's normalisation layers give their weights
        return "norm"
    return "kernel" if variable.ndim > 1 else "bias"


def _one_or_list(parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 else parts
