"""Running statistics that set the scale of what networks see. Each pools the data of all training ranks.

One rule holds for observations, pixels and rewards: a few outliers never set a scale, and values that recur do.
"""

import math

import numpy as np

from rltf.distributed import world
from rltf.state import Stateful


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

    Values are summed in bins by their distance from the first batch's median, each bin four times as far out as the
    last. Take the bin within which 99% of the values that differ from that median lie. Values more than two bins
    beyond it, so at least 16 times as far out, are outliers. They count again as soon as they are common.
    """

    BINS, OUTLIER_SHARE, KEPT_BINS = 48, 0.01, 2
    RELATIVE_ROUNDING, ABSOLUTE_ROUNDING = 2.5e-7, 1e-14  # of float32, and of a zero that was computed in float64

    saved = (*RunningMoments.saved, "median", "sums")

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.median = np.zeros(size)
        self.sums = np.zeros((3, size, self.BINS))  # of 1, the distance and its square. Bin 0 holds rounding errors.

    @property
    def scale(self) -> np.ndarray:
        """0 for a feature that has never varied. It has taught the networks nothing, so they must not react to it."""
        return self.sums[0, :, 1:].any(axis=1) / self.std

    def update(self, values: np.ndarray) -> None:
        if not self.count:
            self.median = world().broadcast(np.sort(values, axis=0)[len(values) // 2].astype(np.float64))
        self.sums += world().sum(self._binned(values))
        self.count = int(self.sums[0, 0].sum())
        within = self.sums[0].cumsum(axis=1)
        moved = self.count - within[:, :1]
        outliers = np.minimum(np.ceil(self.OUTLIER_SHARE * moved), moved - 1).clip(0)
        last_bin = (within >= self.count - outliers).argmax(axis=1) + self.KEPT_BINS
        count, total, squares = np.einsum("sfb,fb->sf", self.sums, np.arange(self.BINS) <= last_bin[:, None])
        self.mean, self.variance = self.median + total / count, (squares / count - (total / count) ** 2).clip(0)

    def _binned(self, values: np.ndarray) -> np.ndarray:
        distance = values - self.median
        bins = ((np.frexp(distance)[1] + self.BINS) >> 1).clip(1, self.BINS - 1)
        bins *= np.abs(distance) > self.RELATIVE_ROUNDING * np.abs(self.median) + self.ABSOLUTE_ROUNDING
        places, distance = (bins + self.BINS * np.arange(len(self.median))).ravel(), distance.ravel()
        sums = [np.bincount(places, terms, self.sums[0].size) for terms in (None, distance, distance * distance)]
        return np.reshape(sums, self.sums.shape)


class Peak(Stateful):
    """The three largest magnitudes so far. The least of them has recurred, and the other two may be outliers."""

    saved = ("largest",)

    def __init__(self) -> None:
        self.largest = np.zeros(3)  # in rising order

    @property
    def usual(self) -> float:
        """The third largest magnitude, or the least of fewer that are not zero. 0 until there has been one."""
        return next((size for size in self.largest.tolist() if size), 0.0)

    def update(self, values: np.ndarray) -> None:
        ranks, by_rank = world(), np.zeros((world().size, 3))
        by_rank[ranks.rank] = np.sort(np.append(np.abs(values), [0, 0, 0]))[-3:]
        self.largest = np.sort(np.append(self.largest, ranks.sum(by_rank)))[-3:]


class RewardLimit(Peak):
    """Caps a reward that dwarfs all others until one like it has come three times. Then it has its full weight.

    A prize is capped at about what the largest usual reward would sum to if it came on every step, so a real one is
    still sought. A penalty is capped lower, since a real one recurs when it is not avoided.
    """

    OUTLIER, PRIZE_CAP, PENALTY_CAP = 2000, 100, 10  # all times the usual peak

    def __init__(self, clip_rewards: bool) -> None:
        super().__init__()
        self._most = 1.0 if clip_rewards else math.inf

    def is_outlier(self, reward: np.ndarray | float) -> np.ndarray:
        return np.abs(reward) > (self.OUTLIER * self.usual or math.inf)

    @property
    def bounds(self) -> tuple[float, float]:
        """Learning clips rewards to these, which are infinite without an outlier or `clip_rewards`."""
        if not self.is_outlier(self.largest[-1]):
            return -self._most, self._most
        believed = float(self.largest[~self.is_outlier(self.largest)].max())
        penalty, prize = (
            min(max(cap * self.usual, believed), self._most) for cap in (self.PENALTY_CAP, self.PRIZE_CAP)
        )
        return -penalty, prize
