"""Returns and advantages of steps laid out [time, environment]."""

import numpy as np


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


def explained_variance(predicted: np.ndarray, actual: np.ndarray) -> float:
    """1 for a perfect prediction, and 0 for one no better than a constant, or where there is nothing to explain."""
    variance = actual.var(dtype=np.float64)
    return float(1 - (actual - predicted).var(dtype=np.float64) / variance) if variance else 0.0
