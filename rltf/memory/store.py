"""Stores experience as named columns in a ring buffer, with each frame stored once."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rltf.spaces import STATE, Frames
from rltf.spaces.stacks import stack_indices

# The values of the `end` column. SKIPPED marks a step that a vector environment spent on resetting.
RUNNING, TERMINATED, TRUNCATED, SKIPPED = range(4)

Columns = dict[str, np.ndarray]


class Store:
    """A cell is one environment's step, a row is one step of every environment, and a column is one field.

    Rows are numbered from the start of the run, and cells as `row * n_envs + environment`. Each column is a flat array
    over cells: `obs/NAME`, `action` or `action/NAME`, `extras/NAME`, `reward`, `end` and `age`. A step's next
    observation is in the next row, so only an episode's final observation is stored separately. With a recurrent
    policy, each stack comes with the state that the previous step left. There is no capacity until `reserve` is called.

    Args:
        frame, action, extras: examples that give the shapes and types, with the environments on the first axis.
        obs_hist_len: frames in a stack.
        keep_terminal: keep the final observation of terminated episodes too, and not only of truncated ones.
    """

    def __init__(
        self,
        frame: Frames,
        action: np.ndarray | Columns,
        extras: Columns | None = None,
        *,
        obs_hist_len: int = 1,
        keep_terminal: bool = False,
    ) -> None:
        self.n_envs, self.obs_hist_len = len(next(iter(frame.values()))), obs_hist_len
        self._kept_ends = (TERMINATED, TRUNCATED) if keep_terminal else (TRUNCATED,)
        actions = _prefixed("action", action) if isinstance(action, dict) else {"action": action}
        # `age` counts the episode's earlier frames, up to obs_hist_len - 1. `final_slot` points into `_final_frames`.
        built_in = {"reward": np.float32, "end": np.int8, "age": np.int16, "final_slot": np.int32}
        self._examples = _prefixed("obs", frame) | actions | _prefixed("extras", extras or {})
        self._examples |= {name: np.zeros(self.n_envs, dtype) for name, dtype in built_in.items()}
        self.row_bytes = sum(example.nbytes for example in self._examples.values())
        self.clear()

    def clear(self) -> None:
        """Drop every step, and free the memory."""
        self.capacity = self.head = 0  # `head` is the row being written.
        self.has_skipped = False
        self._columns = {name: example[:0] for name, example in self._examples.items()}
        self._final_frames = {name: np.zeros_like(part) for name, part in _columns_under("obs", self._examples).items()}
        self._slots_in_use: deque[tuple[int, int]] = deque()  # (row, slot), oldest first
        self._oldest_loaded = self._oldest_with_extras = self._edits = 0
        self._frames_stored = 0  # The cells before this one have their frames.
        self._completed = 0  # how many environments have completed their step in the row being written
        self.reserve(0)

    def reserve(self, rows: int) -> None:
        """Grow to hold this many rows."""
        if self.first > self._oldest_loaded:
            raise ValueError("a store that has overwritten rows cannot grow")
        for name, old in self._columns.items():
            self._columns[name] = np.zeros((rows * self.n_envs, *old.shape[1:]), old.dtype)
            used = min((self.head + 1) * self.n_envs, len(old))
            self._columns[name][:used] = old[:used]
        self.capacity = rows
        self._obs, self._actions, self._extras = (
            _columns_under(name, self._columns) for name in ("obs", "action", "extras")
        )
        self._end, self._age = self._columns["end"], self._columns["age"]

    @property
    def version(self) -> tuple[int, int]:
        """A value that changes whenever the completed rows change."""
        return self.head, self._edits

    @property
    def first(self) -> int:
        """The oldest row that is held."""
        return max(self._oldest_loaded, self.head + 1 - max(self.capacity, 1))

    @property
    def first_readable(self) -> int:
        """The oldest row whose frame stack, recurrent state and extras are all still held."""
        looks_back = max(self.obs_hist_len - 1, 1 if STATE in self._extras else 0)
        return max(self.first + looks_back if self.first else 0, self._oldest_with_extras)

    # Writing

    def store_frame(self, frame: Frames, group: range | None = None) -> None:
        """Store the environments' observations before their next step.

        Every method that takes a `group` deals only with those environments. Groups take their steps in order, and
        the first group may begin a row before the last has completed the previous row.
        """
        row, indices = self._writing_at(group)
        for name, column in self._obs.items():
            column[indices] = frame[name]
        if self.obs_hist_len > 1 and row:
            before = self._writing_at(group, back=1)[1]
            continues = self._end[before] == RUNNING
            self._age[indices] = np.minimum(self._age[before] + 1, self.obs_hist_len - 1) * continues
        self._frames_stored = max(self._frames_stored, row * self.n_envs + (group.stop if group else self.n_envs))

    def encode_recent_obs(self, group: range | None = None) -> Frames:
        """Return the stacks [environment, time, ...] that end with the frames just stored, raw and maybe views."""
        row, indices = self._writing_at(group)
        if self.obs_hist_len > 1:
            return self.stacks(row * self.n_envs + np.array(group or range(self.n_envs)))
        stacks = {name: column[indices, None] for name, column in self._obs.items()}
        if STATE in self._extras:
            stacks[STATE] = self._state_after(self._writing_at(group, back=1)[1])
        return stacks

    def store_extras(self, extras: Mapping[str, Any], group: range | None = None) -> None:
        """Store the declared extras of the step that is being taken."""
        for name, column in self._extras.items():
            column[self._writing_at(group)[1]] = extras[name]

    def put(self, name: str, cells: np.ndarray | int, values: ArrayLike) -> None:
        """Overwrite a column's values at cells that have been stored."""
        self._edits += 1
        self._columns[name][cells % len(self._end)] = values

    def store_effect(
        self,
        action: Any,
        reward: ArrayLike,
        terminated: Sequence[bool],
        truncated: Sequence[bool],
        next_frame: Frames | None = None,
        skipped: Sequence[int] = (),
        group: range | None = None,
    ) -> None:
        """Complete the row with the step's results. `next_frame` is needed only if a final observation is kept.

        A step that is both terminated and truncated is terminal.
        """
        envs, indices = group or range(self.n_envs), self._writing_at(group)[1]
        for name, column in self._actions.items():
            column[indices] = action[name] if name else action
        self._columns["reward"][indices], self._end[indices] = reward, RUNNING
        if any(terminated) or any(truncated):
            for index, env in enumerate(envs):
                if terminated[index] or truncated[index]:
                    end = self._end[indices.start + index] = TERMINATED if terminated[index] else TRUNCATED
                    if end in self._kept_ends:
                        if next_frame is None:
                            raise ValueError("a truncated episode, or with keep_terminal any, needs its next_frame")
                        self._keep_final(self.head, env, {name: part[index] for name, part in next_frame.items()})
        for index in skipped:
            self._end[indices.start + index], self.has_skipped = SKIPPED, True
        self._completed = envs.stop % self.n_envs
        if envs.stop == self.n_envs:
            self.head += 1

    def cut(self, envs: Sequence[int], frame: Frames) -> None:
        """Mark running episodes as truncated at their last completed step. `frame` is that step's next observation."""
        self._edits += 1
        for env in envs if self.head else ():
            index = (self.head - 1) % self.capacity * self.n_envs + env
            if self._end[index] == RUNNING:
                is_stored = self.head * self.n_envs + env < self._frames_stored
                last = self.frames_of(self.head, self.head + 1) if is_stored else frame
                self._keep_final(self.head - 1, env, {name: part[env] for name, part in last.items()})
                self._end[index] = TRUNCATED
        self._frames_stored = self._completed = 0

    # Reading

    def cells(self, start: int, stop: int) -> np.ndarray:
        """Return the cells of these rows, [row, environment]."""
        return np.arange(start * self.n_envs, stop * self.n_envs).reshape(-1, self.n_envs)

    def take(self, name: str, cells: np.ndarray) -> np.ndarray:
        """Return a column's values at cells of any shape."""
        return _take(self._columns[name], cells)

    def actions(self, cells: np.ndarray) -> Any:
        """Return the actions at these cells, as an array or a dict like the example."""
        found = {name: _take(column, cells) for name, column in self._actions.items()}
        return found.get("", found)

    def extras(self, cells: np.ndarray) -> Columns:
        return {name: _take(column, cells) for name, column in self._extras.items()}

    def frames_of(self, start: int, stop: int, envs: np.ndarray | slice = slice(None)) -> Frames:
        """Return the frames in these rows, [cell, ...], of these environments or of all."""
        cells = self.cells(start, stop)[:, envs].ravel()
        return {name: _take(column, cells) for name, column in self._obs.items()}

    def rewards_and_ends(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rewards and ends in these rows, [row, environment]."""
        cells = self.cells(start, stop)
        return self.take("reward", cells), self.take("end", cells)

    def stacks(self, cells: np.ndarray) -> Frames:
        """Return the observations at cells of any shape, as stacks [..., time, *frame]."""
        indices = cells[..., None]
        if self.obs_hist_len > 1:
            indices = stack_indices(cells, _take(self._age, cells), self.obs_hist_len, self.n_envs)
        stacks = {name: _take(column, indices) for name, column in self._obs.items()}
        if STATE in self._extras:  # Before the first row, this reads the ring's last, which is still zero.
            stacks[STATE] = self._state_after((cells - self.n_envs) % len(self._end))
        return stacks

    def final_stacks(self, cells: np.ndarray) -> Frames:
        """Return the final observations, as stacks, of the episodes that end at these cells."""
        slots, stacks = self.take("final_slot", cells), self.stacks(cells)
        for name, pool in self._final_frames.items():
            stacks[name] = np.concatenate([stacks[name][:, 1:], pool[slots, None]], axis=1)
        if STATE in self._extras:
            stacks[STATE] = _take(self._extras[STATE], cells)
        return stacks

    def next_stacks(self, cells: np.ndarray, end: np.ndarray) -> Frames:
        """Return the next observations as stacks. After a terminal step, they are valid only with `keep_terminal`."""
        stacks = self.stacks(cells + self.n_envs)
        ended = np.nonzero((end == self._kept_ends[0]) | (end == TRUNCATED))
        if ended[0].size:
            for name, last in self.final_stacks(cells[ended]).items():
                stacks[name][ended] = last
        return stacks

    def episode_bounds(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the first and the last cell of each cell's episode, as far as the store holds it."""
        held = self.cells(self.first, self.head).T
        is_last = self.take("end", held) != RUNNING
        is_last[:, -1] = True
        lasts = np.flatnonzero(is_last)
        rows, envs = np.divmod(cells, self.n_envs)
        episode = lasts.searchsorted(np.ravel_multi_index((envs, rows - self.first), held.shape))
        return held.flat[np.append(0, lasts + 1)[episode]], held.flat[lasts[episode]]

    # Saving and loading

    def export_rows(self, start: int, stop: int) -> Columns:
        """Return these rows' columns, and as `last/obs/NAME` the final frames of the episodes that end in them."""
        rows = {name: self.take(name, self.cells(start, stop).ravel()) for name in self._columns}
        slots = rows.pop("final_slot")[np.isin(rows["end"], self._kept_ends)]
        return rows | {f"last/obs/{name}": pool[slots] for name, pool in self._final_frames.items()}

    def import_rows(self, start: int, rows: Columns) -> None:
        """Append exported rows that begin at row `start`. If they lack an extra, `first_readable` moves past them."""
        if start != self.head:
            self._oldest_loaded = start
        self.head = start + len(rows["end"]) // self.n_envs
        indices = self.cells(max(start, self.head - self.capacity), self.head).ravel() % len(self._end)
        for name in self._columns.keys() - {"final_slot"}:
            if name.startswith("extras/") and name not in rows:
                self._oldest_with_extras = self.head
            else:
                self._columns[name][indices] = rows[name][-len(indices) :]
        self.has_skipped |= bool((rows["end"] == SKIPPED).any())
        for index, cell in enumerate(np.flatnonzero(np.isin(rows["end"], self._kept_ends)).tolist()):
            row, env = divmod(start * self.n_envs + cell, self.n_envs)
            if row >= self.first:
                self._keep_final(row, env, {name: rows[f"last/obs/{name}"][index] for name in self._obs})

    def _state_after(self, indices: np.ndarray | slice) -> np.ndarray:
        """Return the recurrent state that these steps pass on, which is zero at the end of an episode."""
        return self._extras[STATE][indices] * (self._end[indices] == RUNNING)[..., None]

    def _keep_final(self, row: int, env: int, last_frame: Frames) -> None:
        if self._slots_in_use and self._slots_in_use[0][0] < self.first:
            slot = self._slots_in_use.popleft()[1]
        else:
            slot = len(self._slots_in_use)
        for name, pool in list(self._final_frames.items()):
            if slot == len(pool):  # Fill the new pool before swapping it in: the train thread may be reading.
                larger = np.zeros((2 * slot, *pool.shape[1:]), pool.dtype)
                larger[:slot] = pool
                self._final_frames[name] = pool = larger
            pool[slot] = last_frame[name]
        self._slots_in_use.append((row, slot))
        self._columns["final_slot"][(row * self.n_envs + env) % len(self._end)] = slot

    def _writing_at(self, group: range | None, back: int = 0) -> tuple[int, slice]:
        """Return the row that a group is writing, minus `back`, and the slice of the columns that holds its cells."""
        if self.n_envs == 1:  # This runs three times in each step.
            start = (self.head - back) % self.capacity
            return self.head - back, slice(start, start + 1)
        group = group or range(self.n_envs)
        already_on_next_row = group.stop <= self._completed
        row = self.head + already_on_next_row - back
        start = row % self.capacity * self.n_envs
        return row, slice(start + group.start, start + group.stop)


def _take(column: np.ndarray, cells: np.ndarray) -> np.ndarray:
    return column.take(cells % max(len(column), 1), axis=0)


def _prefixed(prefix: str, columns: Columns) -> Columns:
    return {f"{prefix}/{name}": column for name, column in columns.items()}


def _columns_under(prefix: str, columns: Columns) -> Columns:
    """Return the columns `prefix/NAME` by NAME. The column `prefix` itself gets the empty name."""
    return {name.partition("/")[2]: column for name, column in columns.items() if name.partition("/")[0] == prefix}
