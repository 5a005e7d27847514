"""Torsos turn an observation into one vector of features."""

import math
from dataclasses import dataclass

from rltf.networks.inputs import ImageShape, Inputs, InputShape
from rltf.networks.layers import Conv, Dense, Layout, Params
from rltf.networks.ops import Activation, Array, Ops, TensorOps


@dataclass(frozen=True)
class TorsoStyle:
    """`bottleneck` ends each convolution stack in 50 features, with LayerNorm and tanh, instead of DQN's 512.

    Actors and critics need that (Yarats et al. 2021): beside 512 unbounded features, a critic overlooks the action
    and an actor's tanh saturates.
    """

    activation: Activation
    layer_norm: bool
    bottleneck: bool = False

    @property
    def image_features(self) -> int:
        return 50 if self.bottleneck else 512


class ConvStack:
    """The DQN network up to its features (Mnih et al. 2015, Methods)."""

    def __init__(self, layout: Layout, name: str, image: ImageShape, style: TorsoStyle) -> None:
        self._scale = image.scale
        self._convs: list[Conv] = []
        shape: tuple[int, ...] = image.shape
        finish = (style.activation, style.layer_norm)
        for index, (filters, size, stride) in enumerate([(32, 8, 4), (64, 4, 2), (64, 3, 1)]):
            self._convs.append(Conv(layout, f"{name}/conv{index}", shape, filters, size, stride, *finish))
            shape = self._convs[-1].out
        self._flat, finish = math.prod(shape), ("tanh", True) if style.bottleneck else finish
        self._dense = Dense(layout, f"{name}/dense", self._flat, style.image_features, *finish, exact=False)

    def __call__(self, ops: TensorOps, params: Params, image: Array) -> Array:
        x = self._convs[0](ops, params, image, self._scale)
        for conv in self._convs[1:]:
            x = conv(ops, params, x)
        return self._dense(ops, params, ops.reshape(x, (-1, self._flat)))


class Torso:
    """A convolution stack for each image, beside the rest of the observation as it is."""

    def __init__(self, layout: Layout, name: str, inputs: InputShape, style: TorsoStyle) -> None:
        self._stacks = [ConvStack(layout, f"{name}image{i}", image, style) for i, image in enumerate(inputs.images)]
        self.features = inputs.vector + style.image_features * len(self._stacks)

    def __call__(self, ops: Ops, params: Params, obs: Inputs) -> Array:
        if not self._stacks:
            return obs.vector
        assert isinstance(ops, TensorOps)
        features = [stack(ops, params, image) for stack, image in zip(self._stacks, obs.images, strict=True)]
        return ops.concat(features if obs.vector is None else [*features, obs.vector])
