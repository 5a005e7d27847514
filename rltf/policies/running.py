"""Running statistics that set the scale of what networks see. Each pools the data of all training ranks.

One rule holds for observations, pixels and rewards: a few outliers never set a scale, and values that recur do.
"""

import math

import numpy as np

from rltf.distributed import world
from rltf.state import Stateful

RECURRING = 3  # times that something must happen before it is taken for real


def pooled_moments(values: np.ndarray) -> tuple[int, np.ndarray, np.ndarray]:
    """The count, mean and summed squared deviation of [count, size] values, over all training ranks."""
    sums = world().sum(np.append(values.sum(axis=0, dtype=np.float64), len(values)))
    mean = sums[:-1] / max(sums[-1], 1)
    centred = values - mean
    return int(sums[-1]), mean, world().sum((centred * centred).sum(axis=0))


class RunningMoments(Stateful):
    """The mean and deviation of everything seen, by the pairwise update of Chan et al. 1979."""

    saved: tuple[str, ...] = ("count", "mean", "variance")

    def __init__(self, size: int) -> None:
        self.count, self.mean, self.variance = 0, np.zeros(size), np.zeros(size)

    @property
    def std(self) -> np.ndarray:
        """At least the rounding error of float32, so that a constant's last bits are not blown up into a signal."""
        return np.maximum(np.sqrt(self.variance), 1e-7 * np.abs(self.mean) + 1e-12)

    @property
    def scale(self) -> np.ndarray:
        """What standardising multiplies by."""
        return 1 / self.std

    def update(self, values: np.ndarray) -> None:
        """`values` is [count, size]. Those of all training ranks are taken in together."""
        count, mean, scatter = pooled_moments(values)
        if not count:
            return
        total, shift = self.count + count, mean - self.mean
        squares = self.variance * self.count + scatter + shift * shift * (self.count * count / total)
        self.count, self.mean, self.variance = total, self.mean + shift * (count / total), squares / total


class TrimmedMoments(RunningMoments):
    """The mean and standard deviation of each feature without its outliers, whenever those came.

    Values are summed in bins by their distance from a centre, each bin four times as far out as the last. Take the bin
    within which 99% of the values that differ from the centre lie. Values more than two bins beyond it, so at least 16
    times as far out, are outliers. They count again as soon as they are common.
    """

    BINS, OUTLIER_SHARE, KEPT_BINS = 48, 0.01, 2
    RELATIVE_ROUNDING, ABSOLUTE_ROUNDING = 2.5e-7, 1e-14  # of float32, and of a zero that was computed in float64

    saved = (*RunningMoments.saved, "centre", "sums", "misplaced")

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.centre, self.misplaced = np.zeros(size), np.ones(size, bool)  # A misplaced centre is chosen afresh.
        self.sums = np.zeros((3, size, self.BINS))  # of 1, the distance and its square. Bin 0 holds rounding errors.

    @property
    def scale(self) -> np.ndarray:
        """0 for a feature that has hardly ever moved. It has taught the networks nothing, so they must not react."""
        return (self.sums[0, :, 1:].sum(axis=1) >= RECURRING) / self.std

    def update(self, values: np.ndarray) -> None:
        if self.misplaced.any():
            median = world().broadcast(np.sort(values, axis=0)[len(values) // 2])
            self.centre[self.misplaced], self.sums[:, self.misplaced] = median[self.misplaced], 0
        self.sums += world().sum(self._binned(values))
        within = self.sums[0].cumsum(axis=1)
        self.count, total = int(within[:, -1].max()), within[:, -1:]
        moved = total - within[:, :1]
        outliers = np.minimum(np.ceil(self.OUTLIER_SHARE * moved), moved - 1).clip(0)
        first, last = (within > self.OUTLIER_SHARE * total).argmax(axis=1), (within >= total - outliers).argmax(axis=1)
        offset, self.variance = self._moments(0 * first, last + self.KEPT_BINS)
        self.mean, self.misplaced = self.centre + offset, (first > 0) & (last - first <= 1)
        if self.misplaced.any():  # Nearly all values are equally far out. Is the centre itself an outlier to them?
            offset, variance = self._moments(first, last)
            self.misplaced &= (variance > (self.RELATIVE_ROUNDING * offset) ** 2) & (offset**2 > 64**2 * variance)

    def _moments(self, first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean distance from the centre and the variance, over each feature's bins from first to last."""
        bins = np.arange(self.BINS)
        count, total, squares = np.einsum("sfb,fb->sf", self.sums, (bins >= first[:, None]) & (bins <= last[:, None]))
        return total / count, (squares / count - (total / count) ** 2).clip(0)

    def _binned(self, values: np.ndarray) -> np.ndarray:
        distance = values - self.centre
        bins = ((np.frexp(distance)[1] + self.BINS) >> 1).clip(1, self.BINS - 1)
        bins *= np.abs(distance) > self.RELATIVE_ROUNDING * np.abs(self.centre) + self.ABSOLUTE_ROUNDING
        places, distance = (bins + self.BINS * np.arange(len(self.centre))).ravel(), distance.ravel()
        sums = [np.bincount(places, terms, self.sums[0].size) for terms in (None, distance, distance * distance)]
        return np.reshape(sums, self.sums.shape)


class Peak(Stateful):
    """The largest magnitudes of three separate occasions. The least has recurred; the others may be outliers."""

    OCCASION = 32  # consecutive steps, so that a burst of faulty readings does not count as recurring

    saved = ("largest",)

    def __init__(self) -> None:
        self.largest = np.zeros(RECURRING)  # in rising order

    @property
    def usual(self) -> float:
        """The least of those magnitudes that is not zero, or 0 until there has been one."""
        return next((size for size in self.largest.tolist() if size), 0.0)

    def update(self, values: np.ndarray, believed: float = 0.0) -> None:
        """`values` is [time, ...]. A magnitude that is `believed` counts as if it had recurred."""
        peaks = np.maximum.reduceat(np.abs(values), np.arange(0, len(values), self.OCCASION))
        ranks, by_rank = world(), np.zeros((world().size, RECURRING))
        by_rank[ranks.rank] = np.sort(np.append(peaks, [believed] * RECURRING))[-RECURRING:]
        self.largest = np.sort(np.append(self.largest, ranks.sum(by_rank)))[-RECURRING:]


class RewardLimit(Peak):
    """Caps a reward that dwarfs all others until one like it has come on three occasions. Then it has its full weight.

    A prize that ends its episode is a goal, and is never capped. Any other is capped at about what the usual peak would
    sum to on every step, so a real one is still sought. A real penalty recurs by itself, and so is capped lower.
    """

    PRIZE_CAP, PENALTY_CAP = 100, 20  # times the usual peak

    def __init__(self, clip_rewards: bool) -> None:
        super().__init__()
        self._most = 1.0 if clip_rewards else math.inf

    def track(self, reward: np.ndarray, terminated: np.ndarray) -> None:
        """Take in new steps, [time, environment]. Where most steps end an episode, that says nothing of a prize."""
        self.update(reward, believed=0.0 if terminated.mean() > 0.5 else float(reward.max(where=terminated, initial=0)))

    @property
    def bounds(self) -> tuple[float, float]:
        """Learning clips rewards to these, which are infinite without an outlier or `clip_rewards`."""
        if self.largest[-1] <= self.PENALTY_CAP * self.usual:
            return -self._most, self._most
        return -min(self.PENALTY_CAP * self.usual, self._most), min(self.PRIZE_CAP * self.usual, self._most)
