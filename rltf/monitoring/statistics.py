"""Accumulates a run's statistics between rows of progress.csv, and over its most recent episodes."""

import itertools
import math
from collections.abc import Iterable, Mapping
from statistics import fmean

import numpy as np

from rltf.distributed import world
from rltf.envs.episodes import SUCCESS, Episode
from rltf.state import Stateful, is_peak

RECENT_EPISODES = 100


def info_column(key: str) -> str:
    """Return the column for a key of an episode's info, with control characters escaped to keep the header whole."""
    return "success_rate" if key == SUCCESS else f"info_{key if key.isprintable() else repr(key)[1:-1]}"


def info_means(infos: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Return each key's mean over the episodes that reported it, by column name."""
    values: dict[str, list[float]] = {}
    for info in infos:
        for key, value in info.items():
            values.setdefault(info_column(key), []).append(value)
    return {name: sum(column) / len(column) for name, column in values.items()}


class Statistics(Stateful):
    """With `peaks`, a statistic whose name ends in _max is logged as its largest value, and not as its mean."""

    saved = ("episodes", "recent", "best", "sums")

    def __init__(self, peaks: bool = False) -> None:
        self._peaks, self.episodes = peaks, 0
        self.recent: list[tuple[float, int, dict[str, float]]] = []  # each episode's return, length and info
        self.best: float | None = None  # the highest mean return over RECENT_EPISODES episodes
        self.sums: dict[str, list[float]] = {}  # count, sum, and for `add_spread` the sum of squares

    def add(self, name: str, total: float, count: float = 1) -> None:
        """Add `count` values that sum to `total`. The next row shows their mean, or for a peak the largest."""
        sums = self.sums.setdefault(name, [0.0, 0.0])
        if not (self._peaks and is_peak(name)):
            sums[:] = sums[0] + count, sums[1] + total
        elif count:
            sums[:] = 1.0, max(total, sums[1]) if sums[0] else total

    def add_spread(self, name: str, values: np.ndarray) -> None:
        """Add values whose mean and standard deviation the next row shows."""
        values = values.astype(np.float64).ravel()
        sums = self.sums.setdefault(name, [0.0, 0.0, 0.0])
        sums[0] += values.size
        sums[1] += float(values.sum())
        sums[2] += float(values.dot(values))

    def pool(self) -> None:
        """Replace this rank's sums by those of all training ranks."""
        ranks = world()
        tables, self.sums = ranks.gather(self.sums)[: ranks.size - ranks.tests], {}
        for name, (count, total, *squares) in itertools.chain.from_iterable(table.items() for table in tables):
            if squares:
                self.sums[name] = np.add(self.sums.get(name, 0.0), [count, total, *squares]).tolist()
            else:
                self.add(name, total, count)

    def add_episodes(self, episodes: list[Episode]) -> None:
        self.episodes += len(episodes)
        self.recent += [(episode.return_, episode.length, episode.info) for episode in episodes]
        del self.recent[:-RECENT_EPISODES]
        if episodes and len(self.recent) == RECENT_EPISODES:
            self.best = max(self.return_mean, -math.inf if self.best is None else self.best)

    @property
    def return_mean(self) -> float:
        return fmean([episode[0] for episode in self.recent]) if self.recent else math.nan

    def take_row(self) -> dict[str, float]:
        """Return the statistics that have a value so far, and start new means for the next row."""
        row: dict[str, float] = {"episodes": self.episodes}
        if self.recent:
            _, lengths, infos = zip(*self.recent, strict=True)
            row |= {"return_mean": self.return_mean, "length_mean": fmean(lengths)}
            # The best mean of only a few episodes would be luck, so until there are enough this is the mean so far.
            row |= {"best_return_mean": self.return_mean if self.best is None else self.best, **info_means(infos)}
        return row | self.take_means()

    def take_means(self) -> dict[str, float]:
        row: dict[str, float] = {}
        for name, (count, total, *squares) in sorted(self.sums.items()):
            if count and squares:
                mean = total / count
                row |= {f"{name}_mean": mean, f"{name}_std": math.sqrt(max(squares[0] / count - mean * mean, 0))}
            elif count:
                row[name] = total / count
        self.sums = {}
        return row
