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

    def set(self, places: np.ndarray, values: Any) -> None:
        self.leaves[places] = values
        for parents, children in zip(self._levels[-2::-1], self._levels[:0:-1], strict=True):
            places = places >> 1
            pairs = children.reshape(-1, 2).take(places, axis=0)
            parents[places] = pairs[:, 0] + pairs[:, 1]

    def find(self, shares: np.ndarray) -> np.ndarray:
        """The leaves at which the running sum passes these shares, in [0, 1), of the total. None of them is zero."""
        top = self._levels[0]
        running = top.cumsum()
        mass = np.minimum(shares * running[-1], np.nextafter(running[-1], 0))
        places = running.searchsorted(mass, side="right")
        mass -= (running - top).take(places)
        for level in self._levels[1:]:
            pairs = level.reshape(-1, 2).take(places, axis=0)
            right = ((mass >= pairs[:, 0]) & (pairs[:, 1] > 0)) | (pairs[:, 0] == 0)  # whatever rounding did to mass
            mass -= pairs[:, 0] * right
            places = 2 * places + right
        return places


class PrioritizedSampler(UniformSampler[Batch]):
    """Draws whatever its reader reads with probability proportional to |TD error|^alpha (eq. 1).

    Priorities change only in `publish` and `reprioritize`, which belong to the hand-over.
    """

    bytes_per_cell = 32  # The tree has up to four float64 nodes for each step.
    _covered: range  # the cells that have priorities
    _highest: float

    def __init__(self, reader: Reader[Batch], size: int, alpha: float = 0.6) -> None:
        super().__init__(reader, size)
        self._alpha = alpha
        self.load_state_dict({})

    def publish(self) -> None:
        """Give new cells the highest priority so far, and those that have left the buffer none."""
        super().publish()
        old, new = self._covered, self.window
        if new and new != old:
            kept = range(max(old.start, new.start), max(min(old.stop, new.stop), old.start, new.start))
            gone, fresh = (_outside(whole, kept) for whole in (old, new))
            values = np.concatenate([np.zeros(len(gone)), self._highest * (self.store.take("end", fresh) != SKIPPED)])
            self._tree.set(np.concatenate([gone, fresh]) % self._cells, values)
            self._covered = new

    def draw(self, shape: tuple[int, int], rng: np.random.Generator, beta: float = 1.0) -> tuple[np.ndarray, Batch]:
        """Each batch is stratified, and has importance weights with the exponent `beta` (section 3.4)."""
        batches, size = shape
        shares = (np.arange(size)[:, None] + rng.random((size, batches))) / size
        places = self._tree.find(shares.ravel()).reshape(size, batches).T
        priorities = self._tree.leaves.take(places)
        weights = (priorities.min(axis=1, keepdims=True) / priorities).astype(np.float32) ** np.float32(beta)
        cells = self._covered.start + (places - self._covered.start) % self._cells
        return cells, self.reader.read(cells, weights)

    def reprioritize(self, cells: np.ndarray, errors: np.ndarray) -> None:
        priorities = (np.abs(errors.ravel()) + np.float32(FLOOR)) ** np.float32(self._alpha)
        self._highest = max(self._highest, float(priorities.max()))
        self._tree.set(cells.ravel() % self._cells, priorities)

    def state_dict(self) -> State:
        priorities = self._tree.leaves.take(np.arange(self._covered.start, self._covered.stop) % self._cells)
        return {"start": self._covered.start, "priorities": priorities.astype(np.float32), "highest": self._highest}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """A store that is now smaller keeps the newest priorities."""
        super().load_state_dict(state)
        start, priorities = state.get("start", 0), state.get("priorities", np.zeros(0))
        self._cells, stop = max(self.store.capacity * self.store.n_envs, 1), start + len(priorities)
        self._tree, self._highest = SumTree(self._cells), state.get("highest", 1.0)
        self._covered = range(max(start, stop - self._cells), stop)
        cells = np.arange(self._covered.start, stop)
        self._tree.set(cells % self._cells, priorities[cells - start])


def _outside(whole: range, part: range) -> np.ndarray:
    if not part:
        return np.arange(whole.start, whole.stop)
    return np.concatenate([np.arange(whole.start, part.start), np.arange(part.stop, whole.stop)])
