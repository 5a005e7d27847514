"""What is measured of an agent, in the same way whichever library it is from."""

import resource
import tempfile
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

SCORING_SEED, MAX_SCORING_ENVS = 1000, 50


class Contender(ABC):
    env: str

    @abstractmethod
    def counts(self) -> tuple[int, int]:
        """Environment steps and gradient updates so far."""

    @abstractmethod
    def learn(self, steps: int) -> None: ...

    @abstractmethod
    def predict(self, observations: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def evaluate(self, episodes: int) -> int:
        """By the library's own function. Returns the steps that it took."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """All that training needs to go on."""

    @abstractmethod
    def restore(self, folder: Path) -> None: ...

    def train(self, steps: int) -> dict[str, float]:
        before, start = self.counts(), time.perf_counter()
        self.learn(steps)
        seconds, after = time.perf_counter() - start, self.counts()
        return {"seconds": seconds, "steps": after[0] - before[0], "updates": after[1] - before[1]}

    def warm_up(self, steps: int) -> int:
        """Train by `steps` until an update is made, and so compiled. Returns the steps so far."""
        while not self.train(steps)["updates"]:
            pass
        return self.counts()[0]

    def fill(self, steps: int) -> None:
        """Train until that many steps have been taken in all."""
        if (missing := steps - self.counts()[0]) > 0:
            self.learn(missing)

    def reaches(self, target: float, episodes: int) -> bool:
        """Whether the deterministic policy's mean return does. It gives up once that is 3 standard errors short."""
        envs = [gymnasium.make(self.env) for _ in range(min(episodes // 10, MAX_SCORING_ENVS))]
        returns: list[float] = []
        while len(returns) < episodes:
            returns += self._play(envs, SCORING_SEED + len(returns))
            if np.mean(returns) + 3 * np.std(returns, ddof=1) / len(returns) ** 0.5 < target:
                return False
        return bool(np.mean(returns) >= target)

    def costs(self, episodes: int) -> dict[str, float]:
        """Microseconds for each step of an evaluation, the peak memory until then, and seconds to save and restore."""
        self.evaluate(1)
        start = time.perf_counter()
        steps = self.evaluate(episodes)
        found = {"evaluate": 1e6 * (time.perf_counter() - start) / steps}
        found["memory"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
        with tempfile.TemporaryDirectory() as folder:
            for work in (self.save, self.restore):
                start = time.perf_counter()
                work(Path(folder))
                found[work.__name__] = time.perf_counter() - start
        return found

    def _play(self, envs: list[gymnasium.Env], seed: int) -> list[float]:
        running: dict[int, Any] = {index: env.reset(seed=seed + index)[0] for index, env in enumerate(envs)}
        returns, batch = [0.0] * len(envs), np.stack(list(running.values()))
        while running:
            actions = self.predict(batch)  # Always the whole batch, since JAX compiles for each size.
            for index in list(running):
                batch[index], reward, terminated, truncated, _ = envs[index].step(actions[index])
                returns[index] += float(reward)
                if terminated or truncated:
                    del running[index]
        return returns
