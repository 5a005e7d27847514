"""Actions in the policy's units, and their translation to the environment's own space."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from gymnasium import spaces

from rltf.envs.observations import MASK, Frames, batch_size
from rltf.errors import UsageError

# Environments write "no bound" as the largest float about as often as they write infinity.
_UNBOUNDED = 1e30


class ActionSpec(ABC):
    """`shape` and `dtype` are those of one action in the policy's units. Every method takes a batch."""

    space: Any
    size: int  # the dimensions of a continuous action, or the number of discrete ones
    shape: tuple[int, ...]
    dtype: type

    @abstractmethod
    def to_env(self, actions: np.ndarray) -> np.ndarray:
        """New actions that the environment's space contains."""

    def as_executed(self, actions: np.ndarray) -> np.ndarray:
        """The actions that these come to in the environment, which are the ones to store."""
        return actions

    @abstractmethod
    def from_env(self, actions: Any, count: int) -> np.ndarray:
        """A user's `count` actions, in the policy's units."""

    @abstractmethod
    def uniform(self, rng: np.random.Generator, stacks: Frames) -> np.ndarray:
        """A uniformly random action for each of these observations."""


class BoundedActions(ActionSpec):
    """A Box of any shape, as a flat vector in which -1 and 1 are the bounds."""

    dtype = np.float32

    def __init__(self, space: spaces.Space) -> None:
        if not isinstance(space, spaces.Box):
            raise UsageError(f"this agent needs continuous actions (a Box), but the environment's are {space}")
        self.space, self.size = space, math.prod(space.shape)
        self.shape = (self.size,)
        self._low, self._high = space.low.ravel().astype(np.float64), space.high.ravel().astype(np.float64)
        for name, bound in (("lower", self._low), ("upper", self._high)):
            for index in np.flatnonzero(np.abs(bound) > _UNBOUNDED):
                raise UsageError(
                    f"this agent squashes actions into their bounds, but the {name} bound of action {index} is "
                    f"{bound[index]:g}; give the action space finite bounds"
                )
        self._centre, self._radius = (self._high + self._low) / 2, (self._high - self._low) / 2
        self._whole = np.dtype(space.dtype).kind != "f"

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        scaled = np.minimum(np.maximum(actions * self._radius + self._centre, self._low), self._high)
        return (np.rint(scaled) if self._whole else scaled).astype(self.space.dtype).reshape(-1, *self.space.shape)

    def as_executed(self, actions: np.ndarray) -> np.ndarray:
        return self.from_env(self.to_env(actions), len(actions)) if self._whole else actions

    def from_env(self, actions: Any, count: int) -> np.ndarray:
        if np.size(actions) != count * self.size:
            raise UsageError(
                f"expected {count} actions of the shape {self.space.shape}, not the shape {np.shape(actions)}"
            )
        offset = np.reshape(actions, (count, self.size)) - self._centre
        return (offset / np.where(self._radius > 0, self._radius, 1)).astype(np.float32)

    def uniform(self, rng: np.random.Generator, stacks: Frames) -> np.ndarray:
        reach = 1 + 0.5 / np.maximum(self._radius, 0.5) if self._whole else 1  # gives the end values their full share
        return rng.uniform(-reach, reach, (batch_size(stacks), self.size)).astype(np.float32)


class DiscreteActions(ActionSpec):
    """A Discrete space, as indices from zero."""

    shape = ()
    dtype = np.int64

    def __init__(self, space: spaces.Space) -> None:
        if not isinstance(space, spaces.Discrete):
            raise UsageError(f"this agent needs Discrete actions, but the environment's are {space}")
        self.space, self.size, self._start = space, int(space.n), int(space.start)

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        return (actions + self._start if self._start else actions).astype(self.space.dtype)

    def from_env(self, actions: Any, count: int) -> np.ndarray:
        indices = np.ravel(actions) - self._start
        if len(indices) != count or not np.isin(indices, np.arange(self.size)).all():
            raise UsageError(f"expected {count} actions of {self.space}, not {actions!r}")
        return indices.astype(np.int64)

    def uniform(self, rng: np.random.Generator, stacks: Frames) -> np.ndarray:
        scores = rng.random((batch_size(stacks), self.size))
        return (scores + stacks[MASK][:, -1] if MASK in stacks else scores).argmax(axis=1)
