"""A sampler chooses cells of a store, and its reader makes a batch of them. Any sampler combines with any reader."""

from collections.abc import Mapping
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from rltf.memory.store import SKIPPED, Store
from rltf.state import Stateful

Batch = TypeVar("Batch", covariant=True)


class Reader(Protocol[Batch]):
    store: Store
    rows_needed: int  # how many complete rows a read needs, counting the row of its first cell
    masks_skipped: bool  # whether its batches give zero weight to SKIPPED steps

    def read(self, cells: np.ndarray, weights: np.ndarray | None = None) -> Batch:
        """Return the batch that starts at these cells, with these importance weights."""


class UniformSampler(Stateful, Generic[Batch]):
    """Draws uniformly from the newest `size` steps.

    One thread may store while another samples, since `publish` fixes the cells that can be drawn.
    """

    bytes_per_cell = 0

    def __init__(self, reader: Reader[Batch], size: int) -> None:
        self.reader, self.store, self.rows = reader, reader.store, -(-size // reader.store.n_envs)
        self._published: range | None = None

    def __len__(self) -> int:
        """Return the number of steps that are held for sampling."""
        return min(self.store.head - self.store.first, self.rows) * self.store.n_envs

    @property
    def window(self) -> range:
        """The cells that can be drawn."""
        return self._readable() if self._published is None else self._published

    def publish(self) -> None:
        self._published = self._readable()

    def uniform_cells(self, shape: int | tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        if not (window := self.window):
            raise ValueError("the buffer holds no whole transition yet")
        cells, may_skip = rng.integers(window.start, window.stop, shape), self.store.has_skipped
        while may_skip and not self.reader.masks_skipped and (redraw := self.store.take("end", cells) == SKIPPED).any():
            cells[redraw] = rng.integers(window.start, window.stop, redraw.sum())
        return cells

    def draw(self, shape: tuple[int, int], rng: np.random.Generator, beta: float = 1.0) -> tuple[np.ndarray, Any]:
        """Return the arguments of `reader.read`: cells, [batches, batch size], and any importance weights."""
        return self.uniform_cells(shape, rng), None

    def reprioritize(self, cells: np.ndarray, errors: np.ndarray) -> None:
        """Set priorities from the TD errors of cells drawn since the last `publish`. A repeated cell keeps its last."""

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Call this after the store has been loaded or resized. An empty state resets the sampler."""
        self._published = None

    def _readable(self) -> range:
        store = self.store
        start, stop = max(store.head - self.rows, store.first_readable), store.head - self.reader.rows_needed + 1
        return range(start * store.n_envs, stop * store.n_envs)
