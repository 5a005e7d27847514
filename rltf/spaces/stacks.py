"""Frame stacking, shared by the store, `predict` and exported policies."""

from collections.abc import Callable
from typing import Any

import numpy as np


def stack_indices(newest: Any, age: Any, length: int, stride: Any, minimum: Callable[..., Any] = np.minimum) -> Any:
    """Return the indices of each stack's frames, [..., length], oldest first.

    Early in an episode, its first frame is repeated to fill the stack.

    Args:
        newest: the index of each stack's newest frame.
        age: how many frames of the same episode came before that one.
        stride: the distance from one frame of an environment to its next.
        minimum: NumPy's function or TensorFlow's.
    """
    return newest[..., None] - minimum(age[..., None], np.arange(length - 1, -1, -1)) * stride
