"""Frame stacks and recurrent state outside training, where there is no store to read them from."""

import contextlib
from typing import Any

import numpy as np

from rltf.errors import UsageError
from rltf.networks import Array, NumpyOps, Ops
from rltf.spaces import STATE, Frames, batch_size
from rltf.spaces.stacks import stack_indices

History = tuple[np.ndarray, ...] | None  # the last stacks, and then any recurrent state after them


def restack(ops: Ops, earlier: Array, frame: Array, rows: Array, continues: Array) -> Array:
    """Append a new frame to `earlier`, [batch, time - 1, ...], and return the stacks [batch, time, ...].

    `rows` is arange(batch). `continues` is 0 where the frame starts an episode, and 1 elsewhere.
    """
    length = earlier.shape[1] + 1
    frames = ops.reshape(ops.concat([earlier, frame[:, None]], axis=1), (-1, *frame.shape[1:]))
    return ops.take(
        frames, stack_indices(rows * length + length - 1, continues * length, length, 1, ops.minimum), axis=0
    )


def push(history: History, frames: Frames, starts: Any, length: int, state_size: int = 0) -> Frames:
    """Return the stacks that end with `frames`, with any recurrent state before them.

    Where there is no history, or `starts` is true, an episode starts.
    """
    if length == 1 and not state_size:
        if isinstance(history, bool):  # predict(obs, False) must not silently act deterministically.
            raise UsageError(f"state cannot be {history}; to choose how to act, pass deterministic={history}")
        return {name: frame[:, None] for name, frame in frames.items()}
    count = batch_size(frames)
    old = {name: np.zeros((count, length, *frame.shape[1:]), frame.dtype) for name, frame in frames.items()}
    old |= {STATE: np.zeros((count, state_size), np.float32)} if state_size else {}
    continues = np.full(count, history is not None) & (True if starts is None else ~_read_starts(starts, count))
    if history is not None:
        old = dict(zip(old, _read_history(history, old), strict=True))
    stacks = {
        name: restack(NumpyOps(), old[name][:, 1:], frame, np.arange(count), continues)
        if length > 1
        else frame[:, None]
        for name, frame in frames.items()
    }
    return stacks | {STATE: old[STATE] * continues[:, None]} if state_size else stacks


def remember(stacks: Frames, state: np.ndarray | None) -> History:
    """Return the next call's history, from these stacks and the recurrent state after them."""
    if state is not None:
        return tuple((stacks | {STATE: state}).values())
    return tuple(stacks.values()) if next(iter(stacks.values())).shape[1] > 1 else None


def _read_starts(starts: Any, count: int) -> np.ndarray:
    with contextlib.suppress(ValueError):
        flags = np.asarray(starts).reshape(-1)
        if flags.size in (1, count) and (flags.dtype == bool or (flags.dtype.kind in "iuf" and {*flags} <= {0, 1})):
            return np.broadcast_to(flags.astype(bool), count)
    raise UsageError(f"episode_start must be a bool, or one for each of the {count} observations, not {starts!r}")


def _read_history(history: Any, stacks: Frames) -> list[np.ndarray]:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        olds = [np.asarray(old, stack.dtype) for old, stack in zip(history, stacks.values(), strict=True)]
        finite = all(np.isfinite(old).all() for old in olds if old.dtype.kind == "f")
        if finite and [old.shape for old in olds] == [stack.shape for stack in stacks.values()]:
            return olds
    raise UsageError("state must be None, or what the last predict returned for a batch of the same size")
