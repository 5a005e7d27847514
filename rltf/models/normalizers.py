"""Normalisers of rewards and of returns."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rltf.backend import mean_over_ranks, tf
from rltf.formulas import accumulate
from rltf.memory import RUNNING, SKIPPED, TERMINATED
from rltf.networks import Weights
from rltf.policies.running import RewardLimit, RunningMoments
from rltf.state import State, Stateful


class RewardScale(Stateful):
    """The running standard deviation of each environment's discounted sum of past rewards.

    It is at least `min_ratio` times that sum's mean, so that constant rewards are not divided by zero.
    """

    saved: tuple[str, ...] = ("moments", "sums")

    def __init__(self, gamma: float, min_ratio: float = 0.0) -> None:
        self._gamma, self._min_ratio = gamma, min_ratio
        self.forget()

    def forget(self) -> None:
        self.moments, self.sums = RunningMoments(1), np.zeros(0)

    @property
    def std(self) -> float:
        """The standard deviation, which is 1 until there has been a nonzero reward."""
        moments = self.moments
        if not (moments.mean[0] or moments.variance[0]):
            return 1.0
        return float(max(moments.std[0], self._min_ratio * abs(moments.mean[0])))

    def update(self, reward: np.ndarray, end: np.ndarray, episodic: bool) -> None:
        """Add steps, [time, environment]. An `episodic` sum restarts with each episode."""
        valid = end != SKIPPED
        kept = np.where(valid, self._gamma * (end == RUNNING if episodic else 1), 1.0)  # the discount after each step
        first = self.sums if len(self.sums) == end.shape[1] else 0.0
        sums = accumulate(valid * reward.astype(np.float64), np.vstack([np.ones(end.shape[1]), kept[:-1]]), first)
        self.sums = sums[-1] * kept[-1]
        self.moments.update(sums[valid][:, None])


class RewardNormalizer(RewardScale):
    """Caps outlying rewards for a policy-gradient model and, if `normalize`, divides rewards by `std`."""

    saved = (*RewardScale.saved, "limit")

    def __init__(self, gamma: float, normalize: bool, clip_rewards: bool) -> None:
        super().__init__(gamma, min_ratio=0.1)
        self._normalize, self.limit = normalize, RewardLimit(clip_rewards)

    def track(self, reward: np.ndarray, end: np.ndarray) -> None:
        """Update the limit and the scale with new steps, [time, environment]."""
        largest_so_far = min(self.limit.largest[-1], self.limit.bounds[1])
        self.limit.track(reward, end == TERMINATED)
        if largest_so_far > self.limit.bounds[1]:  # An earlier reward has turned out to be an outlier: start again.
            self.forget()
        if self._normalize:
            self.update(reward.clip(*self.limit.bounds), end, episodic=True)

    def __call__(self, reward: np.ndarray) -> np.ndarray:
        """Unlike Baselines, this does not clip the scaled reward, which would undervalue large, rare rewards."""
        return reward.clip(*self.limit.bounds) / self.std


class RawReturns:
    """Stands in for `ReturnNormalizer` when returns are not normalised."""

    def track(self, targets: tf.Tensor) -> None:
        """Update the statistics with a batch of targets."""

    def normalize(self, returns: tf.Tensor) -> tf.Tensor:
        return returns

    def denormalize(self, outputs: tf.Tensor) -> tf.Tensor:
        return outputs


class ReturnNormalizer(RawReturns):
    """Normalises returns by the targets' moving mean and standard deviation (van Hasselt et al. 2016, eq. 4).

    The last layers of the `preserved` networks are rescaled so that their predictions do not change. That is Pop-Art.
    """

    STEP = 3e-4  # the paper's beta: the statistics cover the last few thousand batches
    MIN_STD = 1e-4  # times max(|mean|, 1), so that equal targets are not divided by zero

    def __init__(self, preserved: Sequence[Weights] = ()) -> None:
        self.moments = tf.Variable([0.0, 1.0, 0.0], trainable=False)  # mean, std, and the bias correction's weight
        self._preserved = preserved

    def track(self, targets: tf.Tensor) -> None:
        mean, std, weight = tf.unstack(self.moments)
        weight += self.STEP * (1 - weight)
        step = self.STEP / weight  # 1 at first, so that the initial values leave no trace
        new_mean = mean + step * (mean_over_ranks([tf.reduce_mean(targets)])[0] - mean)
        (spread,) = mean_over_ranks([tf.reduce_mean((targets - new_mean) ** 2)])
        variance = (1 - step) * (std**2 + (mean - new_mean) ** 2) + step * spread
        new_std = tf.maximum(tf.sqrt(variance), self.MIN_STD * tf.maximum(tf.abs(new_mean), 1.0))
        self.moments.assign(tf.stack([new_mean, new_std, weight]))
        for weights in self._preserved:
            # Proposition 1: W <- W std / new_std and b <- (b std + mean - new_mean) / new_std keep every output.
            biases = weights.layout.mask("head_bias")
            indices = np.flatnonzero(weights.layout.mask("head_kernel") + biases)
            head = tf.gather(weights.variable.read_value(), indices)
            head = (head * std + biases[indices] * (mean - new_mean)) / new_std
            weights.variable.assign(tf.tensor_scatter_nd_update(weights.variable, indices[:, None], head))

    def normalize(self, returns: tf.Tensor) -> tf.Tensor:
        return (returns - self.moments[0]) / self.moments[1]

    def denormalize(self, outputs: tf.Tensor) -> tf.Tensor:
        return outputs * self.moments[1] + self.moments[0]

    def state_dict(self) -> State:
        return {"moments": self.moments.numpy()}

    def load_state_dict(self, state: State) -> None:
        self.moments.assign(state["moments"])
