"""Prioritised replay (Schaul et al. 2016), in its proportional variant."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rltf.memory.samplers import Batch, Reader, UniformSampler
from rltf.memory.store import SKIPPED
from rltf.state import State

FLOOR = 1e-6  # so that a transition with no error can still be drawn


class SumTree:
    """Sets and searches many leaves at once. Each sum is recomputed from its two children, so no error builds up.

    The tree stops at a level of `TOP` nodes, which one cumulative sum searches faster than NumPy walks 12 levels.
    """

    TOP = 4096

    def __init__(self, size: int) -> None:
        width = min(size, self.TOP)
        self._levels = [np.zeros(width)]  # from the top to the leaves
        while width < size:
            width *= 2
            self._levels.append(np.zeros(width))
        self.leaves = self._levels[-1]

    def set(self, indices: np.ndarray, values: Any) -> None:
        self.leaves[indices] = values
        for parents, children in zip(self._levels[-2::-1], self._levels[:0:-1], strict=True):
            indices = indices >> 1
            pairs = children.reshape(-1, 2).take(indices, axis=0)
            parents[indices] = pairs[:, 0] + pairs[:, 1]

    def find(self, fractions: np.ndarray) -> np.ndarray:
        """Return the leaves at which the cumulative sum passes these fractions of the total. No zero leaf is chosen."""
        top = self._levels[0]
        running = top.cumsum()
        mass = np.minimum(fractions * running[-1], np.nextafter(running[-1], 0))
        indices = running.searchsorted(mass, side="right")
        mass -= (running - top).take(indices)
        for level in self._levels[1:]:
            pairs = level.reshape(-1, 2).take(indices, axis=0)
            right = ((mass >= pairs[:, 0]) & (pairs[:, 1] > 0)) | (pairs[:, 0] == 0)  # Never enter a zero by rounding.
            mass -= pairs[:, 0] * right
            indices = 2 * indices + right
        return indices


class PrioritizedSampler(UniformSampler[Batch]):
    """Draws cells with probability proportional to |TD error|^alpha (eq. 1).

    Priorities change only in `publish` and `reprioritize`, which are called while no thread is sampling.
    """

    bytes_per_cell = 32  # The tree has up to four float64 nodes for each step.
    _covered: range  # the cells that have priorities
    _highest: float

    def __init__(self, reader: Reader[Batch], size: int, alpha: float = 0.6) -> None:
        super().__init__(reader, size)
        self._alpha = alpha
        self.load_state_dict({})

    def publish(self) -> None:
        """Give new cells the highest priority so far, and zero to those that have left the buffer."""
        super().publish()
        old, new = self._covered, self.window
        if new and new != old:
            gone, fresh = _difference(old, new), _difference(new, old)
            values = np.concatenate([np.zeros(len(gone)), self._highest * (self.store.take("end", fresh) != SKIPPED)])
            self._tree.set(np.concatenate([gone, fresh]) % self._cells, values)
            self._covered = new

    def draw(self, shape: tuple[int, int], rng: np.random.Generator, beta: float = 1.0) -> tuple[np.ndarray, Any]:
        """Each batch is stratified, and has importance weights with the exponent `beta` (section 3.4)."""
        batches, size = shape
        fractions = (np.arange(size)[:, None] + rng.random((size, batches))) / size
        indices = self._tree.find(fractions.ravel()).reshape(size, batches).T
        priorities = self._tree.leaves.take(indices)
        weights = (priorities.min(axis=1, keepdims=True) / priorities).astype(np.float32) ** np.float32(beta)
        return self._covered.start + (indices - self._covered.start) % self._cells, weights

    def reprioritize(self, cells: np.ndarray, errors: np.ndarray) -> None:
        priorities = (np.abs(errors.ravel()) + np.float32(FLOOR)) ** np.float32(self._alpha)
        self._highest = max(self._highest, float(priorities.max()))
        self._tree.set(cells.ravel() % self._cells, priorities)

    def state_dict(self) -> State:
        priorities = self._tree.leaves.take(np.arange(self._covered.start, self._covered.stop) % self._cells)
        return {"start": self._covered.start, "priorities": priorities.astype(np.float32), "highest": self._highest}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """If the store has become smaller, only the newest priorities are kept."""
        super().load_state_dict(state)
        start, priorities = state.get("start", 0), state.get("priorities", np.zeros(0))
        self._cells, stop = max(self.store.capacity * self.store.n_envs, 1), start + len(priorities)
        self._tree, self._highest = SumTree(self._cells), state.get("highest", 1.0)
        self._covered = range(max(start, stop - self._cells), stop)
        cells = np.arange(self._covered.start, stop)
        self._tree.set(cells % self._cells, priorities[cells - start])


def _difference(cells: range, others: range) -> np.ndarray:
    """Return the `cells` that are not among `others`."""
    before, after = min(cells.stop, others.start), max(cells.start, others.stop)
    return np.concatenate([np.arange(cells.start, before), np.arange(after, cells.stop)])
