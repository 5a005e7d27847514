"""Reads recorded observations and actions from an .npz file into a store."""

import dataclasses
import zipfile
import zlib
from pathlib import Path

import numpy as np

from rltf.errors import RunError, UsageError, did_you_mean
from rltf.memory.store import RUNNING, TERMINATED, Store
from rltf.spaces import MASK, STATE, ActionSpec, Frames, Leaf, MultiDiscreteActions, ObservationSpec, same_shape

ACTIONS, STARTS, REWARDS = "actions", "episode_starts", "rewards"


def file_keys(observations: ObservationSpec) -> dict[str, Leaf]:
    """Return the observation's leaves by their key in a file: obs, or obs/KEY for each part of a Dict or Tuple."""
    keys: dict[str, Leaf] = {}
    for leaf in observations.leaves:
        if keys.setdefault(key := "/".join(["obs", *map(str, leaf.path)]), leaf) is not leaf:
            raise UsageError(f"{keys[key].name} and {leaf.name} would both be {key} in a file; rename one")
    return keys


def store_of(frames: Frames, actions: np.ndarray, starts: np.ndarray, obs_hist_len: int, state_size: int) -> Store:
    """Return a store of one environment that holds these steps. Each episode, the last too, ends as terminated."""
    count = len(starts)
    columns = {f"obs/{name}": part for name, part in frames.items()}
    extras = {STATE: np.zeros((1, state_size), np.float32)} if state_size else {}
    if state_size:
        columns[f"extras/{STATE}"] = np.zeros((count, state_size), np.float32)
    example = {name: part[:1].copy() for name, part in frames.items()}
    store = Store(example, actions[:1], extras, obs_hist_len=obs_hist_len)
    store.reserve(count + 1)
    steps = np.arange(count)
    age = np.minimum(steps - np.maximum.accumulate(steps * starts), obs_hist_len - 1)
    end = np.where(np.append(starts[1:], True), TERMINATED, RUNNING)
    store.import_rows(0, columns | {"action": actions, "reward": np.zeros(count), "end": end, "age": age})
    return store


def read_demonstrations(
    path: str | Path, observations: ObservationSpec, actions: ActionSpec, obs_hist_len: int = 1, state_size: int = 0
) -> Store:
    """Read a file into a store. If it does not fit these spaces, a UsageError names the file and the key."""
    if not isinstance(path, str | Path):
        raise UsageError(f"demonstrations are the path of an .npz file, not a {type(path).__name__}")
    keys, needs_starts = file_keys(observations), obs_hist_len > 1 or state_size > 0
    needed = [*keys, ACTIONS, *[STARTS] * needs_starts, *[MASK] * bool(observations.masked_actions)]
    try:
        with zipfile.ZipFile(Path(path).expanduser()) as archive:
            members = {name.removesuffix(".npy"): name for name in archive.namelist()}
            _check_keys(list(members), needed)
            arrays = {key: _read(archive, key, members[key]) for key in (*needed, STARTS) if key in members}
        return store_of(*_check(arrays, keys, observations, actions), obs_hist_len, state_size)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}") from None
    except zipfile.BadZipFile as error:
        raise UsageError(f"{path} is not a whole .npz file, as numpy.savez writes: {error}") from None
    except (UsageError, RunError) as error:
        raise UsageError(f"{path}: {error}") from None


def _check_keys(found: list[str], needed: list[str]) -> None:
    for key in needed:
        if key not in found:
            raise UsageError(f"it has no {key!r}; its keys are {found}.{did_you_mean(key, found)}")
    for key in found:
        if key.startswith("obs/") and key not in needed:
            raise UsageError(f"{key} is no part of the observation")


def _read(archive: zipfile.ZipFile, key: str, member: str) -> np.ndarray:
    try:
        with archive.open(member) as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, EOFError, zlib.error) as error:
        raise UsageError(f"{key} is not a plain array of numbers: {error}") from None
    if array.dtype.kind not in "biuf" or not array.ndim or not len(array):
        raise UsageError(f"{key} must be numbers with a row for each step, not {array.dtype} {array.shape}")
    return array


def _check(
    arrays: dict[str, np.ndarray], keys: dict[str, Leaf], observations: ObservationSpec, actions: ActionSpec
) -> tuple[Frames, np.ndarray, np.ndarray]:
    count = len(arrays[ACTIONS])
    for key in arrays:
        if len(arrays[key]) != count:
            raise UsageError(f"{key} has {len(arrays[key]):,} rows, but {ACTIONS} has {count:,}")
    frames = {leaf.name: _frames(key, leaf, arrays[key]) for key, leaf in keys.items()}
    chosen = actions.from_env(_actions(arrays[ACTIONS], actions), count)
    if observations.masked_actions:
        frames[MASK] = observations.masks(_flags(MASK, arrays[MASK], (observations.masked_actions,)), (count,))
        assert isinstance(actions, MultiDiscreteActions)
        indices = actions.places(chosen)
        for row in np.flatnonzero(~np.take_along_axis(frames[MASK], indices, axis=1).all(axis=1)):
            raise UsageError(f"{ACTIONS} holds {arrays[ACTIONS][row]} in row {row}, which its {MASK} forbids")
    starts = _flags(STARTS, arrays.get(STARTS, np.zeros(count)), ())
    return frames, chosen, starts


def _frames(key: str, leaf: Leaf, values: np.ndarray) -> np.ndarray:
    """Check one leaf's values. Images may be raw, or already resized and converted to grayscale."""
    raw = same_shape(values.shape[1:], leaf.raw_shape)
    if not raw and not same_shape(values.shape[1:], leaf.shape):
        raise UsageError(f"{key} has the shape {values.shape}; expected {(len(values), *leaf.raw_shape)}")
    leaf = dataclasses.replace(leaf, name=key, path=())  # so that errors name the file's key
    values = leaf.pick(values.reshape(-1, *leaf.raw_shape if raw else leaf.shape))
    leaf.check(values)
    return np.stack([leaf.transform(image) for image in values]) if raw and leaf.transform else values


def _actions(values: np.ndarray, actions: ActionSpec) -> np.ndarray:
    if not same_shape(values.shape[1:], actions.space.shape):
        raise UsageError(f"{ACTIONS} has the shape {values.shape}; expected {(len(values), *actions.space.shape)}")
    for row in np.flatnonzero(~actions.holds(values.reshape(len(values), -1))):
        raise UsageError(f"{ACTIONS} holds {values[row]} in row {row}, outside the action space {actions.space}")
    return values


def _flags(key: str, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if not same_shape(values.shape[1:], shape) or not np.isin(values, (0, 1)).all():
        raise UsageError(f"{key} must be true or false, in the shape {(len(values), *shape)}")
    return values.reshape(-1, *shape).astype(bool)
