"""Tells from an environment's code and attributes that it keeps all its state to itself.

Any doubt counts against it, which costs no more than the test in `rltf.envs.sharing`.
"""

import dis
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import gymnasium
import numpy as np

from rltf.envs.layers import layers_of

_LIBRARIES = {"builtins", "abc", "collections", "copy", "functools", "itertools", "math", "random", "time", "typing"}
_LIBRARIES |= {"numpy", "gymnasium", "ale_py", "rltf"}
_HARMLESS = (type(None), int, float, str, bytes, range, np.generic, np.random.Generator, gymnasium.Space)
_DESCRIPTIVE = {"metadata", "_metadata", "spec", "_cached_spec", "_saved_kwargs", "_abc_impl"}
_WAYS_OUT = {"type", "__class__", "globals", "__import__", "eval", "exec"}  # to a class's or a module's state


def is_self_contained(env: Any) -> bool:
    """Whether it reaches nothing that another copy could change: no global, class attribute, closure or simulator."""
    layers = layers_of(env)
    seen = set(map(id, layers))
    for layer in (layer for layer in layers if not _is_library(type(layer))):
        holders = [layer, *(base for base in type(layer).__mro__ if not _is_library(base))]
        for name, value in (item for holder in holders for item in vars(holder).items()):
            is_data = name not in _DESCRIPTIVE and (inspect.isfunction(value) or not name.startswith("__"))
            if is_data and not _is_harmless(value, seen):
                return False
    return True


def _is_library(value: Any) -> bool:
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return str(module).partition(".")[0] in _LIBRARIES


def _is_harmless(value: Any, seen: set[int]) -> bool:
    if isinstance(value, _HARMLESS) or id(value) in seen:
        return True
    if isinstance(value, tuple | frozenset):
        return all(_is_harmless(part, seen) for part in value)
    if isinstance(value, property):
        return _is_harmless((value.fget, value.fset), seen)
    if isinstance(value, FunctionType) and not _is_library(value):
        seen.add(id(value))
        return _stays_inside(value, seen)
    return isinstance(value, ModuleType | type | FunctionType | type(len)) and _is_library(value)


def _stays_inside(function: FunctionType, seen: set[int]) -> bool:
    outer = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    outer.pop("__class__", None)  # for super()
    try:
        reached = [cell.cell_contents for cell in outer.values()]
    except ValueError:  # A variable of the enclosing function has no value yet.
        return False
    reached += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for code in _nested(function.__code__):
        if _WAYS_OUT.intersection(code.co_names):
            return False
        for step in dis.get_instructions(code):
            if step.opname in ("STORE_GLOBAL", "IMPORT_NAME") or (
                step.opname == "STORE_DEREF" and step.argval in outer
            ):
                return False
            if step.opname == "LOAD_GLOBAL":
                reached.append(function.__globals__.get(step.argval))
    return _is_harmless(tuple(reached), seen)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
