"""An environment's own stream behind Python's `random` module."""

import random
from collections.abc import Callable
from typing import Any

from rltf.state import Stateful

# Their classes draw nothing from it, and run none of a user's code.
_KNOWN = ("gymnasium.envs.", "gymnasium.wrappers.common", "gymnasium.wrappers.atari", "ale_py.", "rltf.envs.atari")


def may_draw(layers: list[Any]) -> bool:
    return not all(type(layer).__module__.startswith(_KNOWN) for layer in layers)


class PythonStream(Stateful):
    """It leaves the module in some state of its own, so whoever steps the environment must protect the caller's."""

    saved = ("random", "draws")
    random: Any

    def __init__(self) -> None:
        self.draws = False  # whether the environment has been seen to
        self.seed(0)

    def seed(self, seed: int) -> None:
        self.load_state_dict({"random": random.Random(seed).getstate()})

    def load_state_dict(self, state: Any) -> None:
        super().load_state_dict(state)
        twin = random.Random(0)
        twin.setstate(self.random)
        self._first = twin.random()

    def reset(self, reset: Callable[..., Any], seed: int | None) -> Any:
        random.setstate(self.random)
        result = reset(seed=seed)
        before, self.random = self.random, random.getstate()
        self.draws = self.draws or self.random != before
        return result

    def step(self, step: Callable[..., Any], action: Any) -> Any:
        """Reading the module's state takes as long as a small step. Until that has changed, one draw shows as much."""
        random.setstate(self.random)
        result = step(action)
        if self.draws or random.random() != self._first:
            self.random, self.draws = random.getstate(), True
        return result
