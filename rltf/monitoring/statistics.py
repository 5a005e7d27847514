"""What a run has measured since its last row, and over its last episodes."""

import itertools
import math
from collections.abc import Iterable, Mapping
from statistics import fmean

import numpy as np

from rltf.distributed import world
from rltf.envs.episodes import SUCCESS, Episode
from rltf.state import State, is_peak

RECENT_EPISODES = 100


def info_column(key: str) -> str:
    """The column for a key of an episode's info. Control characters, which would break a header, are escaped."""
    return "success_rate" if key == SUCCESS else f"info_{key if key.isprintable() else repr(key)[1:-1]}"


def info_means(infos: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Each key's mean over the episodes that reported it, by column name."""
    values: dict[str, list[float]] = {}
    for info in infos:
        for key, value in info.items():
            values.setdefault(info_column(key), []).append(value)
    return {name: sum(column) / len(column) for name, column in values.items()}


class Statistics:
    def __init__(self, peaks: bool = False) -> None:
        """With `peaks`, a name that ends in _max is one."""
        self._peaks, self.episodes = peaks, 0
        self._recent: list[tuple[float, int, dict[str, float]]] = []
        self._best: float | None = None
        self._sums: dict[str, list[float]] = {}  # count, sum, and for a spread the sum of squares

    def add(self, name: str, total: float, count: float = 1) -> None:
        """Add `count` values that sum to `total`. The next row shows their mean, or for a peak the largest."""
        sums = self._sums.setdefault(name, [0.0, 0.0])
        if not (self._peaks and is_peak(name)):
            sums[:] = sums[0] + count, sums[1] + total
        elif count:
            sums[:] = 1.0, max(total, sums[1]) if sums[0] else total

    def add_spread(self, name: str, values: np.ndarray) -> None:
        """The next row shows their mean and deviation."""
        values = values.astype(np.float64).ravel()
        sums = self._sums.setdefault(name, [0.0, 0.0, 0.0])
        sums[0] += values.size
        sums[1] += float(values.sum())
        sums[2] += float(values.dot(values))

    def pool(self) -> None:
        """Replace this rank's sums by those of all training ranks."""
        ranks = world()
        tables, self._sums = ranks.gather(self._sums)[: ranks.size - ranks.tests], {}
        for name, (count, total, *squares) in itertools.chain.from_iterable(table.items() for table in tables):
            if squares:
                self._sums[name] = np.add(self._sums.get(name, 0.0), [count, total, *squares]).tolist()
            else:
                self.add(name, total, count)

    def add_episodes(self, episodes: list[Episode]) -> None:
        self.episodes += len(episodes)
        self._recent += [(episode.return_, episode.length, episode.info) for episode in episodes]
        del self._recent[:-RECENT_EPISODES]
        if episodes and len(self._recent) == RECENT_EPISODES:
            self._best = max(self.return_mean, -math.inf if self._best is None else self._best)

    @property
    def return_mean(self) -> float:
        return fmean([episode[0] for episode in self._recent]) if self._recent else math.nan

    def take_row(self) -> dict[str, float]:
        """The statistics that have a value so far. The interval's means start afresh."""
        row: dict[str, float] = {"episodes": self.episodes}
        if self._recent:
            _, lengths, infos = zip(*self._recent, strict=True)
            row |= {"return_mean": self.return_mean, "length_mean": fmean(lengths)}
            # A mean of fewer episodes would be a lucky start, so until there are enough it is the mean so far.
            row |= {"best_return_mean": self.return_mean if self._best is None else self._best, **info_means(infos)}
        return row | self.take_means()

    def take_means(self) -> dict[str, float]:
        row: dict[str, float] = {}
        for name, (count, total, *squares) in sorted(self._sums.items()):
            if count and squares:
                mean = total / count
                row |= {f"{name}_mean": mean, f"{name}_std": math.sqrt(max(squares[0] / count - mean * mean, 0))}
            elif count:
                row[name] = total / count
        self._sums = {}
        return row

    def state_dict(self) -> State:
        sums = {name: list(values) for name, values in self._sums.items()}
        return {"episodes": self.episodes, "recent": list(self._recent), "best": self._best, "sums": sums}

    def load_state_dict(self, state: State) -> None:
        self.episodes, self._recent, self._best, self._sums = (
            state[key] for key in ("episodes", "recent", "best", "sums")
        )
