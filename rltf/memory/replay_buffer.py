"""The store, read as n-step transitions."""

import math
from typing import Any, NamedTuple

import numpy as np

from rltf.envs.observations import Frames
from rltf.memory.store import RUNNING, SKIPPED, TERMINATED, StepStore


class Transitions(NamedTuple):
    """A batch whose target is `reward + discount * value(next_obs)`."""

    obs: Any
    action: Any
    reward: Any  # discounted and summed over up to n steps
    discount: Any  # gamma to the power of those steps; 0 after a terminal one, but not after a time limit
    next_obs: Any
    weight: Any = None  # importance weights, under prioritised replay
    noise: Any = None  # [batch, draws, actions], standard normal, for models that ask for it


class ReplayBuffer(StepStore):
    """Samples uniformly from the newest `size` steps. Stacks and n-step returns are built when sampling.

    One thread may store while another samples: `publish` fixes the steps that can be sampled, and up to `spare_rows`
    more rows fit before the next `publish` without overwriting any of them.
    """

    def __init__(
        self,
        size: int,
        frame: Frames,
        action: np.ndarray,
        *,
        obs_hist_len: int = 1,
        n_step: int = 1,
        gamma: float = 0.99,
        clip_rewards: bool = False,
        spare_rows: int = 0,
    ) -> None:
        self._rows = -(-size // len(action))
        super().__init__(self._rows + spare_rows + obs_hist_len, frame, action, obs_hist_len)
        self._n_step, self._gamma = n_step, gamma
        self.reward_bounds = (-1.0, 1.0) if clip_rewards else (-math.inf, math.inf)  # of sampled rewards
        self._published: range | None = None

    def __len__(self) -> int:
        """The number of steps that are held for sampling."""
        return min(self.head - self.first, self._rows) * self.n_envs

    def publish(self) -> None:
        self._published = self._whole_cells()

    def can_sample(self) -> bool:
        return len(self._window()) > 0

    def sample(self, shape: int | tuple[int, ...], rng: np.random.Generator) -> Transitions:
        """A batch of any shape, such as (updates, batch size). Observations are stacks, [*shape, time, ...]."""
        window = self._window()
        if not window:
            raise ValueError("the buffer holds no whole transition yet")
        cells = rng.integers(window.start, window.stop, shape)
        while self._has_skipped and (redraw := self._take(self._end, cells) == SKIPPED).any():
            cells[redraw] = rng.integers(window.start, window.stop, redraw.sum())
        return self.transitions(cells)

    def transitions(self, cells: np.ndarray) -> Transitions:
        """The transitions that start at these cells. A return stops early at the end of its episode."""
        last, end = cells, self._take(self._end, cells)
        reward, discount = self._rewards(cells), np.full(cells.shape, self._gamma, np.float32)
        for _ in range(1, self._n_step):
            goes_on = end == RUNNING
            last = last + goes_on * self.n_envs
            end = self._take(self._end, last)
            reward += goes_on * discount * self._rewards(last)
            discount[goes_on] *= self._gamma
        discount *= end != TERMINATED
        return Transitions(
            self._stacks(cells), self._take(self._action, cells), reward, discount, self._next_stacks(last, end)
        )

    def _rewards(self, cells: np.ndarray) -> np.ndarray:
        rewards = self._take(self._reward, cells)
        return rewards.clip(*self.reward_bounds) if self.reward_bounds[1] < math.inf else rewards

    def _window(self) -> range:
        return self._whole_cells() if self._published is None else self._published

    def _whole_cells(self) -> range:
        """The cells whose history is still held, and whose n steps and next frame are already stored."""
        start = max(self.head - self._rows, self.first_whole)
        return range(start * self.n_envs, (self.head - self._n_step) * self.n_envs)
