"""Converts actions between the environment's space and the policy's units: flat vectors in [-1, 1], or indices."""

import math
import reprlib
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from gymnasium import spaces

from rltf.errors import UsageError
from rltf.spaces.observations import MASK, Frames, batch_size
from rltf.spaces.structure import choice_counts, choice_starts, same_shape

# Environments write "no bound" as the largest float about as often as they write infinity.
_UNBOUNDED = 1e30


class ActionSpec(ABC):
    """`shape` and `dtype` are those of one action in the policy's units. Every method takes a batch."""

    space: Any
    size: int  # the dimensions of a continuous action, or the sum of `counts`
    counts: tuple[int, ...] = ()  # how many values each entry of a discrete action can take
    shape: tuple[int, ...]
    dtype: type

    @abstractmethod
    def to_env(self, actions: np.ndarray) -> np.ndarray:
        """Convert the policy's actions to a new array of actions in the environment's space."""

    def as_executed(self, actions: np.ndarray) -> np.ndarray:
        """Return the actions to store: these, after any rounding that the environment's space requires."""
        return actions

    @abstractmethod
    def from_env(self, actions: Any, count: int) -> np.ndarray:
        """Convert `count` actions from the environment's space to the policy's units."""

    @abstractmethod
    def holds(self, actions: np.ndarray) -> np.ndarray:
        """Return whether the space contains each action. They are in the environment's units, as [count, entries]."""

    @abstractmethod
    def uniform(self, rng: np.random.Generator, stacks: Frames) -> np.ndarray:
        """Return a uniformly random action for each of these observations."""

    @property
    def limits(self) -> np.ndarray:
        """The lowest and the highest action, [2, *shape], in the policy's units."""
        return np.reshape([np.zeros(len(self.counts)), np.subtract(self.counts, 1)], (2, *self.shape))

    def _rows(self, actions: Any, count: int) -> np.ndarray:
        """Check the shape of a user's actions, and return them as [count, entries]."""
        given = np.asarray(actions)
        if given.dtype.kind not in "biuf" or not same_shape(given.shape, (count, *self.space.shape)):
            raise UsageError(f"expected {count} actions of the shape {self.space.shape}, not {reprlib.repr(actions)}")
        return given.reshape(count, -1)


class ContinuousActions(ActionSpec):
    """A Box of any shape, as a flat vector in which -1 and 1 are the bounds.

    An entry that lacks a bound keeps the environment's scale. Actions are clipped on their way to the environment.
    """

    dtype = np.float32

    def __init__(self, space: spaces.Space) -> None:
        if not isinstance(space, spaces.Box):
            raise UsageError(f"this agent needs continuous actions (a Box), but the environment's are {space}")
        self.space, self.size = space, math.prod(space.shape)
        self.shape = (self.size,)
        self._low, self._high = space.low.ravel().astype(np.float64), space.high.ravel().astype(np.float64)
        has_low, has_high = np.abs(self._low) <= _UNBOUNDED, np.abs(self._high) <= _UNBOUNDED
        low = np.where(has_low, self._low, np.where(has_high, self._high - 2, -1))
        high = np.where(has_high, self._high, low + 2)
        self._centre, self._radius = (high + low) / 2, (high - low) / 2
        self._integer = np.dtype(space.dtype).kind != "f"
        # `to_env` multiplies by the first row, adds the second, and clips to the last two.
        self.scaling = np.array([self._radius, self._centre, self._low, self._high])
        self._scaling_rows = tuple(self.scaling[:, None])  # NumPy is twice as fast on arrays of one shape and type.

    @property
    def limits(self) -> np.ndarray:
        return self.from_env(np.clip([self.space.low, self.space.high], -_UNBOUNDED, _UNBOUNDED, dtype=np.float64), 2)

    def density(self, log_densities: np.ndarray) -> np.ndarray:
        """Convert the policy's log-densities of each entry to one density in the environment's units."""
        free = self._radius > 0  # An entry whose bounds are equal has no density.
        return np.exp((log_densities[:, free] - np.log(self._radius[free])).sum(axis=1))

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        radius, centre, low, high = self._scaling_rows
        scaled = np.minimum(np.maximum(np.asarray(actions, np.float64) * radius + centre, low), high)
        return (np.rint(scaled) if self._integer else scaled).astype(self.space.dtype).reshape(-1, *self.space.shape)

    def as_executed(self, actions: np.ndarray) -> np.ndarray:
        return self.from_env(self.to_env(actions), len(actions)) if self._integer else actions

    def from_env(self, actions: Any, count: int) -> np.ndarray:
        offset = self._rows(actions, count) - self._centre
        return (offset / np.where(self._radius > 0, self._radius, 1)).astype(np.float32)

    def holds(self, actions: np.ndarray) -> np.ndarray:
        slack = 1e-6 * (self._radius + np.abs(self._centre))  # A bound may have been rounded to float32.
        return (np.isfinite(actions) & (actions >= self._low - slack) & (actions <= self._high + slack)).all(axis=1)

    def uniform(self, rng: np.random.Generator, stacks: Frames) -> np.ndarray:
        reach = 1 + 0.5 / np.maximum(self._radius, 0.5) if self._integer else 1  # The bounds are as likely as the rest.
        return rng.uniform(-reach, reach, (batch_size(stacks), self.size)).astype(np.float32)


