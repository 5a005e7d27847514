"""Inspects an environment's layers (its wrappers and the environment inside): state, attributes and time limits."""

import copy
import inspect
import itertools
import sys
from typing import Any

import gymnasium
from gymnasium.wrappers import TimeLimit

from rltf.envs.atari import Emulator
from rltf.envs.legacy import ApiAdapter
from rltf.state import State, by_class_name, is_plain, is_stateful

_RETURN = "discounted_reward"  # of a single environment's NormalizeReward


class NormalizerState:
    """Provides a `state_dict` for NormalizeObservation, NormalizeReward and VecNormalize, which have none."""

    def __init__(self, layer: Any) -> None:
        self._layer = layer

    def state_dict(self) -> State:
        state = {name: vars(statistics) for name, statistics in _running_statistics(self._layer).items()}
        return state | ({_RETURN: self._layer.discounted_reward} if _RETURN in vars(self._layer) else {})

    def load_state_dict(self, state: State) -> None:
        for name, statistics in _running_statistics(self._layer).items():
            vars(statistics).update(state.get(name, {}))
        if _RETURN in state:
            self._layer.discounted_reward = state[_RETURN]


class Attributes:
    """Tracks the attributes that `set_attr` has changed, as a curriculum does, and checkpoints those of plain data."""

    def __init__(self, layers: list[Any]) -> None:
        self._layers = layers
        self._originals: State = {}

    @property
    def unsaved(self) -> list[str]:
        return [name for name in self._originals if not is_plain(self.get(name))]

    def get(self, name: str) -> Any:
        return getattr(self._holder(name), name)

    def set(self, name: str, value: Any) -> None:
        self._originals.setdefault(name, self.get(name))
        setattr(self._holder(name), name, value)

    def state_dict(self) -> State:
        unsaved = self.unsaved
        return {name: self.get(name) for name in self._originals if name not in unsaved}

    def load_state_dict(self, state: State) -> None:
        """Set the saved attributes, and give those that were first set after the save their original values."""
        originals = {name: copy.deepcopy(self._originals[name]) for name in self.state_dict()}
        for name, value in (originals | state).items():
            if any(hasattr(layer, name) for layer in self._layers) and not name.startswith("__"):
                self.set(name, value)

    def _holder(self, name: str) -> Any:
        """Find the outermost layer with this attribute, like `get_wrapper_attr`, but skip any that only forwards it."""
        for layer in self._layers[:-1]:
            if not isinstance(inspect.getattr_static(layer, name, property()), property):
                return layer
        for layer in reversed(self._layers):
            if hasattr(layer, name):
                return layer
        raise AttributeError(f"{self._layers[0]} has no attribute {name!r}")


def layers_of(env: Any) -> list[Any]:
    """List an environment's wrappers, outermost first, and then the environment inside them."""
    layers = [env]
    while hasattr(inner := (own := getattr(layers[-1], "__dict__", {})).get("env", own.get("venv")), "step"):
        layers.append(inner.adapted if isinstance(inner, ApiAdapter) else inner)
    return layers


def stateful_parts(env: Any) -> list[Any]:
    """Return an object with `state_dict` and `load_state_dict` for each layer that has state."""
    return [_as_stateful(layer) for layer in layers_of(env) if has_state(layer)]


def shared_wrappers(env: Any) -> dict[str, Any]:
    """Return, by class name, the stateful wrappers whose state can be copied to another environment."""
    wrappers = (layer for layer in layers_of(env)[:-1] if has_state(layer) and not isinstance(layer, Emulator))
    return {name: _as_stateful(layer) for name, layer in by_class_name(wrappers).items()}


def normalizers_among(states: State) -> State:
    """Select the wrapper states that hold running statistics, recognised by Gymnasium's and SB3's names."""
    names = ("obs_rms", "return_rms", "ret_rms")
    return {name: state for name, state in states.items() if any(str(key).partition(".")[0] in names for key in state)}


def copy_states(parts: list[Any]) -> list[State]:
    return [copy.deepcopy(part.state_dict()) for part in parts]


def load_states(parts: list[Any], states: list[State]) -> None:
    """Load one state into each part. If the counts differ, the states are another environment's and are ignored."""
    if len(states) == len(parts):
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(copy.deepcopy(state))


def has_state(layer: Any) -> bool:
    return is_stateful(layer) or bool(_running_statistics(layer))


def sure_time_limit(layers: list[Any]) -> int | None:
    """Return the shortest TimeLimit that is sure to act. A user's `step` around one may drop its truncation."""
    ours = ("gymnasium.", "rltf.envs.")
    known = itertools.takewhile(lambda layer: str(getattr(layer.step, "__module__", "")).startswith(ours), layers)
    return min((layer._max_episode_steps for layer in known if isinstance(layer, TimeLimit)), default=None)


def limit_time(env: gymnasium.Env, steps: int, keep_outermost: bool) -> gymnasium.Env:
    """Set the outermost TimeLimit to `steps`, and disable the inner ones, which would end an episode earlier.

    A TimeLimit in an environment that the task only holds as an attribute counts other steps, so a new one is added.
    """
    wrappers = itertools.takewhile(lambda layer: isinstance(layer, gymnasium.Wrapper), layers_of(env))
    if not any(isinstance(layer, TimeLimit) for layer in wrappers):
        env = TimeLimit(env, steps)
    outermost, *inner = (layer for layer in layers_of(env) if isinstance(layer, TimeLimit))
    if not keep_outermost:
        outermost._max_episode_steps = steps
    for limit in inner:
        limit._max_episode_steps = sys.maxsize
    return env


def _as_stateful(layer: Any) -> Any:
    return layer if is_stateful(layer) else NormalizerState(layer)


def _running_statistics(layer: Any) -> dict[str, Any]:
    """Find a layer's RunningMeanStd objects, Gymnasium's or SB3's. SB3 has one for each key of a Dict space."""
    parts = dict(vars(layer))
    if isinstance(by_key := parts.get("obs_rms"), dict):
        parts |= {f"obs_rms.{key}": part for key, part in by_key.items()}
    return {name: part for name, part in parts.items() if _is_running_statistic(part)}


def _is_running_statistic(part: Any) -> bool:
    classes = (base for base in type(part).__mro__ if base.__name__ == "RunningMeanStd")
    return any(base.__module__.startswith(("gymnasium.", "stable_baselines")) for base in classes)
