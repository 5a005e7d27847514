"""An environment's own stream behind Python's `random` module."""

import random
from collections.abc import Callable
from typing import Any

from rltf.state import Stateful

PROBATION = 1_000


class PythonStream(Stateful):
    """Swapping the module's state takes as long as a small environment's step.

    So one that has drawn nothing in its first `PROBATION` steps and resets is from then on served only in its resets.
    """

    saved = ("random", "idle_calls", "draws")

    def __init__(self) -> None:
        self.idle_calls, self.draws = 0, False
        self.seed(0)

    @property
    def watching(self) -> bool:
        return self.draws or self.idle_calls < PROBATION

    def seed(self, seed: int) -> None:
        self.random = random.Random(seed).getstate()

    def serve(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        outer = random.getstate()
        random.setstate(self.random)
        try:
            return function(*arguments, **keywords)
        finally:
            before, self.random = self.random, random.getstate()
            self.draws = self.draws or self.random != before
            self.idle_calls += not self.draws
            random.setstate(outer)
