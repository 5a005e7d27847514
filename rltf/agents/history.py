"""Frame stacks outside training, where there is no buffer to read them from."""

from typing import Any

import numpy as np

from rltf.envs.observations import Frames
from rltf.errors import UsageError

History = tuple[np.ndarray, ...] | None


def push(history: History, frames: Frames, starts: Any, length: int) -> tuple[Frames, History]:
    """The stacks [batch, time, ...] that end with `frames`, and the same as the next call's history.

    Where there is no history, or `starts` is true, the frame stands in for those before it.
    """
    if length == 1:
        return {name: frame[:, None] for name, frame in frames.items()}, None
    stacks = {name: np.repeat(frame[:, None], length, axis=1) for name, frame in frames.items()}
    if history is not None:
        if [np.shape(old) for old in history] != [stack.shape for stack in stacks.values()]:
            raise UsageError("state must be what the last predict returned, for a batch of the same size")
        for stack, old in zip(stacks.values(), history, strict=True):
            goes_on = ~np.broadcast_to(np.asarray(False if starts is None else starts, bool), len(stack))
            stack[goes_on, :-1] = old[goes_on, 1:]
    return stacks, tuple(stacks.values())
