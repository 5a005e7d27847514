"""Callbacks: the user's own code, which runs between rounds, while neither thread is working."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rltf.envs.episodes import Episode
from rltf.errors import UsageError
from rltf.state import State, by_class_name, is_stateful

HOOKS = ("on_steps", "on_episode", "on_log", "on_eval", "on_checkpoint")


@dataclass(frozen=True)
class Steps:
    """A round's transitions in the order in which they happened, in the environment's own structure and units."""

    env: np.ndarray
    obs: Any
    action: np.ndarray
    reward: np.ndarray
    next_obs: Any  # after an episode's last step, its own last observation
    terminated: np.ndarray
    truncated: np.ndarray
    infos: list[dict[str, Any]]

    def __len__(self) -> int:
        return len(self.infos)


class Callback:
    """Override any of the hooks. They may call `agent.stop()`, `agent.log(key, value)` and `agent.envs`.

    A callback with `state_dict` and `load_state_dict` is checkpointed through them.
    """

    def on_steps(self, agent: Any, steps: Steps) -> None:
        """After each round."""

    def on_episode(self, agent: Any, episode: Episode) -> None:
        """For each training episode that ended in the round."""

    def on_eval(self, agent: Any, evaluation: Any) -> None:
        """After each periodic evaluation."""

    def on_log(self, agent: Any, row: dict[str, float]) -> None:
        """After each row of progress.csv."""

    def on_checkpoint(self, agent: Any, path: Path) -> None:
        """After each checkpoint that training writes."""


class CallbackList:
    """The callbacks of the latest `train`. `unclaimed` holds the saved states of callbacks not yet passed again."""

    def __init__(self) -> None:
        self.active: list[Any] = []
        self.unclaimed: State = {}

    def use(self, callbacks: Any) -> None:
        active = list(callbacks) if isinstance(callbacks, Sequence) else [callbacks]
        for callback in active:
            if isinstance(callback, type) or not any(hasattr(callback, hook) for hook in HOOKS):
                raise UsageError(f"{callback!r} is not a callback: pass an object with some of {', '.join(HOOKS)}")
        self.active = active
        for name, callback in self._stateful().items():
            if name in self.unclaimed:
                callback.load_state_dict(self.unclaimed.pop(name))

    def want(self, hook: str) -> bool:
        """Whether any callback has this hook, other than the empty one that it inherits."""
        methods = [getattr(callback, hook) for callback in self.active if hasattr(callback, hook)]
        return any(getattr(method, "__func__", None) is not getattr(Callback, hook) for method in methods)

    def call(self, hook: str, agent: Any, argument: Any) -> None:
        for callback in self.active:
            if hasattr(callback, hook):
                getattr(callback, hook)(agent, argument)

    def state_dict(self) -> State:
        return self.unclaimed | {
            name: copy.deepcopy(callback.state_dict()) for name, callback in self._stateful().items()
        }

    def load_state_dict(self, state: State) -> None:
        self.unclaimed = dict(state)

    def _stateful(self) -> dict[str, Any]:
        return by_class_name(filter(is_stateful, self.active))
