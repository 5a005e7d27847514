"""Converts spaces to and from plain data for checkpoints, and lists what they contain."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from rltf.errors import UsageError
from rltf.state import State


def describe_space(space: Any) -> State:
    """Convert a space to plain data. It goes by class names, so old gym's spaces work without importing gym."""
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
    """Return the offset of each entry's values when those of all entries are concatenated, as in an action mask."""
    return np.cumsum((0, *counts))[:-1]


def same_shape(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    """Return whether two shapes are equal, ignoring axes of length 1."""
    return [size for size in first if size != 1] == [size for size in second if size != 1]


def leaf_spaces(space: spaces.Space, path: tuple[Any, ...] = ()) -> list[tuple[tuple[Any, ...], spaces.Space]]:
    """Return the spaces inside any Dicts and Tuples, each with its path of keys. A Dict's keys are sorted."""
    if isinstance(space, spaces.Dict):
        return [leaf for key in sorted(space.spaces, key=str) for leaf in leaf_spaces(space[key], (*path, key))]
    if isinstance(space, spaces.Tuple):
        return [leaf for index, part in enumerate(space.spaces) for leaf in leaf_spaces(part, (*path, index))]
    return [(path, space)]
