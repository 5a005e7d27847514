"""Random streams: one for each consumer, all from the run's seed."""

import contextlib
import random
import zlib
from collections.abc import Iterator

import numpy as np


class Streams:
    """Streams are keyed by name, so adding or using one consumer never shifts another."""

    def __init__(self, seed: int, key: tuple[int, ...] = ()) -> None:
        self._seed, self._key = seed, key

    def child(self, name: str, index: int = 0) -> "Streams":
        return Streams(self._seed, (*self._key, zlib.crc32(name.encode()), index))

    def of_rank(self, rank: int) -> "Streams":
        return self.child("rank", rank) if rank else self

    def generator(self, name: str, index: int = 0) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=self.child(name, index)._key))

    def seed(self, name: str, index: int = 0) -> int:
        """An integer for code that seeds itself. It has 31 bits, which is all that some simulators take."""
        return int(self.generator(name, index).integers(2**31))


@contextlib.contextmanager
def seeded_random(seed: int) -> Iterator[None]:
    """For others' code that draws from Python's `random` module. The caller's own sequence is left alone."""
    outer = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(outer)
