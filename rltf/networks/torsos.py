"""Torsos turn an observation into one vector of features."""

import math

from rltf.networks.inputs import ImageShape, Inputs, InputShape
from rltf.networks.layers import Conv, Dense, Layout, Params
from rltf.networks.ops import Activation, Array, Ops, TensorOps

IMAGE_FEATURES = 512


class ConvStack:
    """The DQN network up to its 512 features (Mnih et al. 2015, Methods)."""

    def __init__(self, layout: Layout, name: str, image: ImageShape, activation: Activation, layer_norm: bool) -> None:
        self._scale = image.scale
        self._convs: list[Conv] = []
        shape: tuple[int, ...] = image.shape
        for index, (filters, size, stride) in enumerate([(32, 8, 4), (64, 4, 2), (64, 3, 1)]):
            self._convs.append(
                Conv(layout, f"{name}/conv{index}", shape, filters, size, stride, activation, layer_norm)
            )
            shape = self._convs[-1].out
        self._flat = math.prod(shape)
        self._dense = Dense(layout, f"{name}/dense", self._flat, IMAGE_FEATURES, activation, layer_norm, exact=False)

    def __call__(self, ops: TensorOps, params: Params, image: Array) -> Array:
        x = self._convs[0](ops, params, image, self._scale)
        for conv in self._convs[1:]:
            x = conv(ops, params, x)
        return self._dense(ops, params, ops.reshape(x, (-1, self._flat)))


class Torso:
    """A convolution stack for each image, beside the rest of the observation as it is."""

    def __init__(self, layout: Layout, name: str, inputs: InputShape, activation: Activation, layer_norm: bool) -> None:
        self._stacks = [
            ConvStack(layout, f"{name}image{i}", image, activation, layer_norm) for i, image in enumerate(inputs.images)
        ]
        self.features = inputs.vector + IMAGE_FEATURES * len(self._stacks)

    def __call__(self, ops: Ops, params: Params, obs: Inputs) -> Array:
        if not self._stacks:
            return obs.vector
        assert isinstance(ops, TensorOps)
        features = [stack(ops, params, image) for stack, image in zip(self._stacks, obs.images, strict=True)]
        return ops.concat(features if obs.vector is None else [*features, obs.vector])
