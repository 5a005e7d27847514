"""Makes the training and the evaluation environments from whatever the user gave."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv
from gymnasium.wrappers import TimeLimit

from rltf.envs.atari import is_atari, make_atari
from rltf.envs.base import Envs, layers_of
from rltf.envs.legacy import as_gymnasium
from rltf.envs.names import added_specs, find_env, find_wrapper, import_module, make_registered, register_specs
from rltf.envs.replayable import global_stream
from rltf.envs.serial import SerialEnvs
from rltf.envs.settings import EnvSettings
from rltf.envs.vector import VectorEnvs
from rltf.envs.workers import WorkerEnvs
from rltf.errors import UsageError
from rltf.settings import label
from rltf.streams import Streams, seeded_random


def is_instance(env: Any) -> bool:
    """Whether this is an environment itself, and not a way to make one."""
    return hasattr(env, "step") and not isinstance(env, type)


class EnvSource:
    """`objects` stand in for the settings of the same name where the user gave Python objects instead of text."""

    def __init__(self, settings: EnvSettings, objects: Mapping[str, Any]) -> None:
        self._given = {name: objects.get(name, getattr(settings, name)) for name in EnvSettings.model_fields}
        self._settings, self._objects = settings, objects

    @property
    def has_eval_env(self) -> bool:
        return bool(self._given["eval_env"] != "")

    def training(self, streams: Streams) -> Envs:
        env, keywords = self._given["env"], self._given["env_kwargs"]
        if env == "":
            raise UsageError(f"name an environment with {label('env')}, such as Pendulum-v1")
        settings, render = self._settings, "human" if self._settings.render in ("train", "both") else ""
        envs = (
            self._in_workers(streams, render)
            if settings.env_workers
            else self._make(env, keywords, settings.n_envs, streams, render)
        )
        if settings.env_groups > (most := 1 if isinstance(envs, VectorEnvs) else envs.count):
            envs.close()
            why = (
                "this vector environment steps as a whole"
                if isinstance(envs, VectorEnvs)
                else f"{label('n_envs')} is {most}"
            )
            raise UsageError(f"{label('env_groups')} cannot be {settings.env_groups}: {why}")
        return envs

    def evaluation(self, streams: Streams) -> Envs:
        env, keywords = self._given["eval_env"], self._given["eval_env_kwargs"]
        if not self.has_eval_env:
            env, keywords = self._given["env"], self._given["env_kwargs"] | keywords
        render = {"eval": "human", "both": "human", "film": "rgb_array"}.get(self._settings.render, "")
        return self._make(env, keywords, 1, streams, render)

    def _make(self, env: Any, keywords: dict[str, Any], count: int, streams: Streams, render: str) -> Envs:
        wrappers, maker = self._wrappers(), find_env(env) if isinstance(env, str) else env
        if is_instance(maker) and (keywords or render):
            raise UsageError("env_kwargs and render cannot apply to an environment that is already made")
        shown = keywords | {"render_mode": render} if render else keywords
        members = [self._build(maker, shown, streams, 0)]
        if isinstance(members[0], VectorEnv):
            vector = members[0]
            if count not in (1, vector.num_envs):
                raise UsageError(f"{label('n_envs')} is {count}, but the vector environment has {vector.num_envs}")
            if type(vector) is not SyncVectorEnv:
                if wrappers or self._settings.max_episode_steps:
                    raise UsageError("wrappers and max_episode_steps cannot reach inside this vector environment")
                return VectorEnvs(vector, streams, self._settings, owned=not is_instance(maker))
            members = list(vector.envs)  # Stepped one by one they are faster, and can be resumed exactly.
        elif count > 1:
            members += [self._build(maker, keywords, streams, index) for index in range(1, count)]
            if len(set(map(id, members))) < count:
                raise UsageError(
                    f"{label('n_envs')} is {count}, which needs an id or a function that makes new environments"
                )
        members = [self._wrap(member, maker, wrappers) for member in members]
        return SerialEnvs(members, streams, self._settings, owned=not is_instance(maker))

    def _in_workers(self, streams: Streams, render: str) -> Envs:
        settings, env = self._settings, self._given["env"]
        if is_instance(env):
            raise UsageError(f"{label('env_workers')} needs an id or a function that makes new environments")
        if settings.env_workers > settings.n_envs:
            raise UsageError(
                f"{label('env_workers')} is {settings.env_workers}, but {label('n_envs')} is only {settings.n_envs}"
            )
        maker, wrappers = find_env(env) if isinstance(env, str) else env, self._wrappers()
        make = functools.partial(
            EnvSource(settings, {})._share,
            maker,
            added_specs(),
            self._given["env_kwargs"],
            wrappers,
            streams,
            render,
        )
        return WorkerEnvs(make, streams, settings)

    def _share(
        self,
        maker: Any,
        specs: list[bytes],
        keywords: dict[str, Any],
        wrappers: list[Any],
        streams: Streams,
        render: str,
        share: range,
    ) -> list[gymnasium.Env]:
        """In a worker: the environments with these indices."""
        for module in self._settings.imports:
            import_module(module)
        register_specs(specs)
        shown = keywords | {"render_mode": render} if render else keywords
        members = [self._build(maker, keywords if index else shown, streams, index) for index in share]
        if isinstance(members[0], VectorEnv) or len(set(map(id, members))) < len(share):
            raise UsageError(f"{label('env_workers')} needs an id or a function that makes new single environments")
        return [self._wrap(member, maker, wrappers) for member in members]

    def _wrappers(self) -> list[Callable[..., Any]]:
        given = [find_wrapper(wrapper) if isinstance(wrapper, str) else wrapper for wrapper in self._given["wrapper"]]
        return given + self._settings.own_wrappers(self._objects)

    def _build(self, maker: Any, keywords: dict[str, Any], streams: Streams, index: int) -> Any:
        if is_instance(maker):
            return maker
        seed = streams.seed("construction", index)
        with global_stream(np.random.MT19937(seed)), seeded_random(seed):
            if self._preprocesses(maker):
                return _call(make_atari, maker, name=maker, keywords=keywords)
            if isinstance(maker, str):
                limit = {"max_episode_steps": self._settings.max_episode_steps or None}
                return _call(make_registered, maker, limit | keywords, name=maker)
            if not callable(maker):
                raise UsageError(f"{maker!r} is not an id, an environment or a function that makes one")
            return _call(maker, name=getattr(maker, "__name__", "the environment"), keywords=keywords)

    def _preprocesses(self, maker: Any) -> bool:
        return isinstance(maker, str) and self._settings.atari_preprocessing and is_atari(maker)

    def _wrap(self, made: Any, maker: Any, wrappers: list[Callable[..., Any]]) -> gymnasium.Env:
        env = as_gymnasium(made)
        limited = isinstance(maker, str) and not self._preprocesses(maker)  # Then gymnasium.make has set the limit.
        if self._settings.max_episode_steps and not limited:
            own_limits = [layer for layer in layers_of(env) if isinstance(layer, TimeLimit)]
            if own_limits:  # A limit outside could not lengthen it.
                own_limits[0]._max_episode_steps = self._settings.max_episode_steps
            else:
                env = TimeLimit(env, self._settings.max_episode_steps)
        for wrapper in wrappers:
            env = _call(wrapper, env, name="a wrapper")
            if not isinstance(env, gymnasium.Env):
                raise UsageError(f"a wrapper returned {env!r}, which is not a Gymnasium environment")
        return env


def _call(function: Callable[..., Any], *arguments: Any, name: str, keywords: dict[str, Any] | None = None) -> Any:
    """Call a user's constructor. Arguments that it does not take are wrong input; any other error is its own."""
    try:
        return function(*arguments, **keywords or {})
    except TypeError as error:
        if not any(
            words in str(error)
            for words in ("unexpected keyword argument", "positional argument", "required keyword-only")
        ):
            raise
        raise UsageError(f"wrong arguments for {name}: {str(error).partition(' was raised from')[0]}") from None
