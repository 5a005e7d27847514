"""Gets and sets the state of an agent's parts, for checkpoints."""

import copy
import random
import weakref
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

State = dict[str, Any]
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def is_stateful(part: object) -> bool:
    # Look at the class, because old gym wrappers forward unknown attributes to the environment inside.
    return hasattr(type(part), "state_dict") and hasattr(type(part), "load_state_dict")


def by_class_name(parts: Iterable[Any]) -> dict[str, Any]:
    """Key the parts by class name ("Name", "Name 2", ...), which identifies them again in another process."""
    seen: Counter[str] = Counter()
    named = {}
    for part in parts:
        name = type(part).__name__
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name} {seen[name]}"] = part
    return named


def is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return is_plain(list(value.items()))
    if isinstance(value, list | tuple | set | deque):
        return all(map(is_plain, value))
    if isinstance(value, np.ndarray | np.generic):
        return not value.dtype.hasobject
    return value is None or type(value) in (bool, int, float, str, bytes)


def get_state(part: Any) -> Any:
    """Return the state of a random generator or of anything with `state_dict`. Plain data is its own state."""
    if isinstance(part, np.random.Generator):
        return part.bit_generator.state
    if isinstance(part, np.random.RandomState):
        return part.get_state(legacy=False)
    if isinstance(part, random.Random):
        return part.getstate()
    if isinstance(part, list):
        return [get_state(item) for item in part]
    if isinstance(part, np.ndarray | set | dict):
        return copy.deepcopy(part)
    return part.state_dict() if is_stateful(part) else part


def set_state(part: Any, state: Any) -> Any:
    """Load a state from `get_state` into `part`. Return the part or, for plain data, the value that replaces it."""
    if isinstance(part, np.random.Generator):
        part.bit_generator.state = state
    elif isinstance(part, np.random.RandomState):
        part.set_state(state)
    elif isinstance(part, random.Random):
        part.setstate(state)
    elif is_stateful(part):
        part.load_state_dict(state)
    elif isinstance(part, list) and len(part) == len(state):
        return [set_state(item, item_state) for item, item_state in zip(part, state, strict=True)]
    else:
        return get_state(state)
    return part


class Stateful:
    """Provides `state_dict` and `load_state_dict` for the attributes that a subclass lists in `saved`."""

    saved: tuple[str, ...] = ()

    def state_dict(self) -> State:
        return {name: get_state(getattr(self, name)) for name in self.saved}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, set_state(getattr(self, name, None), value))


class Registry:
    """Holds weak references to parts, keyed by the order in which they were added."""

    def __init__(self) -> None:
        self.parts: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._count = 0

    def add(self, part: Any) -> "Registry":
        self.parts[self._count], self._count = part, self._count + 1
        return self


def same_state(first: Any, second: Any) -> bool:
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(same_state(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(same_state, first, second))
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return first.shape == second.shape and first.tobytes() == second.tobytes()
    return type(first) is type(second) and bool(first == second or (first != first and second != second))


def is_peak(name: str) -> bool:
    """Return whether a statistic of this name is logged as its maximum rather than its mean."""
    return name.endswith("_max")
