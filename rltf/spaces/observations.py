"""Observations of any structure, as a flat dict of arrays called frames."""

import contextlib
import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from rltf.errors import RunError, UsageError, flag, label
from rltf.spaces.image_parts import KeyPath, axis_letters, chosen_axes, part_name
from rltf.spaces.images import Axes, ImageTransform, find_image_axes
from rltf.spaces.structure import choice_counts, choice_starts, leaf_spaces, same_shape

Frames = dict[str, np.ndarray]

SMALLEST_IMAGE = 36  # The DQN convolutions reduce this height or width to one pixel.
FAR = 10  # The user is warned of a value that is outside its bounds by this many times their range.
# These keys of frames and stacks are not part of the observation itself.
MASK = "action_mask"
STATE = "recurrent_state"  # [batch, size], as it was before the newest frame


@dataclasses.dataclass(frozen=True)
class Leaf:
    """One array of an observation."""

    name: str
    path: tuple[Any, ...]
    space: Any
    raw_shape: tuple[int, ...]
    shape: tuple[int, ...]  # as stored
    dtype: np.dtype  # as stored
    transform: Callable[[np.ndarray], np.ndarray] | None
    raw_axes: Axes | None = None  # an image's (height, width, *channels) axes as the environment gives it
    convolved: bool = False
    view: bool = False  # whether it is an ego view: a small crop of another image

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def encoded_size(self) -> int:
        """The size of this leaf in a network's input vector, where categories are one-hot."""
        return int(self.counts.sum()) if self.categorical else self.size

    @functools.cached_property
    def categorical(self) -> bool:
        return isinstance(self.space, spaces.Discrete | spaces.MultiDiscrete)

    @property
    def is_box(self) -> bool:
        return isinstance(self.space, spaces.Box)

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """How many values each entry of a categorical leaf can take."""
        return np.reshape(choice_counts(self.space), self.shape)

    @property
    def image_axes(self) -> Axes | None:
        """The axes of height, width and channels as stored, or None unless the networks convolve it."""
        return ((0, 1, 2) if self.transform else self.raw_axes) if self.convolved else None

    @functools.cached_property
    def plausible(self) -> tuple[np.ndarray, np.ndarray]:
        """The range of a Box's stored values outside which its declared bounds must be wrong."""
        low, high = self.space.low.astype(np.float64), self.space.high.astype(np.float64)
        if self.transform:
            low, high = low.min(), high.max()
        with np.errstate(invalid="ignore", over="ignore"):
            margin = np.where(high > low, FAR * (high - low), np.inf)
            return low - margin, high + margin

    def pick(self, observation: Any) -> np.ndarray:
        """Take this leaf from an observation or a batch, in its stored type. It may share the observation's memory."""
        try:
            for key in self.path:
                observation = observation[key]
            if observation is None:
                raise TypeError("it is None")
            raw = np.asarray(observation)
            value = raw.astype(self.dtype, copy=False)
        except (LookupError, TypeError, ValueError) as error:
            raise UsageError(f"{self.name} does not fit its space {self.space}: {error!r}") from None
        if self.dtype.kind != "f" and value is not raw and not np.array_equal(value, raw):
            raise UsageError(f"{self.name} holds {raw.dtype} values that do not fit its space {self.space}")
        return value

    def frame(self, observation: Any) -> np.ndarray:
        """Take this leaf from one observation, checked and transformed for storing. It may share its memory."""
        ready = type(observation) is np.ndarray and observation.dtype is self.dtype and not self.path
        value = observation if ready else self.pick(observation)
        if value.shape != self.raw_shape:
            if not same_shape(value.shape, self.raw_shape):
                raise UsageError(f"{self.name} has the shape {value.shape}, but its space has {self.raw_shape}")
            value = value.reshape(self.raw_shape)
        return self.transform(value) if self.transform else value

    def check(self, value: np.ndarray) -> None:
        """Refuse values that a network cannot take."""
        if self.dtype.kind == "f":
            # One dot product is several times faster than isfinite, which then only has to rule out an overflow.
            if not math.isfinite(np.vdot(value, value)) and not np.isfinite(value).all():
                raise RunError(f"the observation is NaN or infinite in {self.name}")
        elif self.categorical:
            index = value - self.space.start
            if (outside := (index < 0) | (index >= self.counts)).any():
                raise UsageError(f"{self.name} holds {value[outside][0]}, outside its space {self.space}")


