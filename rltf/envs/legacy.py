"""Adapts environments that were written for old gym, or only partly migrated, without importing gym."""

import dis
import inspect
from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium import spaces

from rltf.envs.episodes import require_order
from rltf.errors import UsageError
from rltf.spaces.structure import build_space, describe_space


def as_gymnasium(env: Any) -> gymnasium.Env:
    for name in ("reset", "step", "observation_space", "action_space"):
        if not hasattr(env, name):
            raise UsageError(f"{env!r} is not an environment: it has no {name}")
    new_spaces = isinstance(env.observation_space, spaces.Space) and isinstance(env.action_space, spaces.Space)
    return env if isinstance(env, gymnasium.Env) and new_spaces and _takes(env, "options") else LegacyEnv(env)


class LegacyEnv(gymnasium.Env):
    """Wraps an environment whose `reset` may lack the seed or the info, and whose `step` may give four results."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.observation_space = build_space(describe_space(env.observation_space))
        self.action_space = build_space(describe_space(env.action_space))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        result = _reset(self.env, {} if seed is None else {"seed": seed})
        return result if _has_info(result, self.observation_space) else (result, {})

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        return _five_results(self.env.step(action))

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def __getattr__(self, name: str) -> Any:
        """Forward other attributes, so that a callback can use the old environment's own methods."""
        if name == "env" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.env, name)


class ApiAdapter:
    """Replaces `holder.env`, and converts the results of its `reset` and `step` to Gymnasium's API.

    Only a call shows which API a method follows, so the adapter removes itself once both have followed Gymnasium's. A
    user's wrapper may convert the old API itself, so a method is adapted only if the wrapper unpacks the new results.
    """

    def __init__(self, holder: Any, methods: set[str]) -> None:
        vars(self).update(adapted=holder.env, _holder=holder, _methods=methods, _unverified=set(methods))

    @classmethod
    def insert(cls, holder: Any) -> None:
        if not isinstance(holder.env, cls | LegacyEnv) and not type(holder.env).__module__.startswith("gymnasium."):
            methods = {name for name, count in (("reset", 2), ("step", 5)) if _expects(holder, name, count)}
            holder.env = cls(holder, methods) if methods else holder.env

    def reset(self, *args: Any, **kwargs: Any) -> Any:  # Gymnasium's checker warns unless they have this name.
        result = self.adapted.reset(*args, **kwargs) if args else _reset(self.adapted, kwargs)
        if not _has_info(result, self.adapted.observation_space):
            return (result, {}) if "reset" in self._methods else result
        if _takes(self.adapted, "seed") and _takes(self.adapted, "options"):
            self._mark_verified("reset")
        return result

    def step(self, *args: Any, **kwargs: Any) -> Any:
        result = self.adapted.step(*args, **kwargs)
        if (converted := _five_results(result) if "step" in self._methods else result) is result:
            self._mark_verified("step")
        return converted

    def _mark_verified(self, method: str) -> None:
        self._unverified.discard(method)
        if not self._unverified:
            self._holder.env = self.adapted

    def __getattr__(self, name: str) -> Any:
        if name == "adapted" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.adapted, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.adapted, name, value)

    def __repr__(self) -> str:
        return str(self.adapted)


def _expects(holder: Any, method: str, count: int) -> bool:
    """Return whether `holder`'s method expects `count` results: it is Gymnasium's or rltf's, or unpacks that many."""
    found = (vars(base).get(method) for base in type(holder).__mro__ if base is not gymnasium.Env)
    functions = list(filter(inspect.isfunction, found))
    steps = (step for function in functions for step in dis.get_instructions(inspect.unwrap(function)))
    return str(functions[0].__module__).startswith(("gymnasium.", "rltf.")) or any(
        (step.opname, step.arg) == ("UNPACK_SEQUENCE", count) for step in steps
    )


def _takes(env: Any, keyword: str) -> bool:
    """Return whether `reset` takes this keyword. Old gym's wrappers pass **kwargs to a `reset` that may not."""
    parameters = inspect.signature(env.reset).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return keyword in parameters or (takes_any and isinstance(env, gymnasium.Env))


def _reset(env: Any, keywords: dict[str, Any]) -> Any:
    """Call `reset` with the keywords that it takes. A seed that it does not take goes to the `seed` method, if any."""
    taken = {name: value for name, value in keywords.items() if _takes(env, name)}
    if keywords.get("seed") is not None and "seed" not in taken and callable(getattr(env, "seed", None)):
        env.seed(keywords["seed"])
    return env.reset(**taken)


def _has_info(result: Any, space: spaces.Space) -> bool:
    """Return whether `reset` gave an observation and an info, rather than an observation with two parts."""
    if not isinstance(result, tuple | list) or len(result) != 2:
        return False
    if not isinstance(info := result[1], Mapping):
        return info is None or (isinstance(info, list | tuple | str) and not info)
    last = space[1] if isinstance(space, spaces.Tuple) and len(space) == 2 else None
    return not (isinstance(last, spaces.Dict) and set(last.keys()) == set(info))


def _five_results(result: Any) -> Any:
    if not isinstance(result, tuple | list) or len(result) not in (4, 5):
        found = f"{len(result)} values" if isinstance(result, tuple | list) else f"a {type(result).__name__}"
        raise UsageError(f"step must return (observation, reward, terminated, truncated, info), but gave {found}")
    if len(result) == 5:
        return result
    observation, reward, done, info = result
    require_order(reward, done, False)
    if not isinstance(info := info or {}, Mapping):
        raise UsageError(f"step gave four values, of which the last must be the info, but it is {info!r}")
    truncated = bool(done and info.get("TimeLimit.truncated", False))
    return observation, reward, bool(done) and not truncated, truncated, info
