"""What agents with a replay buffer share: how large the buffer is."""

import math

from rltf.agents.core.agent import Agent
from rltf.memory import PrioritizedReplayBuffer

LARGE_BUFFER_BYTES = 500_000_000  # A smaller buffer is allocated whole, and so is never copied.
COPY_BYTES = 32_000_000  # moved at a time into a larger buffer
GROWTH = 1.25  # at least, so that many short calls of `train` copy the buffer only a few times


class ReplayAgent(Agent):
    """A large buffer is allocated only for the steps that the run will take, and grows if the run is extended.

    It reaches `memory_size` before it would drop a step, so results do not depend on the allocation.
    """

    rows_seen = 0  # of the buffer, at the last hand-over
    _target = 0  # the step that the buffer last grew for
    _room: float = math.inf  # rows that fit before the buffer has to grow

    @property
    def longest_episode(self) -> int:
        """With `realtime` a round is an episode, and this is the longest that the buffer leaves room for."""
        return self.config.round_steps or max(self.config.memory_size // 4, 1)

    def buffer_size(self) -> tuple[int, int]:
        """For `build_memory`: the steps to hold on this rank, and the spare rows that a round may write beside them."""
        config = self.config
        size = math.ceil(config.memory_size / self.ranks.size)
        rows = max(self._rows_by(self._target), math.ceil(GROWTH * self.rows_seen))
        if size * self.environments.observations.nbytes < LARGE_BUFFER_BYTES or rows * config.n_envs >= size:
            self._room = math.inf
            return size, self.round_rows
        self._room = rows
        return rows * config.n_envs, 0

    def make_room(self, target: int) -> None:
        old, room = self.memory, self._room
        if self._rows_by(target) <= room:
            return
        self._target = target
        try:
            new = self.build_memory()
        except BaseException:
            self._target, self._room = 0, room
            raise
        chunk = max(COPY_BYTES // old.row_bytes, 1)
        for start in range(old.first, old.head, chunk):
            new.import_rows(start, old.export_rows(start, min(start + chunk, old.head)))
        if isinstance(new, PrioritizedReplayBuffer):
            new.load_state_dict(old.state_dict())
        self.memory = new

    def _rows_by(self, target: int) -> int:
        """How many rows the buffer has taken when a run to step `target`, or to `max_steps`, has ended."""
        config = self.config
        target = max(target, config.max_steps)
        last_round = min(self.round_rows, config.longest_overrun(target)) if config.realtime else self.round_rows
        held = self.rows_seen + self.progress.unsettled
        return held + math.ceil(max(target - self.step, 0) / config.total_envs) + last_round
