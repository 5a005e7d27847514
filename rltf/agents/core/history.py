"""Frame stacks and recurrent state outside training, where there is no buffer to read them from."""

import contextlib
from typing import Any

import numpy as np

from rltf.envs.observations import STATE, Frames, batch_size
from rltf.errors import UsageError

History = tuple[np.ndarray, ...] | None


def push(history: History, frames: Frames, starts: Any, length: int, state_size: int = 0) -> Frames:
    """The stacks [batch, time, ...] that end with `frames`, with the recurrent state before them, if there is one.

    Where there is no history, or `starts` is true, the frame stands in for those before it and the state is zero.
    """
    if length == 1 and not state_size:
        if isinstance(history, bool):  # predict(obs, False) must not silently act deterministically.
            raise UsageError(f"state cannot be {history}; to choose how to act, pass deterministic={history}")
        return {name: frame[:, None] for name, frame in frames.items()}
    stacks = {name: np.repeat(frame[:, None], length, axis=1) for name, frame in frames.items()}
    if state_size:
        stacks[STATE] = np.zeros((batch_size(frames), state_size), np.float32)
    goes_on = slice(None) if starts is None else ~_read_starts(starts, batch_size(frames))
    if history is not None:
        for (name, stack), old in zip(stacks.items(), _read_history(history, stacks), strict=True):
            if name == STATE:
                stack[goes_on] = old[goes_on]
            else:
                stack[goes_on, :-1] = old[goes_on, 1:]
    return stacks


def remember(stacks: Frames, state: np.ndarray | None) -> History:
    """The next call's history, from these stacks and the recurrent state after them."""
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
