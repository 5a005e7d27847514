"""An environment as a stack of wrappers, and the state that they hold."""

import copy
from typing import Any

import numpy as np

from rltf.envs.atari import Emulator
from rltf.envs.legacy import ApiAdapter
from rltf.state import GENERATORS, State, by_class_name, get_state, is_stateful

_RETURN = "discounted_reward"  # of a single environment's NormalizeReward


class NormalizerState:
    """The state of NormalizeObservation, NormalizeReward and VecNormalize, which have no `state_dict`."""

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


def layers_of(env: Any) -> list[Any]:
    """An environment's wrappers, outermost first, and then the environment inside them."""
    layers = [env]
    while hasattr(inner := (own := getattr(layers[-1], "__dict__", {})).get("env", own.get("venv")), "step"):
        layers.append(inner.adapted if isinstance(inner, ApiAdapter) else inner)
    return layers


def stateful_parts(env: Any) -> list[Any]:
    """For each layer that has state, what gives and takes it."""
    return [_as_stateful(layer) for layer in layers_of(env) if has_state(layer)]


def shared_wrappers(env: Any) -> dict[str, Any]:
    """The same by class name, for the wrappers whose state means something to another environment."""
    wrappers = (layer for layer in layers_of(env)[:-1] if has_state(layer) and not isinstance(layer, Emulator))
    return {name: _as_stateful(layer) for name, layer in by_class_name(wrappers).items()}


def normalizers_among(states: State) -> State:
    """Of the states of `shared_wrappers`, those that hold running statistics under Gymnasium's or SB3's names."""
    names = ("obs_rms", "return_rms", "ret_rms")
    return {name: state for name, state in states.items() if any(str(key).partition(".")[0] in names for key in state)}


def copy_states(parts: list[Any]) -> list[State]:
    return [copy.deepcopy(part.state_dict()) for part in parts]


def load_states(parts: list[Any], states: list[State]) -> None:
    """States of another number of parts are another environment's, and are passed over."""
    if len(states) == len(parts):
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(copy.deepcopy(state))


def plain_attributes(layer: Any) -> State:
    """Its numbers, arrays and random generators, some of which change in any step or reset."""
    kinds = (int, float, np.generic, np.ndarray, *GENERATORS)
    return {name: get_state(part) for name, part in vars(layer).items() if isinstance(part, kinds)}


def has_state(layer: Any) -> bool:
    return is_stateful(layer) or bool(_running_statistics(layer))


def _as_stateful(layer: Any) -> Any:
    return layer if is_stateful(layer) else NormalizerState(layer)


def _running_statistics(layer: Any) -> dict[str, Any]:
    """Gymnasium and SB3 name the class alike. For a Dict observation, SB3 keeps one for each key."""
    parts = dict(vars(layer))
    if isinstance(by_key := parts.get("obs_rms"), dict):
        parts |= {f"obs_rms.{key}": part for key, part in by_key.items()}
    return {name: part for name, part in parts.items() if _is_running_statistic(part)}


def _is_running_statistic(part: Any) -> bool:
    classes = (base for base in type(part).__mro__ if base.__name__ == "RunningMeanStd")
    return any(base.__module__.startswith(("gymnasium.", "stable_baselines")) for base in classes)
