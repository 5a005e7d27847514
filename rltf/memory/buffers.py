"""An agent's memory: a store, the sampler that draws from it, and their allocation."""

import math
from typing import Any

import numpy as np

from rltf.errors import label
from rltf.machine import require_memory
from rltf.memory.priorities import PrioritizedSampler
from rltf.memory.samplers import UniformSampler
from rltf.memory.store import Store
from rltf.memory.transitions import TransitionReader, Transitions
from rltf.spaces import Frames
from rltf.state import State

LARGE_BYTES = 500_000_000  # A smaller store is allocated whole, and so is never copied.
GROWTH = 1.25  # the smallest growth factor, so that many short calls of `train` copy a large store only a few times


class Memory:
    """A store of up to `rows` rows, and its sampler. `sized_by` is the setting that an out-of-memory error names.

    A large store is allocated only for the steps that the run will take, and grows if the run is extended.
    It reaches its full size before it overwrites a step, so results do not depend on the allocation.
    """

    def __init__(
        self, store: Store, rows: int, sampler: UniformSampler[Any] | None = None, sized_by: str = "memory_size"
    ) -> None:
        self.store, self.sampler, self._rows, self._sized_by = store, sampler, rows, sized_by

    def make_room(self, head: float = math.inf) -> None:
        """Allocate enough rows to write up to row `head`."""
        store = self.store
        if store.capacity >= (needed := min(head + 2, self._rows)):
            return
        large = self._rows * store.row_bytes >= LARGE_BYTES
        rows = math.ceil(min(max(needed, GROWTH * store.capacity), self._rows)) if large else self._rows
        row_bytes = store.row_bytes + store.n_envs * getattr(self.sampler, "bytes_per_cell", 0)
        require_memory(rows * row_bytes, "the buffer", f"lower {label(self._sized_by)}")
        state = self.state_dict()
        store.reserve(rows)
        self.load_state_dict(state)

    def clear(self) -> None:
        self.store.clear()
        self.load_state_dict({})

    def state_dict(self) -> State:
        """Return the sampler's state. The store's rows are saved separately, since checkpoints share them."""
        return {} if self.sampler is None else self.sampler.state_dict()

    def load_state_dict(self, state: State) -> None:
        if self.sampler is not None:
            self.sampler.load_state_dict(state)


class ReplayBuffer(Memory):
    """Transitions from the newest `size` steps, drawn uniformly or, with `alpha`, by priority.

    One thread may store while another samples: `publish` fixes the steps that can be sampled, and up to `spare_rows`
    more rows fit before the next `publish` without overwriting any of them. Without `allocate`, call `make_room` first.
    """

    sampler: UniformSampler[Transitions]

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
        alpha: float | None = None,
        allocate: bool = True,
    ) -> None:
        store = Store(frame, action, obs_hist_len=obs_hist_len)
        self.reader = TransitionReader(store, n_step, gamma, clip_rewards)
        sampler = UniformSampler(self.reader, size) if alpha is None else PrioritizedSampler(self.reader, size, alpha)
        super().__init__(store, sampler.rows + spare_rows + obs_hist_len, sampler)
        self.store_frame, self.encode_recent_obs = store.store_frame, store.encode_recent_obs
        self.store_effect, self.publish, self.transitions = store.store_effect, sampler.publish, self.reader.read
        if allocate:
            self.make_room()

    def __len__(self) -> int:
        return len(self.sampler)

    def can_sample(self) -> bool:
        return len(self.sampler.window) > 0

    def sample(self, shape: int | tuple[int, ...], rng: np.random.Generator) -> Transitions:
        """Return a uniform batch of any shape. Observations are stacks, [*shape, time, ...]."""
        return self.reader.read(self.sampler.uniform_cells(shape, rng))
