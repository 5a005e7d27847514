"""Brings a checkpoint's state from an earlier format version to the current one, in memory."""

from collections.abc import Callable

from rltf.state import State


def _from_1(state: State) -> State:
    """Format 1 clipped its standardised observations, and padded no image."""
    if "config" in state:  # Under MPI, only the first rank's part has these two.
        state["config"] |= {"observation_scaling": "clipped", "pad_images": False}
        state["encoder"] = {"moments": state["encoder"]}
    return state


_STEPS: dict[int, Callable[[State], State]] = {1: _from_1}  # each to the next version
FORMAT_VERSION = len(_STEPS) + 1


def migrate(state: State, version: int) -> State:
    for older in range(version, FORMAT_VERSION):
        state = _STEPS[older](state)
    return state
