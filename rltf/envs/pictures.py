"""Which Boxes are pictures, and their resizing and greying."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

MOST_CHANNELS = 32
SMALLEST_FLOAT_PICTURE = 16  # Smaller float arrays within -1 and 1 are matrices more often than pictures.

Axes = tuple[int, ...]


def picture_axes(space: Any) -> Axes | None:
    """The axes of height and width, then any of channels, of a Box of rank 2 to 4 within -1 and 255; else None."""
    if not isinstance(space, spaces.Box) or not 2 <= len(space.shape) <= 4:
        return None
    if space.low.min() < -1 or space.high.max() > 255:
        return None
    shape = space.shape
    channels_last = len(shape) > 2 and shape[-1] <= shape[-3]
    height = len(shape) - 2 - channels_last
    axes = (height, height + 1, *(axis for axis in range(len(shape)) if axis not in (height, height + 1)))
    return axes if channel_last_shape(shape, axes)[2] <= MOST_CHANNELS else None


def channel_last_shape(shape: tuple[int, ...], axes: Axes) -> tuple[int, int, int]:
    return shape[axes[0]], shape[axes[1]], math.prod(shape[axis] for axis in axes[2:])


@dataclass(frozen=True)
class Retouch:
    """Brings pictures to `size`, (height, width), if given, and turns RGB ones grey. The result is channel-last."""

    size: tuple[int, ...] = ()
    grey: bool = False

    def applies(self, space: Any, axes: Axes) -> bool:
        *sides, channels = channel_last_shape(space.shape, axes)
        matrix = space.dtype != np.uint8 and min(sides) < SMALLEST_FLOAT_PICTURE
        return not matrix and (bool(self.size) or (self.grey and channels == 3))

    def shape(self, space: Any, axes: Axes) -> tuple[int, ...]:
        *sides, channels = channel_last_shape(space.shape, axes)
        return (*(self.size or sides), 1 if self.grey and channels == 3 else channels)

    def __call__(self, picture: np.ndarray, axes: Axes) -> np.ndarray:
        import cv2

        picture = np.ascontiguousarray(picture.transpose(axes)).reshape(channel_last_shape(picture.shape, axes))
        if self.grey and picture.shape[2] == 3:
            picture = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)[..., None]
        if not self.size:
            return picture
        # OpenCV averages areas over at most four channels at a time.
        groups = [picture[..., start : start + 4] for start in range(0, picture.shape[2], 4)]
        return np.dstack([cv2.resize(group, self.size[::-1], interpolation=cv2.INTER_AREA) for group in groups])