class ObservationSpec:
    """Turns a space's observations into frames and back. Boxes are stored as float32, unless they are uint8."""

    def __init__(
        self,
        space: spaces.Space,
        transform: ImageTransform | None = None,
        mask_counts: tuple[int, ...] = (),
        view: Any = None,
        images: tuple[str, ...] = ("auto",),
    ) -> None:
        """With `mask_counts`, the number of values of each entry of an action, frames also hold an action mask.

        `view` is the key of an ego view, which is convolved however small it is, and never transformed.
        `images` is the setting that says which other parts are convolved.
        """
        self.space, self.masked_actions = space, sum(mask_counts)
        self._mask_starts = choice_starts(mask_counts)
        chosen = chosen_axes(images, leaf_spaces(space))
        self.leaves = [_leaf(path, part, transform, chosen, path == (view,)) for path, part in leaf_spaces(space)]
        if not sum(leaf.size for leaf in self.leaves):
            raise UsageError(f"the observation space {space} is empty")
        if transform and not any(leaf.transform for leaf in self.leaves):
            raise UsageError(f"image_size and grayscale find no image to change in the observation space {space}")

    @property
    def nbytes(self) -> int:
        """The size in bytes of one stored observation."""
        return sum(leaf.size * leaf.dtype.itemsize for leaf in self.leaves) + self.masked_actions

    def zeros(self, *batch: int) -> Frames:
        frames = {leaf.name: np.zeros((*batch, *leaf.shape), leaf.dtype) for leaf in self.leaves}
        return frames | ({MASK: np.ones((*batch, self.masked_actions), bool)} if self.masked_actions else {})

    def write(self, observation: Any, info: dict[str, Any], frames: Frames, row: int, terminal: bool = False) -> None:
        """Copy one observation into a row of `frames`. The caller then runs `check` on the whole batch.

        Nothing is learned from a `terminal` observation, so it needs no action mask, and an invalid leaf is skipped.
        """
        for leaf in self.leaves:
            if not terminal:
                frames[leaf.name][row] = leaf.frame(observation)
                continue
            with contextlib.suppress(UsageError, RunError):
                leaf.check(frame := leaf.frame(observation))
                frames[leaf.name][row] = frame
        if self.masked_actions:
            if MASK not in info and not terminal:
                raise UsageError(f"action_mask is on, but the environment's info has no {MASK!r}")
            frames[MASK][row] = True if terminal else self.masks(info[MASK], ())

    def check(self, frames: Frames) -> None:
        for leaf in self.leaves:
            leaf.check(frames[leaf.name])

    def out_of_bounds(self, frames: Frames) -> dict[str, str]:
        """Return a warning for each Box, by name, that holds a value far outside its bounds."""
        notes = {}
        for leaf in self.leaves:
            if leaf.is_box and not (leaf.dtype == np.uint8 and leaf.plausible[1].flat[0] >= 255):
                value, (low, high) = frames[leaf.name], leaf.plausible
                if (far := (value < low) | (value > high)).any():
                    notes[leaf.name] = (
                        f"The environment gave {value[far][0]:g} in {leaf.name}, far outside its space {leaf.space}. "
                        "Check its units, or correct the bounds."
                    )
        return notes

    def describe_images(self) -> str:
        """Return a message that says which parts are convolved and how to change that; empty if there are none."""
        images = [leaf for leaf in self.leaves if leaf.convolved and not leaf.view]
        if not images:
            return ""
        named = [f"{part_name(leaf.path)}:{axis_letters(leaf.raw_axes or ())}" for leaf in images]
        shown = " and ".join(f"{name} {leaf.raw_shape}" for name, leaf in zip(named, images, strict=True))
        return (
            f"Convolving {shown} as {'an image' if len(images) == 1 else 'images'}, with h for height, w for width and "
            f"c for channels. For a new run, {flag('images')} names other parts or axes, or none."
        )

    def batch(self, observation: Any, mask: Any = None) -> tuple[Frames, bool]:
        """Convert one observation or a batch to frames with a batch axis. Also return whether it was a single one."""
        values = [leaf.pick(observation) for leaf in self.leaves]
        batch = self._batch_shape(values)
        frames: Frames = {}
        for leaf, given in zip(self.leaves, values, strict=True):
            leaf.check(value := given.reshape(*batch or (1,), *leaf.raw_shape))
            frames[leaf.name] = np.stack([leaf.transform(image) for image in value]) if leaf.transform else value
        if self.masked_actions:
            allowed = np.ones((*batch, self.masked_actions)) if mask is None else mask
            frames[MASK] = self.masks(allowed, batch).reshape(-1, self.masked_actions)
        elif mask is not None:
            raise UsageError("this agent takes no action mask: it was not made with action_mask=True")
        return frames, not batch

    def _batch_shape(self, values: list[np.ndarray]) -> tuple[int, ...]:
        """Return () for one observation, or (count,). Axes of length 1 may differ, but an exact fit comes first."""
        pairs = list(zip(self.leaves, values, strict=True))
        for fits, batch in itertools.product((operator.eq, same_shape), ((), values[0].shape[:1])):
            if all(v.shape[: len(batch)] == batch and fits(v.shape[len(batch) :], leaf.raw_shape) for leaf, v in pairs):
                return batch
        found = (f"{leaf.name} has the shape {value.shape}; expected {leaf.raw_shape}" for leaf, value in pairs)
        raise UsageError(f"{', and '.join(found)} or a batch of that")

    def masks(self, mask: Any, batch: tuple[int, ...]) -> np.ndarray:
        allowed = np.asarray(mask, bool)
        if allowed.shape != (*batch, self.masked_actions):
            raise UsageError(f"{MASK} has the shape {allowed.shape}; expected {(*batch, self.masked_actions)}")
        if not np.logical_or.reduceat(allowed, self._mask_starts, axis=-1).all():
            raise UsageError(f"{MASK} allows no action, in an episode that has not terminated")
        return allowed

    def nest(self, frames: Frames) -> Any:
        """Arrange frames in the Dict and Tuple structure of the environment's observations."""
        by_path = {leaf.path: frames[leaf.name] for leaf in self.leaves}

        def build(space: spaces.Space, path: tuple[Any, ...]) -> Any:
            if isinstance(space, spaces.Dict):
                return {key: build(part, (*path, key)) for key, part in space.items()}
            if isinstance(space, spaces.Tuple):
                return tuple(build(part, (*path, index)) for index, part in enumerate(space))
            return by_path[path]

        return build(self.space, ())

    def layout(self) -> dict[str, str]:
        """Describe what a trained network depends on: each leaf's kind and shape, but not a Box's bounds."""
        return {
            leaf.name: str(leaf.space)
            if leaf.categorical
            else f"{leaf.dtype} {'image' if leaf.image_axes else 'array'} {leaf.shape}"
            for leaf in self.leaves
        }


