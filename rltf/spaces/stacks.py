"""The one rule by which frames are stacked: in the store, in `predict` and in exported policies."""

from collections.abc import Callable
from typing import Any

import numpy as np


def stack_places(newest: Any, age: Any, length: int, stride: Any, minimum: Callable[..., Any] = np.minimum) -> Any:
    """Return where the frames of each stack are, [..., length], oldest first.

    An episode's first frame stands in for those before it.

    Args:
        newest: the place of each stack's newest frame.
        age: how many frames of the same episode came before that one.
        stride: the distance from one frame of an environment to its next.
        minimum: NumPy's function or TensorFlow's.
    """
    return newest[..., None] - minimum(age[..., None], np.arange(length - 1, -1, -1)) * stride
