"""Recognises which Boxes are images, resizes them and converts them to grayscale."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

MAX_CHANNELS = 32
SMALLEST_FLOAT_IMAGE = 16  # Smaller float arrays within -1 and 1 are matrices more often than images.
GREY_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601
# Added before truncating to uint8. It is just off 0.5, since many averages are exact halves and could go either way.
ROUNDING = np.float32(0.50037)

Axes = tuple[int, ...]


def find_image_axes(space: Any) -> Axes | None:
    """Return the (height, width, *channels) axes of a Box of rank 2 to 4 with values in [-1, 255], or else None."""
    if not isinstance(space, spaces.Box) or not 2 <= len(space.shape) <= 4:
        return None
    if space.low.min() < -1 or space.high.max() > 255:
        return None
    axes = usual_axes(space.shape)
    return axes if channel_last_shape(space.shape, axes)[2] <= MAX_CHANNELS else None


def usual_axes(shape: tuple[int, ...]) -> Axes:
    """Guess the (height, width, *channels) axes. The channels are taken to be at the shorter end of the shape."""
    channels_last = len(shape) > 2 and shape[-1] <= shape[-3]
    height = len(shape) - 2 - channels_last
    return (height, height + 1, *(axis for axis in range(len(shape)) if axis not in (height, height + 1)))


def channel_last_shape(shape: tuple[int, ...], axes: Axes) -> tuple[int, int, int]:
    return shape[axes[0]], shape[axes[1]], math.prod(shape[axis] for axis in axes[2:])


@dataclass(frozen=True)
class ImageTransform:
    """Resizes images to `size`, (height, width), and with `grey` makes RGB ones grayscale. Channels come last."""

    size: tuple[int, ...] = ()
    grey: bool = False

    def applies(self, space: Any, axes: Axes) -> bool:
        *sides, channels = channel_last_shape(space.shape, axes)
        matrix = space.dtype != np.uint8 and min(sides) < SMALLEST_FLOAT_IMAGE
        return not matrix and (bool(self.size) or (self.grey and channels == 3))

    def shape(self, space: Any, axes: Axes) -> tuple[int, ...]:
        *sides, channels = channel_last_shape(space.shape, axes)
        return (*(self.size or sides), 1 if self.grey and channels == 3 else channels)

    def __call__(self, image: np.ndarray, axes: Axes) -> np.ndarray:
        """Works in float32 and rounds once, so that an exported policy can reproduce every pixel."""
        import cv2

        x = np.ascontiguousarray(image.transpose(axes)).reshape(channel_last_shape(image.shape, axes))
        greys, resizes = self.grey and x.shape[2] == 3, self.size not in ((), x.shape[:2])
        if not (greys or resizes):
            return x
        x = x.astype(np.float32)
        if greys:
            x = cv2.transform(x, GREY_WEIGHTS[None])[..., None]
        for size in _passes(x.shape[:2], self.size) if resizes else ():
            # OpenCV averages areas over at most four channels at a time.
            groups = [x[..., start : start + 4] for start in range(0, x.shape[2], 4)]
            x = np.dstack([cv2.resize(group, size[::-1], interpolation=cv2.INTER_AREA) for group in groups])
        return (x + ROUNDING).astype(np.uint8) if image.dtype == np.uint8 else x


def _passes(old: tuple[int, ...], new: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Return the sizes to resize through. If one side grows, OpenCV stops averaging, so each side gets its own pass."""
    return [new] if new[0] <= old[0] and new[1] <= old[1] else [(new[0], old[1]), new]


def resizing_matrix(old: int, new: int) -> np.ndarray:
    """Return the [new, old] matrix by which `ImageTransform` resizes one side."""
    return ImageTransform((new, old))(np.eye(old, dtype=np.float32), (0, 1))[..., 0]
