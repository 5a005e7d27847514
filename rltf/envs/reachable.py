"""Finds the data that an environment's code and attributes refer to, and so may share with another copy."""

import collections
import contextlib
import dis
import functools
import importlib.machinery
import itertools
import sys
import weakref
import zlib
from collections.abc import Iterable
from gc import get_referents
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

MAX_OBJECTS, MAX_ITEMS, MAX_ENTRIES = 50_000, 1_000, 2**20  # in all; of one container; of one array

# These keep no global simulation state. With ctypes, any compiled library may be loaded.
_LIBRARIES = (sys.stdlib_module_names - {"ctypes", "_ctypes"}) | {"rltf", "numpy", "scipy", "pandas", "sklearn"}
_LIBRARIES |= {"gymnasium", "gym", "stable_baselines3", "ale_py", "mujoco", "Box2D", "pygame", "cv2", "PIL"}
_LIBRARIES |= {"matplotlib", "tqdm", "tensorflow", "keras", "torch", "jax", "numba", "pytest", "_pytest"}
_DESCRIPTIVE = {"metadata", "_metadata", "_saved_kwargs"}
_SCALARS = (type(None), int, float, str, bytes, np.number, np.bool_)
_CONTAINERS = (list, dict, set, collections.deque, bytearray, np.ndarray, SimpleNamespace)
_LINKS = (tuple, CellType, MethodType, property, classmethod, staticmethod, functools.partial)


class ReachableState:
    """Takes a snapshot of the data that can be reached from `roots` without going through the objects in `skip`.

    Attributes:
        simulators: the compiled packages that were reached, whose state cannot be inspected.
        private: true if two copies surely have no mutable state to share.
    """

    def __init__(self, roots: list[Any], skip: Iterable[Any] = ()) -> None:
        self.simulators, self.private = set[str](), True
        self._records: list[tuple[Any, list[Any]]] = []
        own, seen = set(map(id, roots)), {id(value): value for value in skip}
        pending = collections.deque(roots)
        while pending and len(seen) < MAX_OBJECTS:
            if issubclass(type(value := pending.popleft()), _SCALARS + weakref.ProxyTypes) or id(value) in seen:
                continue
            seen[id(value)] = value
            if not _is_library(value) and _is_compiled(value):
                self.simulators.add(_module_of(value).partition(".")[0])
                continue
            pending += (parts := _parts(value))
            if id(value) not in own or isinstance(value, type | FunctionType):
                self._records.append((value, parts))
                self.private = self.private and not _may_be_written(value, parts)
        if pending:
            self.simulators.add("more than can be looked through")
        self.private = self.private and not self.simulators

    def has_changed(self) -> bool:
        """Return whether the data has changed. A list that has only grown is taken for a log, and does not count."""
        for holder, before in self._records:
            now = _parts(holder)[: len(before) if isinstance(holder, list) else None]
            if len(now) != len(before) or not all(map(_is_same, before, now)):
                return True
        return False


def _parts(value: Any) -> list[Any]:
    """List the objects that `value` holds or, for a function, refers to. The list is empty if reading it fails."""
    with contextlib.suppress(Exception):
        return _read_parts(value)
    return []


def _read_parts(value: Any) -> list[Any]:
    if isinstance(value, np.ndarray | bytearray):
        return [zlib.crc32(np.asarray(value).flat[:MAX_ENTRIES].tobytes())]
    if isinstance(value, list | dict | set | collections.deque):
        return list(itertools.islice(value.values() if isinstance(value, dict) else value, MAX_ITEMS))
    if isinstance(value, _LINKS):
        return get_referents(value)[:MAX_ITEMS]
    if _is_library(value) and not isinstance(value, SimpleNamespace):
        wraps = not isinstance(value, type) and hasattr(type(value), "step") and ".envs." not in _module_of(value)
        return [part for part in vars(value).values() if callable(part) or hasattr(type(part), "step")] if wraps else []
    if isinstance(value, FunctionType):
        scopes = {"LOAD_GLOBAL": value.__globals__, "STORE_GLOBAL": value.__globals__, "IMPORT_NAME": sys.modules}
        named = [scopes[use].get(name) for use, name in _uses(value.__code__) if use in scopes]
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The variable has no value yet.
                named += [cell.cell_contents] * (name != "__class__")  # That one is for super().
        return [*named, *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    if not hasattr(value, "__dict__"):
        return get_referents(value)
    attributes = [
        part
        for name, part in list(vars(value).items())
        if name not in _DESCRIPTIVE and (isinstance(part, FunctionType) or not name.startswith("__"))
    ]
    return [*attributes, *(value.__bases__ if isinstance(value, type) else [type(value)])]


def _may_be_written(value: Any, parts: list[Any]) -> bool:
    """Return whether `value` is mutable data, or a function that can assign to an outer variable, class or module."""
    if isinstance(value, FunctionType) and not _is_library(value):
        return any(isinstance(part, type) and not _is_library(part) for part in parts) or any(
            use == "STORE_GLOBAL"
            or (use == "STORE_DEREF" and name in value.__code__.co_freevars)
            or name in ("type", "__class__", "globals")
            for use, name in _uses(value.__code__)
        )
    return isinstance(value, (*_CONTAINERS, classmethod)) or not (_is_library(value) or isinstance(value, type))


@functools.lru_cache(maxsize=4096)
def _uses(code: CodeType) -> list[tuple[str, str]]:
    """List the opcode and name of each instruction that uses an outer variable, an import or an attribute."""
    kinds = ("LOAD_GLOBAL", "STORE_GLOBAL", "STORE_DEREF", "IMPORT_NAME", "LOAD_ATTR")
    inner = [use for constant in code.co_consts if isinstance(constant, CodeType) for use in _uses(constant)]
    return [(step.opname, step.argval) for step in dis.get_instructions(code) if step.opname in kinds] + inner


def _module_of(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    named = value if isinstance(value, type | FunctionType | BuiltinFunctionType) else type(value)
    return str(getattr(named, "__module__", None))


def _is_library(value: Any) -> bool:
    return (package := _module_of(value).partition(".")[0]) in _LIBRARIES or package == "None"


def _is_compiled(value: Any) -> bool:
    file = getattr(sys.modules.get(module := _module_of(value)), "__file__", None) or ""
    return "ctypes" in module or file.endswith(tuple(importlib.machinery.EXTENSION_SUFFIXES))


def _is_same(before: Any, now: Any) -> bool:
    imported = before is None and type(now) is ModuleType
    return before is now or imported or (type(before) is type(now) and isinstance(now, _SCALARS) and before == now)
