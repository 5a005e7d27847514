"""Encodes stacks of frames as a network's inputs, for acting, training and `predict` alike."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rltf.networks import Array, ImageShape, Inputs, InputShape, Ops
from rltf.policies.running import RunningMoments, RunningPeak, TrimmedMoments
from rltf.policies.settings import PolicySettings
from rltf.spaces import MASK, STATE, Frames, Leaf, ObservationSpec
from rltf.spaces.images import channel_last_shape
from rltf.state import Stateful

PIXEL_RANGE = 16  # A pixel this many times as bright as the usual peak is an outlier.


class Encoder(Stateful):
    """Boxes are flattened and normalised, categories are made one-hot, and an image's frames become channels.

    `affine` holds the (shift, scale) of each entry of the Boxes, and then the (ceiling, gain) of each image that is
    normalised. It is passed to each call, since a traced graph would freeze an attribute.
    """

    saved = ("moments", "peaks")

    def __init__(self, observations: ObservationSpec, settings: PolicySettings) -> None:
        self._history, self._normalize = settings.obs_hist_len, settings.normalize_observations
        self._robust = self._normalize and settings.observation_scaling == "robust"
        self._low, self._high = (np.array(sign * settings.observation_range, np.float32) for sign in (-1, 1))
        self._images = [(leaf, axes) for leaf in observations.leaves if (axes := leaf.image_axes)]
        others = [leaf for leaf in observations.leaves if not leaf.image_axes]
        boxes = [leaf for leaf in others if leaf.is_box]
        self._boxes = [(leaf.name, leaf.size) for leaf in boxes]
        self._bits = [(leaf.name, leaf.size) for leaf in others if leaf.dtype == np.int8]
        self._categories = [(leaf.name, leaf.size, _categories(leaf)) for leaf in others if leaf.categorical]
        scales = [np.full(leaf.size, _pixel_scale(leaf) if leaf.dtype == np.uint8 else 1) for leaf in boxes]
        self._initial_scale = scale = np.concatenate([[], *scales], dtype=np.float32)
        self.moments = (TrimmedMoments if self._robust else RunningMoments)(scale.size)
        self.peaks = [RunningPeak() for _ in self._images if self._robust]
        self._refresh()
        images = tuple(_image_shape(leaf, axes, settings) for leaf, axes in self._images)
        self.shape = InputShape(sum(leaf.encoded_size for leaf in others) * self._history, images)

    def __call__(self, ops: Ops, stacks: Frames, affine: Array) -> Inputs:
        """`stacks` are [batch, time, ...]."""
        history, parts = self._history, []
        if self._boxes:
            boxes = ops.concat([ops.to_float(ops.reshape(stacks[name], (-1, size))) for name, size in self._boxes])
            shift_and_scale = affine[..., : len(self._initial_scale)] if self.peaks else affine
            boxes = boxes - shift_and_scale[0]
            boxes *= shift_and_scale[1]
            if self._normalize:
                boxes = (ops.compress if self._robust else ops.clip)(boxes, self._low, self._high)
            parts.append(boxes)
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
        for index, (leaf, axes) in enumerate(self._images):
            height, width, *channels = (axis + 2 for axis in axes)
            image = ops.transpose(stacks[leaf.name], (0, height, width, 1, *channels))
            image = ops.reshape(image, (-1, *self.shape.images[index].shape))
            column = len(self._initial_scale) + index
            images.append(ops.brighten(image, affine[0, 0, column], affine[1, 0, column]) if self.peaks else image)
        return Inputs(vector, tuple(images), mask, stacks.get(STATE))

    @property
    def normalizes(self) -> bool:
        return self._normalize and bool(self._boxes or self.peaks)

    def update(self, frames: Frames) -> None:
        """Add frames, [count, ...], to the running statistics."""
        if self._boxes:
            self.moments.update(self._box_entries(frames))
        for peak, (leaf, _) in zip(self.peaks, self._images, strict=False):
            pixels = frames[leaf.name].reshape(-1, leaf.size)
            peak.update((pixels if leaf.dtype == np.uint8 else np.abs(pixels)).max(axis=1))
        self._refresh()

    def outliers(self, frames: Frames, deviations: float) -> list[tuple[int, str, float]]:
        """Return (row, name, value) for each feature's first value beyond that many standard deviations of its mean."""
        if not self.moments.count:
            return []
        values, size = self._box_entries(frames), len(self._initial_scale)
        far = np.abs(values - self.affine[0, :, :size]) * self.affine[1, :, :size] > deviations
        if not far.any():
            return []
        shapes = {name: frames[name].shape[1:] for name, _ in self._boxes}
        names = [f"{name}{list(index) or ''}" for name, shape in shapes.items() for index in np.ndindex(shape)]
        rows = far.argmax(axis=0)
        return [(int(rows[i]), names[i], float(values[rows[i], i])) for i in np.flatnonzero(far.any(axis=0))]

    def moments_by_leaf(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Return the running mean and standard deviation of each normalised Box, by name."""
        ends = np.cumsum([size for _, size in self._boxes])[:-1]
        parts = zip(np.split(self.moments.mean, ends), np.split(self.moments.std, ends), strict=True)
        return {name: part for (name, _), part in zip(self._boxes, parts, strict=True)} if self.moments.count else {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._refresh()

    def _box_entries(self, frames: Frames) -> np.ndarray:
        return np.concatenate([frames[name].reshape(-1, size) for name, size in self._boxes], axis=1)

    def _refresh(self) -> None:
        boxes = self.moments.mean, self.moments.scale if self.moments.count else self._initial_scale
        images = [_brightening(leaf, peak) for peak, (leaf, _) in zip(self.peaks, self._images, strict=False)]
        self.affine = np.concatenate([boxes, np.reshape(images, (-1, 2)).T], axis=1, dtype=np.float32)[:, None]


def _image_shape(leaf: Leaf, axes: tuple[int, ...], settings: PolicySettings) -> ImageShape:
    height, width, channels = channel_last_shape(leaf.shape, axes)
    return ImageShape((height, width, channels * settings.obs_hist_len), _pixel_scale(leaf), settings.pad_images)


def _pixel_scale(leaf: Leaf) -> float:
    return 1 / max(float(leaf.space.high.max()), 1.0)


def _brightening(leaf: Leaf, peak: RunningPeak) -> tuple[float, float]:
    """Return the ceiling and the gain that bring an image's brightest pixels to a quarter of its bound or more.

    The gain is a power of two, so it seldom changes. It is 1 wherever the bound is about right.
    """
    bound, brightest = 1 / _pixel_scale(leaf), peak.largest[peak.largest <= PIXEL_RANGE * peak.usual].max()
    octaves = math.log2(bound / brightest) if brightest > 1e-30 else 0
    gain = 2.0 ** (math.floor(octaves - 1) if octaves > 1 else math.trunc(min(octaves, 0)))
    return (255 // max(gain, 1), max(gain, 1)) if leaf.dtype == np.uint8 else (PIXEL_RANGE * bound / gain, gain)


def _categories(leaf: Leaf) -> list[np.ndarray]:
    """Return the values that each entry of a Discrete or MultiDiscrete can take."""
    entries = zip(np.ravel(leaf.counts), np.ravel(leaf.space.start), strict=True)
    return [np.arange(count, dtype=np.int64) + int(start) for count, start in entries]