class BoundedActions(ContinuousActions):
    """Continuous actions that must have finite bounds, for policies that squash them with tanh."""

    def __init__(self, space: spaces.Space) -> None:
        super().__init__(space)
        for name, bound in (("lower", self._low), ("upper", self._high)):
            for index in np.flatnonzero(np.abs(bound) > _UNBOUNDED):
                raise UsageError(
                    f"this agent squashes actions into their bounds, but the {name} bound of action {index} is "
                    f"{bound[index]:g}; give the action space finite bounds"
                )


class MultiDiscreteActions(ActionSpec):
    """A MultiDiscrete or MultiBinary of any shape, as a flat vector of indices from zero."""

    dtype = np.int64

    def __init__(self, space: spaces.Space) -> None:
        self.space, self.counts = space, choice_counts(space)
        self.size, self.shape = sum(self.counts), (len(self.counts),)
        self.start = np.ravel(getattr(space, "start", 0)).astype(np.int64)

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        return (actions + self.start).astype(self.space.dtype).reshape(-1, *self.space.shape)

    def from_env(self, actions: Any, count: int) -> np.ndarray:
        if not self.holds(rows := self._rows(actions, count)).all():
            raise UsageError(f"expected {count} actions of {self.space}, not {reprlib.repr(actions)}")
        return (rows - self.start).astype(np.int64).reshape(count, *self.shape)

    def holds(self, actions: np.ndarray) -> np.ndarray:
        indices = actions - self.start
        return ((indices >= 0) & (indices < self.counts) & (indices == np.floor(indices))).all(axis=1)

    def places(self, actions: np.ndarray) -> np.ndarray:
        """Return the index in an action mask of each entry of these actions, [count, entries]."""
        return actions.reshape(len(actions), -1) + choice_starts(self.counts)

    def pick_probabilities(self, probabilities: np.ndarray, actions: Any) -> np.ndarray:
        """Select the probabilities of `actions`. For None, return all; for a MultiBinary, those of each bit being 1."""
        if actions is not None:
            indices = self.places(self.from_env(actions, len(probabilities)))
            return np.take_along_axis(probabilities, indices, axis=1).prod(axis=1, dtype=np.float64)
        binary = isinstance(self.space, spaces.MultiBinary)
        return probabilities[:, 1::2].reshape(-1, *self.space.shape) if binary else probabilities

    def uniform(self, rng: np.random.Generator, stacks: Frames) -> np.ndarray:
        scores = rng.random((batch_size(stacks), self.size))
        return self._highest(scores + stacks[MASK][:, -1] if MASK in stacks else scores)

    def _highest(self, scores: np.ndarray) -> np.ndarray:
        parts = np.split(scores, choice_starts(self.counts)[1:], axis=1)
        return np.stack([part.argmax(axis=1) for part in parts], axis=1)


class DiscreteActions(MultiDiscreteActions):
    """A Discrete space, as indices from zero."""

    def __init__(self, space: spaces.Space) -> None:
        if not isinstance(space, spaces.Discrete):
            raise UsageError(f"this agent needs Discrete actions, but the environment's are {space}")
        super().__init__(space)
        self.shape, self._first = (), int(space.start)

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        return (actions + self._first if self._first else actions).astype(self.space.dtype)

    def _highest(self, scores: np.ndarray) -> np.ndarray:
        return scores.argmax(axis=1)


def any_actions(space: spaces.Space) -> ActionSpec:
    if isinstance(space, spaces.Box):
        return ContinuousActions(space)
    if not choice_counts(space):
        raise UsageError(
            f"actions must be a Box, Discrete, MultiDiscrete or MultiBinary, but the environment's are {space}"
        )
    return DiscreteActions(space) if isinstance(space, spaces.Discrete) else MultiDiscreteActions(space)
