"""Adapts the vector environments of Stable-Baselines3 and SuperSuit to Gymnasium's API, without importing either.

Both reset an environment in the step that ends its episode, and keep its last observation in the info.
"""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

from rltf.envs.layers import layers_of
from rltf.errors import UsageError
from rltf.spaces.structure import build_space, describe_space


def adapt_vector(env: Any) -> Any:
    """Convert a vector environment of either library to a Gymnasium one, and return anything else unchanged."""
    if _is_supersuit(env):
        # Its wrappers for Stable-Baselines merge truncation into termination, so they are left out.
        return SuperSuitVector(vars(env).get("venv", env))
    if isinstance(env, VectorEnv | gymnasium.Env) or not hasattr(env, "num_envs"):
        return env
    if hasattr(env, "single_observation_space"):
        raise UsageError(f"the vector environment {type(env).__name__} must inherit from gymnasium.vector.VectorEnv")
    if type(env).__name__ == "DummyVecEnv" and all(isinstance(member, gymnasium.Env) for member in env.envs):
        return SyncVectorEnv([lambda member=member: member for member in env.envs])
    return BaselinesVector(env) if hasattr(env, "step_wait") else env


class SameStepVector(VectorEnv):
    """Wraps a vector environment that declares the spaces of a single environment and returns a list of infos."""

    def __init__(self, env: Any) -> None:
        self.env, self.num_envs = env, env.num_envs
        self.metadata = {**getattr(env, "metadata", {}), "autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = build_space(describe_space(env.observation_space))
        self.single_action_space = build_space(describe_space(env.action_space))
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def close_extras(self, **keywords: Any) -> None:
        self.env.close()


class SuperSuitVector(SameStepVector):
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        batch, infos = self.env.reset(seed=seed)
        if isinstance(infos[0], list):  # ProcConcatVec gives each process's (index, info) pairs.
            parts = zip(self.env.idx_starts, infos, strict=False)
            found = {start + index: info for start, pairs in parts for index, info in pairs}
            infos = [found.get(index, {}) for index in range(self.num_envs)]
        return batch, infos

    def step(self, actions: Any) -> Any:
        return self.env.step(actions)


class BaselinesVector(SameStepVector):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        layers = layers_of(env)
        # A VecEnvWrapper has `reset_infos` too, and never fills them.
        self._info_holders = [layer for layer in layers if "reset_infos" in vars(layer)][-1:]
        self._supersuit = layers[-1] if _is_supersuit(layers[-1]) else None
        if self._supersuit is not None:
            self._supersuit.step_wait = functools.partial(_mark_truncation, self._supersuit.step_wait)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if self._supersuit is not None:
            self._supersuit.reset(seed=seed)  # It has no `seed` method.
        elif callable(getattr(self.env, "seed", None)):
            self.env.seed(seed)
        return self.env.reset(), self._reset_infos()

    def step(self, actions: Any) -> Any:
        batch, rewards, dones, infos = self.env.step(actions)
        dones = np.asarray(dones, bool)
        truncated = dones & [bool(info.get("TimeLimit.truncated")) for info in infos]
        infos = list(infos)
        for index in np.flatnonzero(dones):
            last = infos[index] if truncated[index] else {"terminal_observation": None} | infos[index]
            infos[index] = last | self._reset_infos()[index] | {"final_info": infos[index]}
        return batch, rewards, dones & ~truncated, truncated, infos

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        if not (args or kwargs) and not callable((values := self.env.get_attr(name))[0]):
            return tuple(values)
        return tuple(self.env.env_method(name, *args, **kwargs))

    def set_attr(self, name: str, values: list[Any]) -> None:
        self.env.set_attr(name, values[0])

    def _reset_infos(self) -> list[dict[str, Any]]:
        infos = self._info_holders[0].reset_infos if self._info_holders else []
        usable = len(infos) == self.num_envs and isinstance(infos[0], dict)
        return list(infos) if usable else [{}] * self.num_envs


def _mark_truncation(step_wait: Callable[[], Any]) -> Any:
    """Put SuperSuit's truncations into the infos, since its wrapper for Stable-Baselines3 drops them."""
    *results, terminated, truncated, infos = step_wait()
    marks = np.logical_and(truncated, np.logical_not(terminated))
    infos = [info | {"TimeLimit.truncated": mark} for info, mark in zip(infos, marks, strict=True)]
    return *results, terminated, truncated, infos


def _is_supersuit(env: Any) -> bool:
    return any(base.__module__.startswith("supersuit.vector.") for base in type(env).__mro__)
