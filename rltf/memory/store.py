"""Steps laid out time by environment in a ring, each frame once."""

from collections import deque
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from rltf.envs.observations import Frames
from rltf.machine import require_memory
from rltf.settings import label

# How a step left its episode. SKIPPED is a step that a vector environment spent on resetting.
RUNNING, TERMINATED, TRUNCATED, SKIPPED = range(4)

Rows = dict[str, np.ndarray]


class StepStore:
    """A row holds one step of every environment. Rows are numbered from the start of the run.

    A cell is a row's number times `n_envs`, plus the environment. The observation after a step is the next row's
    frame; only the last one of a truncated episode has to be kept apart.

    Args:
        rows: the capacity.
        frame, action: examples that give the shapes and types, with the environments on the first axis.
        obs_hist_len: frames in a stack. An episode's first frame stands in for those before it.
        notes: examples of further columns, which `store_notes` fills.
        sized_by: the setting to name if the store would not fit in memory.
    """

    kept_ends: tuple[int, ...] = (TRUNCATED,)  # the ends whose last observation is kept
    cell_overhead = 11  # bytes for each step besides its frame, action and notes

    def __init__(
        self,
        rows: int,
        frame: Frames,
        action: np.ndarray,
        obs_hist_len: int = 1,
        notes: Rows | None = None,
        sized_by: str = "memory_size",
    ) -> None:
        self.capacity, self.n_envs, self.obs_hist_len, notes = rows, len(action), obs_hist_len, notes or {}
        stored = sum(part.nbytes for part in (*frame.values(), *notes.values(), action))
        require_memory(rows * (stored + self.cell_overhead * self.n_envs), "the buffer", f"lower {label(sized_by)}")
        self._notes = {name: self._column(part) for name, part in notes.items()}
        self.head = 0  # the row being written
        self._oldest_loaded = self._cuts = 0
        self._frames = {name: self._column(part) for name, part in frame.items()}
        self._action = self._column(action)
        self._reward = self._column(np.zeros(self.n_envs, np.float32))
        self._end = self._column(np.zeros(self.n_envs, np.int8))
        self._age = self._column(np.zeros(self.n_envs, np.int16))  # earlier frames of the episode that a stack takes
        self._last_slot = self._column(np.zeros(self.n_envs, np.int32))
        self._last_frames = {name: np.zeros_like(part) for name, part in frame.items()}
        self._slots_in_use: deque[tuple[int, int]] = deque()  # (row, slot), oldest first
        self._lags = np.arange(obs_hist_len)[::-1]
        self._framed = 0  # the cells before this one have their frames
        self._completed = 0  # environments whose step in the row being written is stored
        self._has_skipped = False

    @property
    def row_bytes(self) -> int:
        return sum(column.nbytes for column in (*self._columns().values(), self._last_slot)) // self.capacity

    @property
    def version(self) -> tuple[int, int]:
        """Changes whenever the whole rows do."""
        return self.head, self._cuts

    @property
    def first(self) -> int:
        """The oldest row that is held."""
        return max(self._oldest_loaded, self.head + 1 - self.capacity)

    @property
    def first_whole(self) -> int:
        """The oldest row whose stack is held too."""
        return self.first + self.obs_hist_len - 1 if self.first else 0

    def store_frame(self, frame: Frames, group: range | None = None) -> None:
        """Store what the environments show before their next step.

        The methods that take a `group` then deal with those environments alone. Groups take their steps in order,
        and the first may begin a row before the last has completed the one before.
        """
        row, cells = self._open_cells(group)
        for name, column in self._frames.items():
            column[cells] = frame[name]
        if self.obs_hist_len > 1 and row:
            before = self._open_cells(group, back=1)[1]
            self._age[cells] = np.minimum(self._age[before] + 1, self.obs_hist_len - 1) * (self._end[before] == RUNNING)
        self._framed = max(self._framed, row * self.n_envs + (group.stop if group else self.n_envs))

    def encode_recent_obs(self, group: range | None = None) -> Frames:
        """The stacks [environment, time, ...] that end with the frames just stored. They may be views of the store."""
        row, cells = self._open_cells(group)
        if self.obs_hist_len == 1:
            return {name: column[cells, None] for name, column in self._frames.items()}
        return self._stacks(row * self.n_envs + np.array(group or range(self.n_envs)))

    def store_notes(self, notes: Rows, group: range | None = None) -> None:
        """Store what the policy made of those stacks."""
        for name, column in self._notes.items():
            column[self._open_cells(group)[1]] = notes[name]

    def store_effect(
        self,
        action: ArrayLike,
        reward: ArrayLike,
        terminated: Sequence[bool],
        truncated: Sequence[bool],
        next_frame: Frames | None = None,
        skipped: Sequence[int] = (),
        group: range | None = None,
    ) -> None:
        """Complete the row with what the step did. `next_frame` is needed only if an episode was truncated.

        A step that is both terminated and truncated is terminal.
        """
        envs, cells = group or range(self.n_envs), self._open_cells(group)[1]
        self._action[cells], self._reward[cells], self._end[cells] = action, reward, RUNNING
        if any(terminated) or any(truncated):
            for index, env in enumerate(envs):
                if terminated[index] or truncated[index]:
                    end = self._end[cells.start + index] = TERMINATED if terminated[index] else TRUNCATED
                    if end in self.kept_ends:
                        if next_frame is None:
                            raise ValueError("a truncated episode needs its last observation, as next_frame")
                        self._keep_last(self.head, env, {name: part[index] for name, part in next_frame.items()})
        for index in skipped:
            self._end[cells.start + index], self._has_skipped = SKIPPED, True
        self._completed = envs.stop % self.n_envs
        self.head += not self._completed

    def cut(self, envs: Sequence[int], frame: Frames) -> None:
        """Close running episodes as truncated after their last whole step. `frame` is what that step led to."""
        self._cuts += 1
        stored = self.frames_of(self.head, self.head + 1)
        for env in envs if self.head else ():
            if self._end[self._slice(self.head - 1)][env] == RUNNING:
                last = stored if self.head * self.n_envs + env < self._framed else frame
                self._keep_last(self.head - 1, env, {name: part[env] for name, part in last.items()})
                self._end[self._slice(self.head - 1).start + env] = TRUNCATED
        self._framed = self._completed = 0

    def frames_of(self, start: int, stop: int, envs: np.ndarray | None = None) -> Frames:
        """Copies of the frames in these rows, [cell, ...], of these environments or of all."""
        places = self._places(start, stop)
        places = places if envs is None else places.reshape(-1, self.n_envs)[:, envs].ravel()
        return {name: column.take(places, axis=0) for name, column in self._frames.items()}

    def actions_of(self, start: int, stop: int) -> np.ndarray:
        return self._action.take(self._places(start, stop), axis=0)

    def effects_of(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """The rewards and ends in these rows, [row, environment]."""
        places = self._places(start, stop).reshape(-1, self.n_envs)
        return self._reward[places], self._end[places]

    def recent(self, count: int) -> tuple[Frames, np.ndarray]:
        """The stacks and actions of the newest steps."""
        cells = np.arange(max(self.head * self.n_envs - count, self.first_whole * self.n_envs), self.head * self.n_envs)
        return self._stacks(cells), self._take(self._action, cells)

    def export_rows(self, start: int, stop: int) -> Rows:
        """These rows as arrays by cell, with the kept last frames of the episodes that end in them, in order."""
        places = self._places(start, stop)
        rows = {name: column.take(places, axis=0) for name, column in self._columns().items()}
        slots = self._last_slot[places[np.isin(rows["end"], self.kept_ends)]]
        return rows | {f"last_frame/{name}": pool[slots] for name, pool in self._last_frames.items()}

    def import_rows(self, start: int, rows: Rows) -> None:
        """Append exported rows, which were numbered from `start`."""
        if start != self.head:
            self._oldest_loaded = start
        stop = start + len(rows["end"]) // self.n_envs
        places = self._places(max(start, stop - self.capacity), stop)
        for name, column in self._columns().items():
            column[places] = rows[name][-len(places) :]
        self.head = stop
        self._has_skipped |= bool((rows["end"] == SKIPPED).any())
        for index, cell in enumerate(np.flatnonzero(np.isin(rows["end"], self.kept_ends)).tolist()):
            row, env = divmod(start * self.n_envs + cell, self.n_envs)
            if row >= self.first:
                self._keep_last(row, env, {name: rows[f"last_frame/{name}"][index] for name in self._frames})

    def _stacks(self, cells: np.ndarray) -> Frames:
        """[..., time, *frame] for cells of any shape."""
        if self.obs_hist_len == 1:
            cells = cells[..., None]
        else:
            cells = cells[..., None] - np.minimum(self._lags, self._take(self._age, cells)[..., None]) * self.n_envs
        return {name: self._take(column, cells) for name, column in self._frames.items()}

    def _next_stacks(self, cells: np.ndarray, end: np.ndarray) -> Frames:
        """The stacks that follow these steps. After a terminal one they are finite but mean nothing."""
        stacks = self._stacks(cells + self.n_envs)
        truncated = np.nonzero(end == TRUNCATED)
        if truncated[0].size:
            for name, last in self._last_stacks(cells[truncated]).items():
                stacks[name][truncated] = last
        return stacks

    def _last_stacks(self, cells: np.ndarray) -> Frames:
        """The stacks that end with the kept last observations after these steps."""
        slots, before = self._take(self._last_slot, cells), self._stacks(cells)
        return {
            name: np.concatenate([before[name][:, 1:], pool[slots, None]], axis=1)
            for name, pool in self._last_frames.items()
        }

    def _take(self, column: np.ndarray, cells: np.ndarray) -> np.ndarray:
        return column.take(cells % len(column), axis=0)

    def _keep_last(self, row: int, env: int, last_frame: Frames) -> None:
        if self._slots_in_use and self._slots_in_use[0][0] < self.first:
            slot = self._slots_in_use.popleft()[1]
        else:
            slot = len(self._slots_in_use)
        for name, pool in list(self._last_frames.items()):
            if slot == len(pool):  # Swapped in only when whole: the train thread may be reading the old pool.
                larger = np.zeros((2 * slot, *pool.shape[1:]), pool.dtype)
                larger[:slot] = pool
                self._last_frames[name] = pool = larger
            pool[slot] = last_frame[name]
        self._slots_in_use.append((row, slot))
        self._last_slot[self._slice(row).start + env] = slot

    def _columns(self) -> Rows:
        frames = {f"frame/{name}": column for name, column in self._frames.items()}
        frames |= {f"note/{name}": column for name, column in self._notes.items()}
        return frames | {"action": self._action, "reward": self._reward, "end": self._end, "age": self._age}

    def _column(self, example: np.ndarray) -> np.ndarray:
        return np.zeros((self.capacity * self.n_envs, *example.shape[1:]), example.dtype)

    def _open_cells(self, group: range | None, back: int = 0) -> tuple[int, slice]:
        """The row that a group is writing, or one `back` from it, and where the group's cells of it lie."""
        if group is None:
            return self.head - back, self._slice(self.head - back)
        row = self.head + (group.stop <= self._completed) - back
        start = row % self.capacity * self.n_envs
        return row, slice(start + group.start, start + group.stop)

    def _slice(self, row: int) -> slice:
        start = row % self.capacity * self.n_envs
        return slice(start, start + self.n_envs)

    def _places(self, start: int, stop: int) -> np.ndarray:
        return np.arange(start * self.n_envs, stop * self.n_envs) % (self.capacity * self.n_envs)
