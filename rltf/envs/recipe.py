"""Makes and wraps one environment, in this process or in a worker."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import SyncVectorEnv

from rltf.envs.atari import Emulator, is_atari, is_emulated, make_atari
from rltf.envs.foreign_vectors import adapt_vector
from rltf.envs.global_streams import GlobalStreams
from rltf.envs.layers import layers_of, limit_time
from rltf.envs.legacy import ApiAdapter, as_gymnasium
from rltf.envs.names import make_registered
from rltf.envs.settings import EnvSettings
from rltf.errors import UsageError
from rltf.streams import RandomStreams, seeded_random


def is_instance(env: Any) -> bool:
    """Return whether `env` is an environment object, rather than an id, a class or a function."""
    return hasattr(env, "step") and not isinstance(env, type)


@dataclass(frozen=True)
class Recipe:
    """Holds everything that is needed to make copies of an environment."""

    maker: Any  # a registered id, a function, or an environment
    keywords: dict[str, Any]
    render_mode: str  # of the first environment alone, or empty
    wrappers: list[Callable[..., Any]]
    settings: EnvSettings
    streams: RandomStreams

    def build(self, index: int) -> Any:
        """Make copy number `index`, without wrappers. It may be a vector environment or one for old gym."""
        if is_instance(self.maker):
            return adapt_vector(self.maker)
        keywords = self.keywords | ({"render_mode": self.render_mode} if self.render_mode and not index else {})
        streams = GlobalStreams()
        streams.seed(seed := self.streams.seed("construction", index))
        with seeded_random(seed):
            return adapt_vector(streams.call(self._make, keywords=keywords))

    def member(self, index: int) -> gymnasium.Env:
        """Make one wrapped single environment, taking it out of a SyncVectorEnv if the maker returns one."""
        made = self.build(index)
        return self.wrap(made.envs[index % made.num_envs] if type(made) is SyncVectorEnv else made)

    def code(self) -> tuple[Any, ...]:
        """Return the function or entry point that makes the environment, followed by its arguments."""
        maker: Any = self.maker
        with contextlib.suppress(Exception):  # `build` explains why it cannot be loaded.
            maker = gymnasium.spec(maker).entry_point if isinstance(maker, str) else maker
            maker = load_env_creator(maker) if isinstance(maker, str) else maker
        return maker, *self.keywords.values()

    def wrap(self, made: Any) -> gymnasium.Env:
        """Apply the time limit and the wrappers to a single environment from `build`."""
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
            return _call(make_registered, maker, limit | keywords, name=maker)
        if not callable(maker):
            raise UsageError(f"{maker!r} is not an id, an environment or a function that makes one")
        return _call(maker, name=getattr(maker, "__name__", "the environment"), keywords=keywords)

    @property
    def _preprocesses(self) -> bool:
        return isinstance(self.maker, str) and self.settings.atari_preprocessing and is_atari(self.maker)


def _call(function: Callable[..., Any], *arguments: Any, name: str, keywords: dict[str, Any] | None = None) -> Any:
    """Call a user's constructor, and report wrong arguments as a UsageError. Other errors pass through."""
    try:
        return function(*arguments, **keywords or {})
    except TypeError as error:
        if not any(
            words in str(error)
            for words in ("unexpected keyword argument", "positional argument", "required keyword-only")
        ):
            raise
        raise UsageError(f"wrong arguments for {name}: {str(error).partition(' was raised from')[0]}") from None
