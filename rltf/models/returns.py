"""Returns and advantages of steps laid out [time, environment]."""

from __future__ import annotations

import numpy as np

from rltf.backend import tf
from rltf.memory.segments import Segments


def accumulate(terms: np.ndarray, factors: np.ndarray, start: np.ndarray | float = 0.0) -> np.ndarray:
    """x[t] = terms[t] + factors[t] x[t - 1], from x[-1] = `start`."""
    sums, total = np.empty_like(terms), start
    for time, (term, factor) in enumerate(zip(terms, factors, strict=True)):
        sums[time] = total = term + factor * total
    return sums


def generalized_advantages(
    reward: np.ndarray, value: np.ndarray, next_value: np.ndarray, discount: np.ndarray, trace: np.ndarray
) -> np.ndarray:
    """GAE (Schulman et al. 2017, eq. 11 and 12).

    `discount` is gamma, or 0 after a terminal step. `trace` is gamma lambda, or 0 wherever the next step belongs to
    another return. At a time limit only the trace is 0, so the return bootstraps from `next_value`.
    """
    delta = reward + discount * next_value - value
    return accumulate(delta[::-1], trace[::-1])[::-1]


def retrace(batch: Segments, q: tf.Tensor, next_value: tf.Tensor, trace: tf.Tensor) -> tf.Tensor:
    """Q_ret[t] = r[t] + gamma V[t + 1] + gamma trace[t + 1] (Q_ret[t + 1] - Q[t + 1]) (Wang et al. 2017, eq. 5).

    The last term is dropped after the last step of an episode or of the segment. The result takes no gradient.
    """

    def later(x: tf.Tensor, steps: int) -> tf.Tensor:
        return tf.pad(x[steps:], [(0, steps), (0, 0)])

    error = batch.reward + batch.discount * next_value - q
    factor = batch.discount * batch.continues[1:] * later(trace, 1)
    reach = 1
    while reach < q.shape[0]:  # error[t] += factor[t] error[t + 1] from the end back, in log2(time) passes
        error, factor, reach = error + factor * later(error, reach), factor * later(factor, reach), 2 * reach
    return tf.stop_gradient(q + error)


def explained_variance(predicted: np.ndarray, actual: np.ndarray) -> float:
    """1 for a perfect prediction, and 0 for one no better than a constant, or where there is nothing to explain."""
    variance = actual.var(dtype=np.float64)
    return float(1 - (actual - predicted).var(dtype=np.float64) / variance) if variance else 0.0
