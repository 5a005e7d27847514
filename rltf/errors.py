"""The errors that rltf explains itself, which the command line shows without a traceback."""

import difflib
import importlib
import importlib.util
from collections.abc import Iterable
from typing import Any


class UsageError(ValueError):
    """Wrong input. The command exits with status 2."""


class RunError(RuntimeError):
    """A run cannot go on: a NaN, a full disk. The command exits with status 1."""


def did_you_mean(name: str, valid: Iterable[str]) -> str:
    """Return a sentence that suggests the nearest valid name, or "" if none is near."""
    by_lower_case = {option.lower(): option for option in valid}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""


def missing_extra(what: str, extra: str) -> UsageError:
    return UsageError(f'{what}: run `pip install ".[{extra}]"` in the rltf checkout')


def require_extra(module: str, extra: str) -> None:
    """Refuse to go on without an optional package, without taking the time to import it."""
    if importlib.util.find_spec(package := module.partition(".")[0]) is None:
        raise missing_extra(f"this needs {package}, which is not installed", extra)


def import_extra(module: str, extra: str) -> Any:
    require_extra(module, extra)
    return importlib.import_module(module)


def flag(name: str) -> str:
    return "--import" if name == "imports" else "--" + name.replace("_", "-")


def label(name: str) -> str:
    """Return a setting's Python name with its flag, for a message that both kinds of user may read."""
    return f"{name} ({flag(name)})"
