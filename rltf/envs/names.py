"""Resolves the names that users type (ids, module:function, module:Class=JSON) to environments and wrappers."""

import contextlib
import dataclasses
import functools
import importlib
import importlib.util
import re
import sys
import warnings
from collections.abc import Callable
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.envs.registration import get_env_id, load_env_creator, parse_env_id

from rltf.envs.atari import register_games
from rltf.envs.legacy import as_gymnasium
from rltf.errors import UsageError, did_you_mean, missing_extra
from rltf.settings import parse_json_object

# The extra that brings each optional package, which Gymnasium's error names if it is missing.
_EXTRAS = {"box2d": "box2d", "pygame": "render"}


def module_of(name: str) -> str | None:
    """Return the module part of module:name, or None if there is none."""
    return name.partition(":")[0] if ":" in name else None


def check_module_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w-]*(\.[\w-]+)*", name) or name.endswith(".py"):
        raise UsageError(f"{name!r} is not a module's name; write envs.robot for the file envs/robot.py")
    return name


def _add_working_directory(package: str) -> None:
    """Put the working directory on `sys.path` if it holds this package, which may then import its neighbours.

    It comes last, so that no file in it can stand in for an installed package. The exception is the user's own copy
    of an installed package, unless the directory is a run's, which may be somebody else's.
    """
    here = str(Path.cwd())
    if here in sys.path or package in sys.modules or not (local := PathFinder.find_spec(package, [here])):
        return
    installed = importlib.util.find_spec(package)
    if installed is None or installed.origin is None:
        sys.path.append(here)
    elif local.origin not in (None, installed.origin) and not (
        Path("config.toml").exists() and Path("checkpoints").exists()
    ):
        sys.path.insert(0, here)


def import_module(name: str) -> ModuleType:
    """Import a user's module, which may lie in the working directory."""
    _add_working_directory(check_module_name(name).partition(".")[0])
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The module is there, and its own import failed.
        nearby = did_you_mean(name, [file.stem for file in Path.cwd().glob("*.py")])
        raise UsageError(f"there is no module {name!r}, installed or in {Path.cwd()}.{nearby}") from None


def import_object(name: str) -> Any:
    module_name, _, attribute = name.partition(":")
    if not attribute:
        raise UsageError(f"{name!r} should be written module:Name")
    module = import_module(module_name)
    if not callable(getattr(module, attribute, None)):
        raise UsageError(f"{module_name} has no class or function {attribute!r}.{did_you_mean(attribute, dir(module))}")
    return getattr(module, attribute)


def find_wrapper(name: str) -> Callable[..., Any]:
    target, _, keywords = name.partition("=")
    try:
        bound = dict(parse_json_object(keywords or "{}"))
    except (TypeError, ValueError) as error:
        raise UsageError(f"the arguments of the wrapper {target} {error}") from None
    return functools.partial(import_object(target), **bound)


def resolve_env(name: str) -> str:
    """Validate an environment's name, and replace a retired id with the nearest maintained version."""
    module_name, env_id = module_of(name), name.rpartition(":")[2]
    if module_name is None:
        return _maintained(env_id)
    module = import_module(module_name)
    if env_id in gymnasium.registry or callable(getattr(module, env_id, None)):
        return name
    nearest = did_you_mean(env_id, [*dir(module), *gymnasium.registry])
    raise UsageError(f"{module_name} neither defines nor registers {env_id!r}.{nearest}")


def _maintained(env_id: str) -> str:
    if env_id not in gymnasium.registry and not register_games() and re.match("ALE/|.*NoFrameskip", env_id):
        raise missing_extra(f"{env_id} needs ale-py, which is not installed", "atari")
    try:
        namespace, task, version = parse_env_id(env_id)
    except gymnasium.error.Error:
        namespace, task, version = None, env_id, None
    # Gymnasium keeps the MuJoCo v2 and v3 ids registered, with an entry point that only raises; Pusher-v4 raises too.
    versions = sorted(
        spec.version or 0
        for spec in gymnasium.registry.values()
        if (spec.namespace, spec.name) == (namespace, task)
        and getattr(spec.entry_point, "__name__", "") != "_raise_mujoco_py_error"
        and spec.id != "Pusher-v4"
    )
    if versions and version is None:
        return env_id if env_id in gymnasium.registry else get_env_id(namespace, task, versions[-1])
    for candidate in versions:
        if candidate >= (version or 0):
            return get_env_id(namespace, task, candidate)
    raise UsageError(
        f"there is no environment {env_id!r}.{did_you_mean(env_id, gymnasium.registry)} "
        "For one that a module registers, write module:ID or pass --import MODULE."
    )


def registered_id(name: str) -> str:
    """Shorten module:ID to ID if that id is registered, and return any other name unchanged."""
    env_id = name.rpartition(":")[2]
    return env_id if env_id in gymnasium.registry else name


def find_env(name: str) -> str | Callable[..., Any]:
    """Return the registered id, or the function, that a name refers to."""
    name = registered_id(resolve_env(name))
    return name if name in gymnasium.registry else import_object(name)


def added_specs() -> list[bytes]:
    """Pickle Gymnasium's registry for a worker process, which has not run the user's script or its imports."""
    pickled = []
    for spec in gymnasium.registry.values():
        with contextlib.suppress(Exception):  # It is then unknown there, which matters only if it is asked for.
            in_script = isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:")
            creator: Any = load_env_creator(str(spec.entry_point)) if in_script else spec.entry_point
            pickled.append(cloudpickle.dumps(dataclasses.replace(spec, entry_point=creator)))
    return pickled


def register_specs(pickled: list[bytes], imports: tuple[str, ...]) -> None:
    """In a worker, import the user's modules and then register the specs from `added_specs`."""
    for module in imports:
        import_module(module)
    for data in pickled:
        with contextlib.suppress(Exception):
            spec = cloudpickle.loads(data)
            gymnasium.registry[spec.id] = spec


def make_registered(env_id: str, keywords: dict[str, Any]) -> Any:
    """Call `gymnasium.make`. It refuses environments written for old gym, so a user's entry point is adapted first."""
    spec = gymnasium.spec(env_id)
    target: Any = env_id
    creator: Any = spec.entry_point
    try:
        if creator and not getattr(creator, "__module__", str(creator)).startswith(("gymnasium.", "ale_py.")):
            creator = load_env_creator(creator) if isinstance(creator, str) else creator
            if not (isinstance(creator, type) and issubclass(creator, gymnasium.Env)):
                target = dataclasses.replace(spec, entry_point=functools.partial(_create, creator))
        if target is env_id and "mujoco" in str(spec.entry_point):
            _route_mujoco_warnings()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return gymnasium.make(target, **{"disable_env_checker": True, **keywords})
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise explain_missing(error, env_id) from None


def _create(creator: Callable[..., Any], /, **keywords: Any) -> gymnasium.Env:
    env = creator(**keywords)
    return env if isinstance(env, gymnasium.Env) else as_gymnasium(env)


def explain_missing(error: Exception, what: str) -> UsageError:
    """Turn Gymnasium's error about a missing package into one that names the extra to install."""
    for package, extra in _EXTRAS.items():
        if package in str(error).lower():
            return missing_extra(f"{what} needs {package}, which is not installed", extra)
    return UsageError(f"{what} cannot be made: {error}")


def _route_mujoco_warnings() -> None:
    """Send MuJoCo's warnings, except deprecations, to stderr instead of a file in the working directory."""
    import mujoco

    def warn(message: str) -> None:
        if "deprecated" not in message:
            print(f"MuJoCo: {message}", file=sys.stderr)

    if mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(warn)
