"""How one environment is made and wrapped, in this process or in a worker."""

import contextlib
import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import SyncVectorEnv

from rltf.envs.atari import Emulator, is_atari, is_emulated, make_atari
from rltf.envs.foreign_vectors import adapt_vector
from rltf.envs.global_streams import GlobalStreams
from rltf.envs.layers import layers_of
from rltf.envs.legacy import ApiAdapter, as_gymnasium
from rltf.envs.names import explain_missing, make_registered
from rltf.envs.settings import EnvSettings
from rltf.envs.time_limits import limit_time
from rltf.errors import UsageError
from rltf.streams import RandomStreams, seeded_random


def is_instance(env: Any) -> bool:
    """Whether this is an environment itself, and not a way to make one."""
    return hasattr(env, "step") and not isinstance(env, type)


@dataclass(frozen=True)
class Recipe:
    maker: Any  # a registered id, a function, or an environment
    keywords: dict[str, Any]
    render_mode: str  # of the first environment alone, or empty
    wrappers: list[Callable[..., Any]]
    settings: EnvSettings
    streams: RandomStreams

    def build(self, index: int) -> Any:
        """What the maker gives, which may be a vector environment or one for old gym."""
        if is_instance(self.maker):
            return adapt_vector(self.maker)
        keywords = self.keywords | ({"render_mode": self.render_mode} if self.render_mode and not index else {})
        streams = GlobalStreams()
        streams.seed(seed := self.streams.seed("construction", index))
        with seeded_random(seed):
            return adapt_vector(streams.call(self._make, keywords=keywords))

    def member(self, index: int) -> gymnasium.Env:
        """One wrapped environment, also if the maker gives a SyncVectorEnv."""
        made = self.build(index)
        return self.wrap(made.envs[index % made.num_envs] if type(made) is SyncVectorEnv else made)

    def code(self) -> tuple[Any, ...]:
        """The maker, or an id's entry point, and what it is given."""
        maker: Any = self.maker
        with contextlib.suppress(Exception):  # `build` explains why it cannot be loaded.
            maker = gymnasium.spec(maker).entry_point if isinstance(maker, str) else maker
            maker = load_env_creator(maker) if isinstance(maker, str) else maker
        return maker, *self.keywords.values()

    def wrap(self, made: Any) -> gymnasium.Env:
        """A single environment from `build`, with its time limit and its wrappers."""
        env = as_gymnasium(made)
        if is_emulated(env) and not any(isinstance(layer, Emulator) for layer in layers_of(env)):
            env = Emulator(env)
        if self.settings.max_episode_steps:
            already_set = isinstance(self.maker, str) and not self._preprocesses  # by gymnasium.make
            env = limit_time(env, self.settings.max_episode_steps, keep_outermost=already_set)
        for wrapper in self.wrappers:
            env = _call(wrapper, env, name="a wrapper")
            if not isinstance(env, gymnasium.Env):
                raise UsageError(f"a wrapper returned {env!r}, which is not a Gymnasium environment")
        for layer in layers_of(env):
            if isinstance(layer, gymnasium.Wrapper):
                ApiAdapter.insert(layer)
        return env

    def _make(self, keywords: dict[str, Any]) -> Any:
        maker = self.maker
        if self._preprocesses:
            return _call(make_atari, maker, name=maker, keywords=keywords)
        if isinstance(maker, str):
            limit = {"max_episode_steps": self.settings.max_episode_steps or None}
            return _call(_make_id, maker, limit | keywords, name=maker)
        if not callable(maker):
            raise UsageError(f"{maker!r} is not an id, an environment or a function that makes one")
        return _call(maker, name=getattr(maker, "__name__", "the environment"), keywords=keywords)

    @property
    def _preprocesses(self) -> bool:
        return isinstance(self.maker, str) and self.settings.atari_preprocessing and is_atari(self.maker)


def _make_id(env_id: str, keywords: dict[str, Any]) -> Any:
    """`gymnasium.make` refuses an environment written for old gym, so a user's entry point is made to adapt it."""
    spec = gymnasium.spec(env_id)
    creator: Any = spec.entry_point
    if creator is None or getattr(creator, "__module__", str(creator)).startswith(("gymnasium.", "ale_py.")):
        return make_registered(env_id, keywords)
    try:
        creator = load_env_creator(creator) if isinstance(creator, str) else creator
        if isinstance(creator, type) and issubclass(creator, gymnasium.Env):
            return make_registered(env_id, keywords)
        adapting: Any = functools.partial(_create, creator)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return gymnasium.make(replace(spec, entry_point=adapting), **{"disable_env_checker": True, **keywords})
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise explain_missing(error, env_id) from None


def _create(creator: Callable[..., Any], /, **keywords: Any) -> gymnasium.Env:
    env = creator(**keywords)
    return env if isinstance(env, gymnasium.Env) else as_gymnasium(env)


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
