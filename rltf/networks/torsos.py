"""Torsos turn an observation into one vector of features."""

import dataclasses
import math

from rltf.backend import tf
from rltf.networks.attention import AugmentedConv
from rltf.networks.inputs import ImageShape, Inputs, InputShape
from rltf.networks.layers import Conv, Dense, Layout, NormAndActivation, Params, Style, TrainingParams, Window
from rltf.networks.ops import Array, Ops, TensorOps
from rltf.spaces.observations import SMALLEST_IMAGE

DQN_WINDOWS = (Window(32, 8, 4), Window(64, 4, 2), Window(64, 3, 1))
SMALL_WINDOWS = (Window(32, 4, 2), *DQN_WINDOWS[1:])  # for a view, which DQN's would leave nothing of


@dataclasses.dataclass(frozen=True)
class TorsoStyle:
    """`bottleneck` ends each convolution stack in 50 features, with LayerNorm and tanh, instead of DQN's 512.

    Actors and critics need that (Yarats et al. 2021): beside 512 unbounded features, a critic overlooks the action
    and an actor's tanh saturates. `attention` augments the second and third convolution of each whole picture.
    """

    layers: Style
    bottleneck: bool = False
    attention: bool = False

    @property
    def image_features(self) -> int:
        return 50 if self.bottleneck else 512


def _covered_side(side: int, windows: tuple[Window, ...]) -> int:
    """The least length, of at least `side`, of which these convolutions leave no pixel out."""
    if not windows:
        return side
    _, size, stride = windows[0]
    positions = _covered_side(math.ceil(max(side - size, 0) / stride) + 1, windows[1:])
    return (positions - 1) * stride + size


class Convolutions:
    """DQN's three (Mnih et al. 2015, Methods), flattened to `features`."""

    def __init__(self, layout: Layout, name: str, image: ImageShape, style: Style, attention: bool = False) -> None:
        whole, shape, self._scale = min(image.shape[:2]) >= SMALLEST_IMAGE, image.shape, image.scale
        windows = DQN_WINDOWS if whole else SMALL_WINDOWS
        rows, columns = (_covered_side(side, windows) - side if image.padded else 0 for side in shape[:2])
        self._padding = ((0, 0), (0, rows), (0, columns), (0, 0)) if rows or columns else None
        shape = shape[0] + rows, shape[1] + columns, shape[2]
        self._layers: list[tuple[Conv | AugmentedConv, NormAndActivation]] = []
        for index, window in enumerate(windows):
            part = f"{name}/conv{index}"
            augmented = attention and whole and index > 0
            conv = AugmentedConv(layout, part, shape, window) if augmented else Conv(layout, part, shape[2], window)
            self._layers.append((conv, NormAndActivation(layout, part, window.filters, style)))
            shape = window.out(shape)
        self.features = math.prod(shape)

    def __call__(self, ops: TensorOps, params: Params, x: Array, maps: list[Array] | None = None) -> Array:
        """Each augmented convolution adds its attention weights to `maps`."""
        if maps is None and not isinstance(params, TrainingParams):  # A batch's statistics need the whole batch.
            return ops.in_parts(lambda part: self._apply(ops, params, part, None), x)
        return self._apply(ops, params, x, maps)

    def _apply(self, ops: TensorOps, params: Params, x: Array, maps: list[Array] | None) -> Array:
        if self._padding:
            x = tf.pad(x, self._padding)
        for index, (conv, finish) in enumerate(self._layers):
            x = (
                conv(ops, params, x, 1.0 if index else self._scale)
                if isinstance(conv, Conv)
                else conv(ops, params, x, maps)
            )
            x = finish(ops, params, x)
        return ops.reshape(x, (-1, self.features))


class Torso:
    """Convolutions and one dense layer for each image, beside the rest of the observation as it is."""

    def __init__(self, layout: Layout, name: str, inputs: InputShape, style: TorsoStyle) -> None:
        last = Style("tanh", layer_norm=True) if style.bottleneck else style.layers
        self._towers = []
        for index, image in enumerate(inputs.images):
            tower = f"{name}image{index}"
            convolutions = Convolutions(layout, tower, image, style.layers, style.attention)
            dense = Dense(layout, f"{tower}/dense", convolutions.features, style.image_features, last, exact=False)
            self._towers.append((convolutions, dense))
        self.features = inputs.vector + style.image_features * len(self._towers)

    def __call__(self, ops: Ops, params: Params, obs: Inputs, maps: list[Array] | None = None) -> Array:
        if not self._towers:
            return obs.vector
        assert isinstance(ops, TensorOps)
        features = [
            dense(ops, params, convolutions(ops, params, image, maps))
            for (convolutions, dense), image in zip(self._towers, obs.images, strict=True)
        ]
        return ops.concat(features if obs.vector is None else [*features, obs.vector])
