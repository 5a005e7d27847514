"""The store, read as unbroken stretches of each environment's steps."""

from typing import NamedTuple

import numpy as np

from rltf.envs.observations import STATE, Frames
from rltf.memory.store import RUNNING, TERMINATED, TRUNCATED, Rows, StepStore

BEHAVIOUR = "behaviour"


class Rollout(NamedTuple):
    """Steps as [time, column], where a column is consecutive steps of one environment.

    `obs` holds each stack once, on one axis: those of the steps in that order, then those of one more row, then the
    last ones of the episodes that ended.
    """

    obs: Frames
    next_index: np.ndarray  # where in `obs` each step led: after an episode's last step, to its own last observation
    action: np.ndarray
    reward: np.ndarray
    end: np.ndarray  # RUNNING, TERMINATED, TRUNCATED or SKIPPED
    behaviour: np.ndarray | None  # the statistics of the distribution that each action was drawn from, if stored

    def at_steps(self, per_obs: np.ndarray, ahead: int = 0) -> np.ndarray:
        """From something for each of `obs`, that of each step, or with `ahead` 1 of the step after it."""
        time, columns = self.end.shape
        return per_obs[ahead * columns : (time + ahead) * columns].reshape(time, columns, *per_obs.shape[1:])


class RolloutStore(StepStore):
    """If the note STATE holds the recurrent state after each step, every stack comes with the state before it.

    Reading up to the newest step needs the frame after it, so that must have been stored.
    """

    kept_ends: tuple[int, ...] = (TERMINATED, TRUNCATED)
    _first_noted = 0  # the row from which on the notes are real

    @property
    def first_whole(self) -> int:
        """A row's recurrent state is in the row before it."""
        return max(super().first_whole, self.first + 1 if self.first else 0, self._first_noted)

    def import_rows(self, start: int, rows: Rows) -> None:
        """Rows of a run that did not keep the policy's statistics are held, but never learned from."""
        if BEHAVIOUR in self._notes and f"note/{BEHAVIOUR}" not in rows:
            blank = np.zeros((len(rows["end"]), *self._notes[BEHAVIOUR].shape[1:]), np.float32)
            rows, self._first_noted = rows | {f"note/{BEHAVIOUR}": blank}, start + len(blank) // self.n_envs
        super().import_rows(start, rows)

    def rollout(self, starts: np.ndarray, length: int) -> Rollout:
        """`length` steps on from each of the cells `starts`."""
        cells = starts + self.n_envs * np.arange(length + 1)[:, None]
        steps, obs = cells[:-1], self._stacks(cells.ravel())
        end = self._take(self._end, steps)
        next_index = np.arange(len(starts), cells.size).reshape(steps.shape)
        if (ended := (end == TERMINATED) | (end == TRUNCATED)).any():
            last = self._last_stacks(steps[ended])
            obs = {name: np.concatenate([stacks, last[name]]) for name, stacks in obs.items()}
            next_index[ended] = cells.size + np.arange(ended.sum())
        behaviour = self._take(self._notes[BEHAVIOUR], steps) if BEHAVIOUR in self._notes else None
        return Rollout(
            obs, next_index, self._take(self._action, steps), self._take(self._reward, steps), end, behaviour
        )

    def newest_of(self, env: int, count: int) -> Frames:
        """The stacks of one environment's newest steps."""
        return self._stacks(np.arange(max(self.head - count, self.first_whole), self.head) * self.n_envs + env)

    def encode_recent_obs(self, group: range | None = None) -> Frames:
        stacks = super().encode_recent_obs(group)
        if STATE in self._notes and STATE not in stacks:
            before = self._open_cells(group, back=1)[1]
            stacks[STATE] = self._notes[STATE][before] * (self._end[before, None] == RUNNING)
        return stacks

    def _stacks(self, cells: np.ndarray) -> Frames:
        stacks = super()._stacks(cells)
        if STATE in self._notes:  # Before the first row, this reads the ring's last, which is still zero.
            before = cells - self.n_envs
            stacks[STATE] = (
                self._take(self._notes[STATE], before) * (self._take(self._end, before) == RUNNING)[..., None]
            )
        return stacks

    def _last_stacks(self, cells: np.ndarray) -> Frames:
        stacks = super()._last_stacks(cells)
        return stacks | {STATE: self._take(self._notes[STATE], cells)} if STATE in self._notes else stacks
