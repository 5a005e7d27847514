"""Recorded observations and actions, as an .npz file."""

import dataclasses
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rltf.envs.actions import ActionSpec, Choices
from rltf.envs.observations import MASK, Frames, Leaf, ObservationSpec
from rltf.errors import RunError, UsageError, did_you_mean

ACTIONS, STARTS, REWARDS = "actions", "episode_starts", "rewards"


def key_of(leaf: Leaf) -> str:
    """obs, or for a part of a Dict or Tuple, obs/KEY."""
    return "/".join(["obs", *map(str, leaf.path)])


class Demonstrations(NamedTuple):
    frames: Frames
    actions: np.ndarray  # in the policy's units
    starts: np.ndarray  # true at each episode's first step

    def stacks(self, steps: np.ndarray, history: int) -> Frames:
        """[*steps.shape, time, ...]. An episode's first frame stands in for those before it."""
        firsts = np.flatnonzero(self.starts)
        first = firsts[firsts.searchsorted(steps, side="right") - 1]
        places = np.maximum(steps[..., None] - np.arange(history)[::-1], first[..., None])
        return {name: frames[places] for name, frames in self.frames.items()}


def read_demonstrations(
    path: str | Path, observations: ObservationSpec, actions: ActionSpec, needs_starts: bool
) -> Demonstrations:
    """Raises a UsageError that names the file and the key for whatever does not fit these spaces."""
    arrays = _read_arrays(Path(path).expanduser())
    try:
        return _check(arrays, observations, actions, needs_starts)
    except (UsageError, RunError) as error:
        raise UsageError(f"{path}: {error}") from None


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    arrays = {}
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.namelist():
                with archive.open(member) as file:
                    arrays[member.removesuffix(".npy")] = np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}") from None
    except zipfile.BadZipFile as error:
        raise UsageError(f"{path} is not a whole .npz file, as numpy.savez writes: {error}") from None
    except (ValueError, EOFError, zlib.error) as error:
        raise UsageError(f"{path}: {member.removesuffix('.npy')} is not a plain array of numbers: {error}") from None
    return arrays


def _check(
    arrays: dict[str, np.ndarray], observations: ObservationSpec, actions: ActionSpec, needs_starts: bool
) -> Demonstrations:
    keys = {key_of(leaf): leaf for leaf in observations.leaves}
    wanted = [
        *keys,
        ACTIONS,
        *[STARTS] * (needs_starts or STARTS in arrays),
        *[MASK] * bool(observations.masked_actions),
    ]
    for key in wanted:
        if key not in arrays:
            raise UsageError(f"it has no {key!r}, only {', '.join(map(repr, arrays))}.{did_you_mean(key, arrays)}")
        if arrays[key].dtype.kind not in "biuf" or not arrays[key].ndim or not len(arrays[key]):
            raise UsageError(
                f"{key} must be numbers with a row for each step, not {arrays[key].dtype} {arrays[key].shape}"
            )
    for key in arrays.keys() - keys:
        if key.startswith("obs/"):
            raise UsageError(f"{key} is no part of the observation space {observations.space}")
    count = len(arrays[ACTIONS])
    for key in wanted:
        if len(arrays[key]) != count:
            raise UsageError(f"{key} has {len(arrays[key]):,} rows, but {ACTIONS} has {count:,}")
    frames = {leaf.name: _frames(key, leaf, arrays[key]) for key, leaf in keys.items()}
    chosen = actions.from_env(_actions(arrays[ACTIONS], actions), count)
    if observations.masked_actions:
        frames[MASK] = observations.masks(arrays[MASK], (count,))
        assert isinstance(actions, Choices)
        places = actions.places(chosen)
        for row in np.flatnonzero(~np.take_along_axis(frames[MASK], places, axis=1).all(axis=1)):
            raise UsageError(f"{ACTIONS} holds {arrays[ACTIONS][row]} in row {row}, which its {MASK} forbids")
    starts = arrays.get(STARTS, np.zeros(count))
    if starts.size != count or not np.isin(starts, (0, 1)).all():
        raise UsageError(f"{STARTS} must be one true or false for each step")
    return Demonstrations(frames, chosen, starts.ravel().astype(bool) | (np.arange(count) == 0))


def _frames(key: str, leaf: Leaf, values: np.ndarray) -> np.ndarray:
    """Pictures may be as the environment gives them, or as image_size and grayscale have left them."""
    raw = _fits(values, leaf.raw_shape)
    if not raw and not _fits(values, leaf.shape):
        raise UsageError(f"{key} has the shape {values.shape}; expected {(len(values), *leaf.raw_shape)}")
    values = dataclasses.replace(leaf, name=key, path=()).pick(
        values.reshape(-1, *leaf.raw_shape if raw else leaf.shape)
    )
    dataclasses.replace(leaf, name=key).check(values)
    return np.stack([leaf.retouch(picture) for picture in values]) if raw and leaf.retouch else values


def _actions(values: np.ndarray, actions: ActionSpec) -> np.ndarray:
    if not _fits(values, actions.space.shape):
        raise UsageError(f"{ACTIONS} has the shape {values.shape}; expected {(len(values), *actions.space.shape)}")
    for row in np.flatnonzero(~actions.holds(values.reshape(len(values), -1))):
        raise UsageError(f"{ACTIONS} holds {values[row]} in row {row}, outside the action space {actions.space}")
    return values


def _fits(values: np.ndarray, shape: tuple[int, ...]) -> bool:
    """Whether each row has this shape, axes of length 1 aside."""
    return [size for size in values.shape[1:] if size != 1] == [size for size in shape if size != 1]
