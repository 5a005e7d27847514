"""The one interface through which rltf steps environments."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rltf.envs.observations import Frames
from rltf.envs.settings import EnvSettings
from rltf.errors import RunError, UsageError
from rltf.state import GENERATORS, State, get_state
from rltf.streams import Streams

SUCCESS = "is_success"


@dataclass(frozen=True)
class Episode:
    """A finished episode, in the environment's own units. `step` counts all environments' steps at its end."""

    step: int
    env: int
    return_: float
    length: int
    info: dict[str, float]


class Effect(NamedTuple):
    """What one environment's step gave."""

    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]


class Detour(NamedTuple):
    """Why an environment's episode could not be replayed, and whether it therefore starts a new one."""

    reason: str
    restarts: bool = True


class Envs(ABC):
    """Several environments in lockstep.

    An environment whose episode has ended is reset by the next `observe`. Until then `frames` holds that episode's
    true last observation, a curriculum can still change the next episode, and hardware stays at rest.
    """

    envs: list[Any]
    time_limit: int | None = None

    def __init__(
        self,
        count: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        settings: EnvSettings,
        owned: bool,
    ) -> None:
        self.count, self.observation_space, self.action_space = count, observation_space, action_space
        self.owned = owned  # Environments that the user made are the user's to close.
        self.observations = settings.observation_spec(observation_space, action_space)
        self.frames = self.observations.zeros(count)
        self.steps = 0
        self.finished: list[Episode] = []  # The caller empties it.
        self._info_keys = (SUCCESS, *settings.info_keys)
        self._ended: list[int]
        self._forget_episodes()

    def observe(self) -> Frames:
        """Start any episodes that are due. The frames are overwritten in place by later calls."""
        if self._ended:
            try:
                self._reset(self._ended)
            except RunError as error:
                raise RunError(f"on a reset after step {self.steps}, {error}") from None
            self._ended = []
        return self.frames

    def step(self, actions: np.ndarray) -> list[Effect | None]:
        """Step every environment. None stands for a step that an environment spent on resetting: no transition."""
        try:
            effects = self._step(actions)
        except RunError as error:
            raise RunError(f"at step {self.steps + 1}, {error}") from None
        for index, effect in enumerate(effects):
            if effect is None:
                continue
            if not math.isfinite(effect.reward):
                raise RunError(f"at step {self.steps + 1}, the reward of environment {index} is {effect.reward}")
            self.steps += 1
            self._returns[index] += effect.reward
            self.lengths[index] += 1
            if effect.terminated or effect.truncated:
                self.finish(index, effect.info)
        return effects

    def finish(self, index: int, info: dict[str, Any]) -> None:
        """End an environment's episode."""
        metrics = {key: _metric(key, info[key]) for key in self._info_keys if key in info}
        self.finished.append(Episode(self.steps, index, self._returns[index], self.lengths[index], metrics))
        self._drop_episode(index)

    def restart(self, streams: Streams) -> None:
        """Drop the running episodes, and seed the next ones."""
        self._forget_episodes()
        self._seed(range(self.count), streams)

    def state_dict(self) -> State:
        return {
            "steps": self.steps,
            "frames": {name: frame.copy() for name, frame in self.frames.items()},
            "returns": list(self._returns),
            "lengths": list(self.lengths),
            "ended": list(self._ended),
            "members": self._snapshot(),
        }

    def resume(self, state: State, streams: Streams, replay: bool) -> dict[int, Detour]:
        """Go back to `state`. Returns the environments that could not be replayed to it."""
        self.steps, self._returns = state["steps"], list(state["returns"])
        self.lengths, self._ended = list(state["lengths"]), list(state["ended"])
        detours = self._recover(state["members"], replay)
        lost = [index for index, detour in detours.items() if detour.restarts]
        self._seed(lost, streams)
        for index in lost:
            self._drop_episode(index)
        for name, frame in self.frames.items():
            frame[:] = state["frames"][name]
        return detours

    def _drop_episode(self, index: int) -> None:
        self._returns[index], self.lengths[index] = 0.0, 0
        if index not in self._ended:
            self._ended.append(index)

    def _forget_episodes(self) -> None:
        self._returns, self.lengths = [0.0] * self.count, [0] * self.count
        self._ended = list(range(self.count))

    def note_changes(self) -> None:
        """Called before and after callbacks, so that what they do to an environment can be replayed."""
        return None

    def fingerprint(self) -> list[State]:
        """The plain attributes of environments that the user made, which change if the user steps or resets them."""
        kinds = (int, float, np.generic, np.ndarray, *GENERATORS)
        return [
            {name: get_state(part) for name, part in vars(layer).items() if isinstance(part, kinds)}
            for env in (() if self.owned else self.envs)
            for layer in layers_of(env)
        ]

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """An attribute of each environment, found through its wrappers."""
        return self.call(name)

    @abstractmethod
    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of each environment, found through its wrappers."""

    @abstractmethod
    def set_attr(self, name: str, value: Any) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _seed(self, indices: Sequence[int], streams: Streams) -> None:
        """Have the next reset of these environments take a seed."""

    @abstractmethod
    def _reset(self, indices: list[int]) -> None:
        """Reset these environments, into `frames`."""

    @abstractmethod
    def _step(self, actions: np.ndarray) -> list[Effect | None]:
        """Step all environments, into `frames`."""

    @abstractmethod
    def _snapshot(self) -> Any: ...

    @abstractmethod
    def _recover(self, snapshot: Any, replay: bool) -> dict[int, Detour]: ...


def layers_of(env: Any) -> list[Any]:
    """An environment's wrappers, outermost first, and then the environment inside them."""
    layers = [env]
    while hasattr(inner := vars(layers[-1]).get("env"), "step"):
        layers.append(inner)
    return layers


def as_reward(value: Any) -> float:
    try:
        return float(value.item() if isinstance(value, np.ndarray) else value)
    except (TypeError, ValueError):
        raise UsageError(f"a reward must be one number, but the environment gave {value!r}") from None


def _metric(key: str, value: Any) -> float:
    try:
        return as_reward(value)
    except UsageError:
        raise UsageError(f"info[{key!r}] cannot be logged: {value!r} is not one number") from None
