"""Derives independent random generators from the run's seed, and guards the process's global generators."""

import contextlib
import random
import threading
import warnings
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np


class RandomStreams:
    """Derives random generators from a seed by name, so that adding or using one never shifts another."""

    def __init__(self, seed: int, key: tuple[int, ...] = ()) -> None:
        self._seed, self._key = seed, key

    def child(self, name: str, index: int = 0) -> "RandomStreams":
        return RandomStreams(self._seed, (*self._key, zlib.crc32(name.encode()), index))

    def of_rank(self, rank: int) -> "RandomStreams":
        return self.child("rank", rank) if rank else self

    def generator(self, name: str, index: int = 0) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=self.child(name, index)._key))

    def seed(self, name: str, index: int = 0) -> int:
        """Return a seed for code that seeds itself. It has 31 bits, which is all that some simulators accept."""
        return int(self.generator(name, index).integers(2**31))


class GlobalRandomLock:
    """Makes threads take turns to swap their states into `np.random` and `random`, which the whole process shares."""

    def __init__(self) -> None:
        self.lock, self.patience = threading.RLock(), 10.0  # seconds

    def wait(self) -> bool:
        """Take the lock and return True, or give up after a timeout, since two environments may be in a deadlock."""
        if not (taken := self.lock.acquire(timeout=self.patience)) and self.patience:
            warnings.warn(
                f"An environment in another thread has been busy for {self.patience:g} s, so threads no longer take "
                "turns at np.random and random. Runs whose environments draw from those will not be repeatable.",
                stacklevel=1,
            )
            self.patience = 0
        return taken

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        taken = self.wait()
        try:
            yield
        finally:
            if taken:
                self.lock.release()


GLOBAL_GENERATORS = GlobalRandomLock()
# A stack of the states that `borrowed_random` has replaced. The last thread to leave restores the original one.
_replaced: list[Any] = []


@contextlib.contextmanager
def borrowed_random(state: tuple[Any, ...]) -> Iterator[None]:
    """Set the state of Python's `random` module for a block, and restore the caller's state afterwards."""
    with GLOBAL_GENERATORS.turn():
        _replaced.append(random.getstate())
        random.setstate(state)
    try:
        yield
    finally:
        with GLOBAL_GENERATORS.turn():
            random.setstate(_replaced.pop())


def seeded_random(seed: int) -> contextlib.AbstractContextManager[None]:
    """Seed Python's `random` module for a block. With threads, hold `GLOBAL_GENERATORS.turn()` around it too."""
    return borrowed_random(random.Random(seed).getstate())
