"""Noise added to continuous actions, in units where the action bounds are -1 and 1."""

import math
from abc import ABC, abstractmethod

import numpy as np

from rltf.schedules import ConstantSchedule, Schedule
from rltf.state import GENERATORS, State, Stateful, get_state


class ExplorationNoise(Stateful, ABC):
    """The noise of one environment. An agent binds a copy to each of its environments.

    Attributes that are numbers, arrays or random generators are checkpointed.
    """

    size: int
    rng: np.random.Generator

    def bind(self, size: int, rng: np.random.Generator) -> None:
        """Take the number of action dimensions and a random stream."""
        self.size, self.rng = size, rng
        self.reset()

    @abstractmethod
    def sample(self, t: int) -> np.ndarray:
        """Return the noise for one action, `t` steps into the run."""

    def reset(self) -> None:
        """Called before each episode."""

    def state_dict(self) -> State:
        kinds = (int, float, np.ndarray, np.generic, *GENERATORS)
        names = self.saved or [name for name, part in vars(self).items() if isinstance(part, kinds)]
        return {name: get_state(getattr(self, name)) for name in names}


class GaussianNoise(ExplorationNoise):
    saved: tuple[str, ...] = ("rng",)

    def __init__(self, sigma: float | Schedule = 0.1) -> None:
        self.sigma = sigma if isinstance(sigma, Schedule) else ConstantSchedule(sigma)

    def sample(self, t: int) -> np.ndarray:
        return self.rng.normal(0.0, self.sigma.value(t), self.size)


class OrnsteinUhlenbeckNoise(GaussianNoise):
    """x <- x - theta x dt + sqrt(dt) N(0, sigma^2), from x = 0 in each episode (Lillicrap et al. 2016, section 7)."""

    saved = ("rng", "x")

    def __init__(self, sigma: float | Schedule = 0.2, theta: float = 0.15, dt: float = 1.0) -> None:
        super().__init__(sigma)
        self.theta, self.dt = theta, dt

    def sample(self, t: int) -> np.ndarray:
        self.x: np.ndarray = (1 - self.theta * self.dt) * self.x + math.sqrt(self.dt) * super().sample(t)
        return self.x

    def reset(self) -> None:
        self.x = np.zeros(self.size)
