"""Torsos turn an observation into one vector of features."""

import math

from rltf.backend import tf
from rltf.networks.attention import AugmentedConv
from rltf.networks.inputs import ImageShape, Inputs, InputShape
from rltf.networks.layers import Conv, ConvSpec, Dense, Layout, NormAndActivation, Params, Style, TrainingParams
from rltf.networks.ops import Array, Ops, TensorOps
from rltf.spaces.observations import SMALLEST_IMAGE

DQN_CONVS = (ConvSpec(32, 8, 4), ConvSpec(64, 4, 2), ConvSpec(64, 3, 1))
SMALL_CONVS = (ConvSpec(32, 4, 2), *DQN_CONVS[1:])  # for images that are too small for DQN's, such as an ego view


def _covered_side(side: int, specs: tuple[ConvSpec, ...]) -> int:
    """Return the smallest height or width, at least `side`, at which these convolutions reach every pixel."""
    if not specs:
        return side
    _, size, stride = specs[0]
    positions = _covered_side(math.ceil(max(side - size, 0) / stride) + 1, specs[1:])
    return (positions - 1) * stride + size


class Convolutions:
    """The three convolutions of DQN (Mnih et al. 2015, Methods), with their output flattened to `features`."""

    def __init__(self, layout: Layout, name: str, image: ImageShape, style: Style, attention: bool = False) -> None:
        large, shape = min(image.shape[:2]) >= SMALLEST_IMAGE, image.shape
        specs = DQN_CONVS if large else SMALL_CONVS
        rows, columns = (_covered_side(side, specs) - side if image.padded else 0 for side in shape[:2])
        self._padding = ((0, 0), (0, rows), (0, columns), (0, 0)) if rows or columns else None
        shape = shape[0] + rows, shape[1] + columns, shape[2]
        self._layers: list[tuple[Conv | AugmentedConv, NormAndActivation]] = []
        for index, spec in enumerate(specs):
            part, scale = f"{name}/conv{index}", 1.0 if index else image.scale
            augmented = attention and large and index > 0
            conv = AugmentedConv(layout, part, shape, spec) if augmented else Conv(layout, part, shape[2], spec, scale)
            self._layers.append((conv, NormAndActivation(layout, part, spec.filters, style)))
            shape = spec.output_shape(shape)
        self.features = math.prod(shape)

    def __call__(self, ops: TensorOps, params: Params, x: Array, maps: list[Array] | None = None) -> Array:
        """Each augmented convolution adds its attention weights to `maps`."""
        if maps is None and not isinstance(params, TrainingParams):  # A batch's statistics need the whole batch.
            return ops.map_chunks(lambda chunk: self._apply(ops, params, chunk, None), x)
        return self._apply(ops, params, x, maps)

    def _apply(self, ops: TensorOps, params: Params, x: Array, maps: list[Array] | None) -> Array:
        if self._padding:
            x = tf.pad(x, self._padding)
        for conv, activate in self._layers:
            x = conv(ops, params, x) if isinstance(conv, Conv) else conv(ops, params, x, maps)
            x = activate(ops, params, x)
        return ops.reshape(x, (-1, self.features))


class Torso:
    """Runs each image through convolutions and a dense layer, and concatenates the results with the vector input.

    With `bottleneck`, that layer has 50 features, LayerNorm and tanh, instead of DQN's 512. Actors and critics need it
    (Yarats et al. 2021): beside 512 unbounded features, a critic overlooks the action and an actor's tanh saturates.
    `attention` augments the second and third convolution of each image that is large enough for DQN's.
    """

    def __init__(
        self, layout: Layout, name: str, inputs: InputShape, style: Style, bottleneck: bool, attention: bool
    ) -> None:
        width, last = (50, Style("tanh", layer_norm=True)) if bottleneck else (512, style)
        self._towers = []
        for index, image in enumerate(inputs.images):
            convolutions = Convolutions(layout, f"{name}image{index}", image, style, attention)
            dense = Dense(layout, f"{name}image{index}/dense", convolutions.features, width, last, exact=False)
            self._towers.append((convolutions, dense))
        self.features = inputs.vector + width * len(self._towers)

    def __call__(self, ops: Ops, params: Params, obs: Inputs, maps: list[Array] | None = None) -> Array:
        assert isinstance(ops, TensorOps)
        features = [
            dense(ops, params, convolutions(ops, params, image, maps))
            for (convolutions, dense), image in zip(self._towers, obs.images, strict=True)
        ]
        return ops.concat(features if obs.vector is None else [*features, obs.vector])
