"""Observations of any structure, as a flat dict of arrays called frames."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from rltf.envs.spaces import leaf_spaces
from rltf.errors import RunError, UsageError

Frames = dict[str, np.ndarray]

SMALLEST_IMAGE = 36  # The DQN convolutions leave one pixel of this height or width.
MOST_CHANNELS = 32


@dataclass(frozen=True)
class Leaf:
    """One array of an observation."""

    name: str
    path: tuple[Any, ...]
    space: Any
    shape: tuple[int, ...]
    dtype: np.dtype  # as stored

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def categorical(self) -> bool:
        return isinstance(self.space, spaces.Discrete | spaces.MultiDiscrete)

    @property
    def image_axes(self) -> tuple[int, int, int | None] | None:
        """The axes of height, width and channels, or None unless this is a picture large enough to convolve."""
        if not isinstance(self.space, spaces.Box) or len(self.shape) not in (2, 3):
            return None
        if self.space.low.min() < -1 or self.space.high.max() > 255:
            return None
        axes = (0, 1, None) if len(self.shape) == 2 else (1, 2, 0) if self.shape[0] < self.shape[2] else (0, 1, 2)
        channels = 1 if axes[2] is None else self.shape[axes[2]]
        large = min(self.shape[axes[0]], self.shape[axes[1]]) >= SMALLEST_IMAGE
        return axes if large and channels <= MOST_CHANNELS else None

    def pick(self, observation: Any) -> np.ndarray:
        """This leaf of one observation or a batch, as stored. It may share memory with the observation."""
        try:
            for key in self.path:
                observation = observation[key]
            raw = np.asarray(observation)
            value = raw.astype(self.dtype, copy=False)
        except (LookupError, TypeError, ValueError) as error:
            raise UsageError(f"{self.name} does not fit its space {self.space}: {error!r}") from None
        if self.dtype.kind == "f":
            return value
        if value is not raw and not np.array_equal(value, raw):
            raise UsageError(f"{self.name} holds {raw.dtype} values that do not fit its space {self.space}")
        return value

    def check(self, value: np.ndarray) -> None:
        """Refuse values that a network cannot take."""
        if self.dtype.kind == "f":
            # One dot product is several times faster than isfinite, which then only has to rule out an overflow.
            if not math.isfinite(np.vdot(value, value)) and not np.isfinite(value).all():
                raise RunError(f"the observation is NaN or infinite in {self.name}")
        elif self.categorical:
            index = value - self.space.start
            if ((index < 0) | (index >= getattr(self.space, "nvec", getattr(self.space, "n", 0)))).any():
                raise UsageError(f"{self.name} is {value}, outside its space {self.space}")


class ObservationSpec:
    """Turns a space's observations into frames and back. Boxes are stored as float32, unless they are uint8."""

    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        self.leaves = [
            Leaf("obs" + "".join(f"[{key!r}]" for key in path), path, part, part.shape or (), _stored_type(part))
            for path, part in leaf_spaces(space)
        ]
        if not sum(leaf.size for leaf in self.leaves):
            raise UsageError(f"the observation space {space} is empty")

    def zeros(self, *batch: int) -> Frames:
        return {leaf.name: np.zeros((*batch, *leaf.shape), leaf.dtype) for leaf in self.leaves}

    def write(self, observation: Any, frames: Frames, row: int) -> None:
        """Check one observation and copy it into a row of `frames`."""
        for leaf in self.leaves:
            value = leaf.pick(observation)
            if value.shape != leaf.shape:
                if value.squeeze().shape != tuple(size for size in leaf.shape if size != 1):
                    raise UsageError(f"{leaf.name} has the shape {value.shape}, but its space has {leaf.shape}")
                value = value.reshape(leaf.shape)
            leaf.check(value)
            frames[leaf.name][row] = value

    def batch(self, observation: Any) -> tuple[Frames, bool]:
        """Frames with a batch axis from one observation or a batch, and whether it was one."""
        values = [leaf.pick(observation) for leaf in self.leaves]
        single = values[0].ndim == len(self.leaves[0].shape)
        batch = () if single else values[0].shape[:1]
        frames = {}
        for leaf, value in zip(self.leaves, values, strict=True):
            if value.shape != batch + leaf.shape:
                raise UsageError(f"{leaf.name} has the shape {value.shape}; expected {leaf.shape} or a batch of that")
            leaf.check(value)
            frames[leaf.name] = value[None] if single else value
        return frames, single

    def nest(self, frames: Frames) -> Any:
        """Frames in the structure of the environment's own observations."""
        by_path = {leaf.path: frames[leaf.name] for leaf in self.leaves}

        def build(space: spaces.Space, path: tuple[Any, ...]) -> Any:
            if isinstance(space, spaces.Dict):
                return {key: build(part, (*path, key)) for key, part in space.items()}
            if isinstance(space, spaces.Tuple):
                return tuple(build(part, (*path, index)) for index, part in enumerate(space))
            return by_path[path]

        return build(self.space, ())

    def layout(self) -> dict[str, str]:
        """What a trained network depends on: each leaf's kind and shape, but not a Box's bounds."""
        return {
            leaf.name: str(leaf.space)
            if leaf.categorical
            else f"{leaf.dtype} {'image' if leaf.image_axes else 'array'} {leaf.shape}"
            for leaf in self.leaves
        }


def _stored_type(space: spaces.Space) -> np.dtype:
    if isinstance(space, spaces.Box):
        return np.dtype(np.uint8 if space.dtype in (np.uint8, np.bool_) else np.float32)
    return np.dtype(np.int8 if isinstance(space, spaces.MultiBinary) else np.int64)
