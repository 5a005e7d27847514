"""Environments written for old gym, adapted without importing it."""

import inspect
from typing import Any

import gymnasium

from rltf.envs.spaces import build_space, describe_space
from rltf.errors import UsageError


def as_gymnasium(env: Any) -> gymnasium.Env:
    for name in ("reset", "step", "observation_space", "action_space"):
        if not hasattr(env, name):
            raise UsageError(f"{env!r} is not an environment: it has no {name}")
    parameters = inspect.signature(env.reset).parameters.values()
    keywords = any(parameter.name == "options" or parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    return env if isinstance(env, gymnasium.Env) and keywords else LegacyEnv(env)


class LegacyEnv(gymnasium.Env):
    """Takes `reset` with or without a seed and an info, and `step` with four results or five."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.observation_space = build_space(describe_space(env.observation_space))
        self.action_space = build_space(describe_space(env.action_space))
        self._reset_takes_seed = "seed" in inspect.signature(env.reset).parameters

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is None:
            result = self.env.reset()
        elif self._reset_takes_seed or not hasattr(self.env, "seed"):
            result = self.env.reset(seed=seed) if self._reset_takes_seed else self.env.reset()
        else:
            self.env.seed(seed)
            result = self.env.reset()
        has_info = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)
        return result if has_info and result not in self.observation_space else (result, {})

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        if len(result) == 5:
            return result
        observation, reward, done, info = result
        truncated = bool(done and info.get("TimeLimit.truncated", False))
        return observation, reward, bool(done) and not truncated, truncated, info

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def __getattr__(self, name: str) -> Any:
        """Lets a callback reach the old environment's own methods."""
        if name == "env" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.env, name)
