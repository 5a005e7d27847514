"""From stacks of frames to a network's inputs. Acting, training and `predict` all go through here."""

import numpy as np

from rltf.envs.observations import MASK, STATE, Frames, Leaf, ObservationSpec
from rltf.envs.pictures import Axes, channel_last_shape
from rltf.models.normalizers import RunningMoments
from rltf.models.settings import ModelSettings
from rltf.networks.inputs import ImageShape, Inputs, InputShape
from rltf.networks.ops import Array, Ops
from rltf.state import State


class Encoder:
    """Boxes are flattened and normalised, categories are made one-hot, and an image's frames become channels.

    `affine` is the (shift, scale) for the Boxes. It is an argument of the call so that a traced graph is fed it.
    """

    def __init__(self, observations: ObservationSpec, settings: ModelSettings) -> None:
        self._history, self._normalize = settings.obs_hist_len, settings.normalize_observations
        self._low, self._high = (np.array(sign * settings.observation_range, np.float32) for sign in (-1, 1))
        self._images = [(leaf, axes) for leaf in observations.leaves if (axes := leaf.image_axes)]
        others = [leaf for leaf in observations.leaves if not leaf.image_axes]
        boxes = [leaf for leaf in others if leaf.is_box]
        self._boxes = [(leaf.name, leaf.size) for leaf in boxes]
        self._bits = [(leaf.name, leaf.size) for leaf in others if leaf.dtype == np.int8]
        self._categories = [(leaf.name, leaf.size, _categories(leaf)) for leaf in others if leaf.categorical]
        scales = [np.full(leaf.size, _pixel_scale(leaf) if leaf.dtype == np.uint8 else 1) for leaf in boxes]
        scale = np.concatenate([[], *scales], dtype=np.float32)
        self.moments = RunningMoments(scale.size)
        self.affine = np.stack([np.zeros_like(scale), scale])[:, None]
        width = (
            scale.size
            + sum(size for _, size in self._bits)
            + sum(sum(map(len, values)) for *_, values in self._categories)
        )
        self.shape = InputShape(
            width * self._history, tuple(self._image_shape(leaf, axes) for leaf, axes in self._images)
        )

    def __call__(self, ops: Ops, stacks: Frames, affine: Array) -> Inputs:
        """`stacks` are [batch, time, ...]."""
        history, parts = self._history, []
        if self._boxes:
            boxes = ops.concat([ops.to_float(ops.reshape(stacks[name], (-1, size))) for name, size in self._boxes])
            boxes = boxes - affine[0]
            boxes *= affine[1]
            parts.append(ops.clip(boxes, self._low, self._high) if self._normalize else boxes)
        for name, size in self._bits:
            parts.append(ops.to_float(ops.reshape(stacks[name], (-1, size))))
        for name, size, values in self._categories:
            chosen = ops.reshape(stacks[name], (-1, size))
            parts += [ops.to_float(chosen[:, index : index + 1] == values[index]) for index in range(size)]
        vector = ops.concat(parts) if parts else None
        if parts and history > 1:
            vector = ops.reshape(vector, (-1, self.shape.vector))
        mask = stacks[MASK][:, -1] if MASK in stacks else None
        if not self._images:
            return Inputs(vector, (), mask, stacks.get(STATE))
        images = []
        for (leaf, axes), image in zip(self._images, self.shape.images, strict=True):
            height, width, *channels = (axis + 2 for axis in axes)
            images.append(
                ops.reshape(ops.transpose(stacks[leaf.name], (0, height, width, 1, *channels)), (-1, *image.shape))
            )
        return Inputs(vector, tuple(images), mask, stacks.get(STATE))

    @property
    def normalizes(self) -> bool:
        return self._normalize and bool(self._boxes)

    def update(self, frames: Frames) -> None:
        """Add frames, [count, ...], to the running statistics."""
        self.moments.update(np.concatenate([frames[name].reshape(-1, size) for name, size in self._boxes], axis=1))
        self._refresh()

    def moments_by_leaf(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """The running mean and deviation of each Box that has them."""
        ends = np.cumsum([size for _, size in self._boxes])[:-1]
        parts = zip(np.split(self.moments.mean, ends), np.split(self.moments.std, ends), strict=True)
        return {name: own for (name, _), own in zip(self._boxes, parts, strict=True)} if self.moments.count else {}

    def state_dict(self) -> State:
        return self.moments.state_dict()

    def load_state_dict(self, state: State) -> None:
        self.moments.load_state_dict(state)
        self._refresh()

    def _refresh(self) -> None:
        if self.moments.count:
            self.affine = np.array([self.moments.mean, 1 / self.moments.std], np.float32)[:, None]

    def _image_shape(self, leaf: Leaf, axes: Axes) -> ImageShape:
        height, width, channels = channel_last_shape(leaf.shape, axes)
        return ImageShape((height, width, channels * self._history), _pixel_scale(leaf))


def _pixel_scale(leaf: Leaf) -> float:
    return 1 / max(float(leaf.space.high.max()), 1.0)


def _categories(leaf: Leaf) -> list[np.ndarray]:
    """The values that each entry of a Discrete or MultiDiscrete can take."""
    counts = np.ravel(leaf.counts)
    return [
        np.arange(count, dtype=np.int64) + int(start)
        for count, start in zip(counts, np.ravel(leaf.space.start), strict=True)
    ]
