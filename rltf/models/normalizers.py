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
    """The running standard deviation of the discounted sum of rewards, which is kept along time for each environment.

    It is at least `least_share` of that sum's mean, so that rewards which never vary are not divided by nothing.
    """

    saved: tuple[str, ...] = ("moments", "sums")

    def __init__(self, gamma: float, least_share: float = 0.0) -> None:
        self._gamma, self._least_share = gamma, least_share
        self.forget()

    def forget(self) -> None:
        self.moments, self.sums = RunningMoments(1), np.zeros(0)

    @property
    def std(self) -> float:
        """1 until there has been a reward."""
        moments = self.moments
        if not (moments.mean[0] or moments.variance[0]):
            return 1.0
        return float(max(moments.std[0], self._least_share * abs(moments.mean[0])))

    def update(self, reward: np.ndarray, end: np.ndarray, episodic: bool) -> None:
        """Both are [time, environment]. An `episodic` sum starts afresh with each episode."""
        real = end != SKIPPED
        kept = np.where(real, self._gamma * (end == RUNNING if episodic else 1), 1.0)  # of the sum, after each step
        first = self.sums if len(self.sums) == end.shape[1] else 0.0
        sums = accumulate(real * reward.astype(np.float64), np.vstack([np.ones(end.shape[1]), kept[:-1]]), first)
        self.sums = sums[-1] * kept[-1]
        self.moments.update(sums[real][:, None])


class RewardNormalizer(RewardScale):
    """Rewards as a policy-gradient model learns from them: within their limit and, if `normalize`, scaled."""

    saved = (*RewardScale.saved, "limit")

    def __init__(self, gamma: float, normalize: bool, clip_rewards: bool) -> None:
        super().__init__(gamma, least_share=0.1)
        self._normalize, self.limit = normalize, RewardLimit(clip_rewards)

    def track(self, reward: np.ndarray, end: np.ndarray) -> None:
        """Take in new steps, [time, environment]."""
        largest_so_far = min(self.limit.largest[-1], self.limit.bounds[1])
        self.limit.track(reward, end == TERMINATED)
        if largest_so_far > self.limit.bounds[1]:  # It came before there was any other to compare it with.
            self.forget()
        if self._normalize:
            self.update(self._clip(reward), end, episodic=True)

    def __call__(self, reward: np.ndarray) -> np.ndarray:
        """Unlike Baselines, it does not clip the quotient, which would undervalue rewards that are large and rare."""
        return self._clip(reward) / self.std

    def _clip(self, reward: np.ndarray) -> np.ndarray:
        return reward.clip(*self.limit.bounds)


class ReturnScale:
    """Lets critics predict normalised returns. This base leaves them as they are."""

    def track(self, targets: tf.Tensor) -> None:
        """Take in a batch of targets."""

    def normalize(self, returns: tf.Tensor) -> tf.Tensor:
        return returns

    def denormalize(self, outputs: tf.Tensor) -> tf.Tensor:
        return outputs


class ReturnNormalizer(ReturnScale):
    """The targets' moving mean and deviation (van Hasselt et al. 2016, eq. 4); with `preserved` networks, Pop-Art."""

    STEP = 3e-4  # the paper's beta: the statistics cover the last few thousand batches
    LEAST_STD = 1e-4  # times the mean's size, if that is above 1, so that equal targets are not divided by nothing

    def __init__(self, preserved: Sequence[Weights] = ()) -> None:
        self.moments = tf.Variable([0.0, 1.0, 0.0], trainable=False)  # mean, deviation, and the weight behind them
        self._preserved = preserved

    def track(self, targets: tf.Tensor) -> None:
        mean, std, weight = tf.unstack(self.moments)
        weight += self.STEP * (1 - weight)
        step = self.STEP / weight  # 1 at first, so that the initial values leave no trace
        new_mean = mean + step * (mean_over_ranks([tf.reduce_mean(targets)])[0] - mean)
        (spread,) = mean_over_ranks([tf.reduce_mean((targets - new_mean) ** 2)])
        variance = (1 - step) * (std**2 + (mean - new_mean) ** 2) + step * spread
        new_std = tf.maximum(tf.sqrt(variance), self.LEAST_STD * tf.maximum(tf.abs(new_mean), 1.0))
        self.moments.assign(tf.stack([new_mean, new_std, weight]))
        for weights in self._preserved:
            # Proposition 1: W <- W std / new_std and b <- (b std + mean - new_mean) / new_std keep every output.
            biases = weights.layout.mask("head_bias")
            places = np.flatnonzero(weights.layout.mask("head_kernel") + biases)
            head = tf.gather(weights.variable.read_value(), places)
            head = (head * std + biases[places] * (mean - new_mean)) / new_std
            weights.variable.assign(tf.tensor_scatter_nd_update(weights.variable, places[:, None], head))

    def normalize(self, returns: tf.Tensor) -> tf.Tensor:
        return (returns - self.moments[0]) / self.moments[1]

    def denormalize(self, outputs: tf.Tensor) -> tf.Tensor:
        return outputs * self.moments[1] + self.moments[0]

    def state_dict(self) -> State:
        return {"moments": self.moments.numpy()}

    def load_state_dict(self, state: State) -> None:
        self.moments.assign(state["moments"])
