"""Which Boxes are pictures, and their resizing and greying."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

MOST_CHANNELS = 32

Axes = tuple[int, int, int | None]


def picture_axes(space: Any) -> Axes | None:
    """The axes of height, width and channels of a Box of rank 2 or 3 that lies within -1 and 255; else None."""
    if not isinstance(space, spaces.Box) or len(space.shape) not in (2, 3):
        return None
    if space.low.min() < -1 or space.high.max() > 255:
        return None
    if len(space.shape) == 2:
        return 0, 1, None
    axes = (1, 2, 0) if space.shape[0] < space.shape[2] else (0, 1, 2)
    return axes if space.shape[axes[2]] <= MOST_CHANNELS else None


@dataclass(frozen=True)
class Retouch:
    """Brings pictures to `size`, (height, width), if given, and turns RGB ones grey. The result is channel-last."""

    size: tuple[int, ...] = ()
    grey: bool = False

    def applies(self, space: Any) -> bool:
        axes = picture_axes(space)
        return axes is not None and (bool(self.size) or (self.grey and _channels(space.shape, axes) == 3))

    def shape(self, space: Any) -> tuple[int, ...]:
        axes = picture_axes(space)
        assert axes
        channels = _channels(space.shape, axes)
        size = self.size or (space.shape[axes[0]], space.shape[axes[1]])
        return (*size, 1 if self.grey and channels == 3 else channels)

    def __call__(self, picture: np.ndarray, axes: Axes) -> np.ndarray:
        import cv2

        picture = picture[..., None] if axes[2] is None else np.ascontiguousarray(np.moveaxis(picture, axes[2], 2))
        if self.grey and picture.shape[2] == 3:
            picture = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)[..., None]
        if not self.size:
            return picture
        # OpenCV averages areas over at most four channels at a time.
        groups = [picture[..., start : start + 4] for start in range(0, picture.shape[2], 4)]
        return np.dstack([cv2.resize(group, self.size[::-1], interpolation=cv2.INTER_AREA) for group in groups])


def _channels(shape: tuple[int, ...], axes: Axes) -> int:
    return 1 if axes[2] is None else shape[axes[2]]
