"""Spaces as plain data, so that a checkpoint can hold them, and from old gym without importing it."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from rltf.errors import UsageError
from rltf.state import State


def describe_space(space: Any) -> State:
    """Plain data for a space of Gymnasium or of old gym, which names its classes alike."""
    kinds = {base.__name__ for base in type(space).__mro__}
    if "Box" in kinds:
        dtype = getattr(space, "dtype", np.float32)
        return {"kind": "Box", "low": np.asarray(space.low, dtype), "high": np.asarray(space.high, dtype)}
    if "Discrete" in kinds:
        dtype = np.dtype(getattr(space, "dtype", np.int64)).name
        return {"kind": "Discrete", "n": int(space.n), "start": int(getattr(space, "start", 0)), "dtype": dtype}
    if "MultiDiscrete" in kinds:
        nvec = np.asarray(space.nvec)
        return {"kind": "MultiDiscrete", "nvec": nvec, "start": getattr(space, "start", np.zeros_like(nvec))}
    if "MultiBinary" in kinds:
        return {"kind": "MultiBinary", "shape": [int(size) for size in np.atleast_1d(space.n)]}
    if "Dict" in kinds:
        return {"kind": "Dict", "spaces": {key: describe_space(part) for key, part in space.spaces.items()}}
    if "Tuple" in kinds:
        return {"kind": "Tuple", "spaces": [describe_space(part) for part in space.spaces]}
    raise UsageError(
        f"the space {space} is not supported; use Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of them"
    )


def build_space(data: State) -> spaces.Space:
    match data["kind"]:
        case "Box":
            return spaces.Box(data["low"], data["high"], data["low"].shape, data["low"].dtype)
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"], dtype=data["dtype"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["nvec"], data["nvec"].dtype, start=data["start"])
        case "MultiBinary":
            return spaces.MultiBinary(data["shape"])
        case "Dict":
            return spaces.Dict({key: build_space(part) for key, part in data["spaces"].items()})
        case _:
            return spaces.Tuple([build_space(part) for part in data["spaces"]])


def choice_counts(space: spaces.Space) -> tuple[int, ...]:
    """How many values each entry of a Discrete, MultiDiscrete or MultiBinary can take. Empty for other spaces."""
    if isinstance(space, spaces.MultiBinary):
        return (2,) * math.prod(space.shape)
    if isinstance(space, spaces.MultiDiscrete):
        return tuple(space.nvec.ravel().tolist())
    return (int(space.n),) if isinstance(space, spaces.Discrete) else ()


def choice_starts(counts: tuple[int, ...]) -> np.ndarray:
    """Where each entry's values begin when those of all entries are laid end to end, as in an action mask."""
    return np.cumsum((0, *counts))[:-1]


def same_shape(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    """Axes of length 1 aside."""
    return [size for size in first if size != 1] == [size for size in second if size != 1]


def leaf_spaces(space: spaces.Space, path: tuple[Any, ...] = ()) -> list[tuple[tuple[Any, ...], spaces.Space]]:
    """The spaces inside any Dicts and Tuples, each with the keys that lead to it, whatever order a Dict has."""
    if isinstance(space, spaces.Dict):
        return [leaf for key in sorted(space.spaces, key=str) for leaf in leaf_spaces(space[key], (*path, key))]
    if isinstance(space, spaces.Tuple):
        return [leaf for index, part in enumerate(space.spaces) for leaf in leaf_spaces(part, (*path, index))]
    return [(path, space)]