def observation_spec(settings: Any, space: spaces.Space, action_space: spaces.Space, view: Any) -> ObservationSpec:
    """Describe a space's observations as a run with these settings stores them."""
    size, masked = tuple(settings.image_size), getattr(settings, "action_mask", False)
    transform = ImageTransform((size * 2)[:2], settings.grayscale) if size or settings.grayscale else None
    counts = choice_counts(action_space) if masked else ()
    if masked and not counts:
        raise UsageError(f"{label('action_mask')} needs discrete actions, but the environment's are {action_space}")
    return ObservationSpec(space, transform, counts, view, tuple(settings.images))


def batch_size(frames: Frames) -> int:
    return len(next(iter(frames.values())))


def _leaf(
    path: KeyPath, space: spaces.Space, transform: ImageTransform | None, chosen: dict[KeyPath, Axes] | None, view: bool
) -> Leaf:
    """`chosen` holds the images' axes by path. If it is None, whatever looks like a large image is convolved."""
    name, shape = "obs" + "".join(f"[{key!r}]" for key in path), space.shape or ()
    axes = (None if view else (chosen or {}).get(path)) or find_image_axes(space)
    leaf = Leaf(name, path, space, shape, shape, _stored_type(space), None, axes, convolved=view, view=view)
    if view or not axes:
        return leaf
    sides = shape[axes[0]], shape[axes[1]]
    if transform and transform.applies(space, axes):
        shape = transform.shape(space, axes)
        leaf = dataclasses.replace(leaf, shape=shape, transform=functools.partial(transform, axes=axes))
        sides = shape[0], shape[1]
    return dataclasses.replace(leaf, convolved=min(sides) >= SMALLEST_IMAGE if chosen is None else path in chosen)


def _stored_type(space: spaces.Space) -> np.dtype:
    if isinstance(space, spaces.Box):
        return np.dtype(np.uint8 if space.dtype in (np.uint8, np.bool_) else np.float32)
    return np.dtype(np.int8 if isinstance(space, spaces.MultiBinary) else np.int64)
