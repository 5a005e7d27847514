"""Finds and sets the time limit of an environment."""

import itertools
import sys
from typing import Any

import gymnasium
from gymnasium.wrappers import TimeLimit

from rltf.envs.layers import layers_of


def sure_time_limit(layers: list[Any]) -> int | None:
    """The shortest TimeLimit that surely ends an episode: a user's `step` outside it may drop its truncation."""
    ours = ("gymnasium.", "rltf.envs.")
    known = itertools.takewhile(lambda layer: str(getattr(layer.step, "__module__", "")).startswith(ours), layers)
    return min((layer._max_episode_steps for layer in known if isinstance(layer, TimeLimit)), default=None)


def limit_time(env: gymnasium.Env, steps: int, keep_outermost: bool) -> gymnasium.Env:
    """Have the outermost TimeLimit count `steps`, and lift those inside it, which would end a longer episode.

    One inside an environment that a task merely holds counts other steps, so the task gets its own.
    """
    wrappers = itertools.takewhile(lambda layer: isinstance(layer, gymnasium.Wrapper), layers_of(env))
    if not any(isinstance(layer, TimeLimit) for layer in wrappers):
        env = TimeLimit(env, steps)
    outermost, *inner = (layer for layer in layers_of(env) if isinstance(layer, TimeLimit))
    if not keep_outermost:
        outermost._max_episode_steps = steps
    for limit in inner:
        limit._max_episode_steps = sys.maxsize
    return env
