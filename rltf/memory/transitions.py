"""Reads a store as n-step transitions."""

import math
from typing import Any, NamedTuple

import numpy as np

from rltf.memory.store import RUNNING, TERMINATED, Store


class Transitions(NamedTuple):
    """A batch whose target is `reward + discount * value(next_obs)`."""

    obs: Any
    action: Any
    reward: Any  # discounted and summed over up to n steps
    discount: Any  # gamma to the power of those steps; 0 after a terminal one, but not after a time limit
    next_obs: Any
    weight: Any = None  # importance weights, under prioritised replay
    noise: Any = None  # [batch, draws, action_dim], standard normal, for models that ask for it
    extras: Any = None  # the first step's extras by name, if the store has any


class TransitionReader:
    """Builds stacks and n-step returns when it reads. Each reward is clipped to `reward_bounds`."""

    masks_skipped = False

    def __init__(self, store: Store, n_step: int = 1, gamma: float = 0.99, clip_rewards: bool = False) -> None:
        self.store, self._n_step, self._gamma = store, n_step, gamma
        self.reward_bounds = (-1.0, 1.0) if clip_rewards else (-math.inf, math.inf)
        self.rows_needed = n_step + 1

    def read(self, cells: np.ndarray, weights: np.ndarray | None = None) -> Transitions:
        """An n-step return stops early at the end of its episode."""
        store = self.store
        last, end = cells, store.take("end", cells)
        reward, discount = self._rewards(cells), np.full(cells.shape, self._gamma, np.float32)
        for _ in range(1, self._n_step):
            continues = end == RUNNING
            last = last + continues * store.n_envs
            end = store.take("end", last)
            reward += continues * discount * self._rewards(last)
            discount[continues] *= self._gamma
        discount *= end != TERMINATED
        obs, next_obs, extras = store.stacks(cells), store.next_stacks(last, end), store.extras(cells) or None
        return Transitions(obs, store.actions(cells), reward, discount, next_obs, weights, extras=extras)

    def _rewards(self, cells: np.ndarray) -> np.ndarray:
        rewards = self.store.take("reward", cells)
        return rewards.clip(*self.reward_bounds) if self.reward_bounds[1] < math.inf else rewards
