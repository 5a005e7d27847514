"""Running statistics that set the scale of what networks see. Each pools the data of all training ranks.

For observations, pixels and rewards alike, a few outliers never change a scale, but large values that recur do.
"""

import math

import numpy as np

from rltf.distributed import world
from rltf.state import Stateful

RECURRING = 3  # A value must occur this many times before it affects a scale.


def pooled_moments(values: np.ndarray) -> tuple[int, np.ndarray, np.ndarray]:
    """Return the count, mean and sum of squared deviations of [count, size] values, over all training ranks."""
    sums = world().sum(np.append(values.sum(axis=0, dtype=np.float64), len(values)))
    mean = sums[:-1] / max(sums[-1], 1)
    centred = values - mean
    return int(sums[-1]), mean, world().sum((centred * centred).sum(axis=0))


class RunningMoments(Stateful):
    """The mean and standard deviation of all values so far, by the pairwise update of Chan et al. 1979."""

    saved: tuple[str, ...] = ("count", "mean", "variance")

    def __init__(self, size: int) -> None:
        self.count, self.mean, self.variance = 0, np.zeros(size), np.zeros(size)

    @property
    def std(self) -> np.ndarray:
        """The standard deviation, at least float32's rounding error, so that a constant's noise is not magnified."""
        return np.maximum(np.sqrt(self.variance), 1e-7 * np.abs(self.mean) + 1e-12)

    @property
    def scale(self) -> np.ndarray:
        """The factor that standardises a centred value."""
        return 1 / self.std

    def update(self, values: np.ndarray) -> None:
        """Add values, [count, size], together with those of the other training ranks."""
        count, mean, new_squares = pooled_moments(values)
        if not count:
            return
        total, shift = self.count + count, mean - self.mean
        squares = self.variance * self.count + new_squares + shift * shift * (self.count * count / total)
        self.count, self.mean, self.variance = total, self.mean + shift * (count / total), squares / total


class TrimmedMoments(RunningMoments):
    """The mean and standard deviation of each feature, leaving out its outliers, even those that came first.

    Values are summed in bins by their distance from a centre, each bin four times as far out as the last. Take the bin
    within which 99% of the values that differ from the centre lie. Values more than two bins beyond it, so at least 16
    times as far out, are outliers. They are included again as soon as they become common.
    """

    BINS, OUTLIER_SHARE, KEPT_BINS = 48, 0.01, 2
    RELATIVE_ROUNDING, ABSOLUTE_ROUNDING = 2.5e-7, 1e-14  # of float32, and of a zero that was computed in float64

    saved = (*RunningMoments.saved, "centre", "sums", "misplaced")

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.centre, self.misplaced = np.zeros(size), np.ones(size, bool)  # A misplaced centre is chosen again.
        self.sums = np.zeros((3, size, self.BINS))  # count, distance, squared distance; bin 0 holds rounding errors

    @property
    def scale(self) -> np.ndarray:
        """1 / std, or 0 for a feature that has hardly ever changed: the networks have not learned what it means."""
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
        if self.misplaced.any():  # Nearly all values are equally far out, so the centre may itself be an outlier.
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
        indices, distance = (bins + self.BINS * np.arange(len(self.centre))).ravel(), distance.ravel()
        sums = [np.bincount(indices, terms, self.sums[0].size) for terms in (None, distance, distance * distance)]
        return np.reshape(sums, self.sums.shape)


class RunningPeak(Stateful):
    """The three largest magnitudes so far, each from another block of steps. The two larger ones may be outliers."""

    BLOCK_STEPS = 32  # A burst of faulty readings within one block counts only once.

    saved = ("largest",)

    def __init__(self) -> None:
        self.largest = np.zeros(RECURRING)  # in rising order

    @property
    def usual(self) -> float:
        """The smallest nonzero one of the three largest magnitudes, or 0 if there is none yet."""
        return next((size for size in self.largest.tolist() if size), 0.0)

    def update(self, values: np.ndarray, trusted: float = 0.0) -> None:
        """Add values, [time, ...]. The magnitude `trusted` counts as if it had occurred three times."""
        peaks = np.maximum.reduceat(np.abs(values), np.arange(0, len(values), self.BLOCK_STEPS))
        ranks, by_rank = world(), np.zeros((world().size, RECURRING))
        by_rank[ranks.rank] = np.sort(np.append(peaks, [trusted] * RECURRING))[-RECURRING:]
        self.largest = np.sort(np.append(self.largest, ranks.sum(by_rank)))[-RECURRING:]


class RewardLimit(RunningPeak):
    """Caps a reward that is far larger than all others, until rewards of its size have occurred three times.

    A positive reward at termination is a goal, and is never capped. Other positive ones are capped near the return of
    the usual peak on every step, so the agent still seeks them. A real penalty recurs unsought, and is capped lower.
    """

    PRIZE_CAP, PENALTY_CAP = 100, 20  # times the usual peak

    def __init__(self, clip_rewards: bool) -> None:
        super().__init__()
        self._clip = 1.0 if clip_rewards else math.inf

    def track(self, reward: np.ndarray, terminated: np.ndarray) -> None:
        """Add steps, [time, environment]. If most steps are terminal, a terminal reward is not taken for a goal."""
        if world().size > 1 or np.abs(reward).max() > self.largest[0]:  # Most rounds bring no new peak.
            self.update(reward, 0.0 if terminated.mean() > 0.5 else float(reward.max(where=terminated, initial=0)))

    @property
    def bounds(self) -> tuple[float, float]:
        """The range that rewards are clipped to for learning. It is infinite without an outlier or `clip_rewards`."""
        if self.largest[-1] <= self.PENALTY_CAP * self.usual:
            return -self._clip, self._clip
        return -min(self.PENALTY_CAP * self.usual, self._clip), min(self.PRIZE_CAP * self.usual, self._clip)
