"""Reads a store as rollouts: consecutive steps of each environment."""

from typing import NamedTuple

import numpy as np

from rltf.memory.store import TERMINATED, TRUNCATED, Store
from rltf.spaces import Frames

BEHAVIOUR = "behaviour"  # the extra that holds the parameters of the behaviour policy's action distribution


class Rollout(NamedTuple):
    """Consecutive steps, as [time, environment].

    `obs` has one flat axis. It holds the observations of those steps, then those of the row after them, and then the
    final observations of the episodes that ended.
    """

    obs: Frames
    next_index: np.ndarray  # the index in `obs` of each step's next observation, which may be a final one
    action: np.ndarray
    reward: np.ndarray
    end: np.ndarray  # RUNNING, TERMINATED, TRUNCATED or SKIPPED
    behaviour: np.ndarray | None  # if the store has that extra

    def at_steps(self, per_obs: np.ndarray, ahead: int = 0) -> np.ndarray:
        """Reshape per-observation values to [time, environment]. With `ahead` 1, take those of the next row."""
        time, columns = self.end.shape
        return per_obs[ahead * columns : (time + ahead) * columns].reshape(time, columns, *per_obs.shape[1:])


def read_rollout(store: Store, starts: np.ndarray, length: int) -> Rollout:
    """Read `length` steps on from each of the cells `starts`, in a store that keeps terminal observations.

    Reading up to the newest step needs the frame after it, so that must have been stored.
    """
    cells = starts + store.n_envs * np.arange(length + 1)[:, None]
    steps, obs = cells[:-1], store.stacks(cells.ravel())
    end = store.take("end", steps)
    next_index = np.arange(len(starts), cells.size).reshape(steps.shape)
    if (ended := (end == TERMINATED) | (end == TRUNCATED)).any():
        last = store.final_stacks(steps[ended])
        obs = {name: np.concatenate([stacks, last[name]]) for name, stacks in obs.items()}
        next_index[ended] = cells.size + np.arange(ended.sum())
    behaviour = store.extras(steps).get(BEHAVIOUR)
    return Rollout(obs, next_index, store.actions(steps), store.take("reward", steps), end, behaviour)
