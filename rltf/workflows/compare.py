"""The final scores of groups of runs, by the interquartile mean (Agarwal et al. 2021)."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rltf.errors import UsageError, import_extra
from rltf.runs.results import RunGroup, find_groups, find_log

RESAMPLES = 10_000


class Score(NamedTuple):
    group: RunGroup
    runs: int  # how many of the group's runs have logged a score
    step: int
    iqm: float
    interval: tuple[float, float] | None  # 95%, by the percentile bootstrap over runs; None for one run


def compare(paths: Iterable[str | Path], column: str | None = None) -> tuple[str, list[Score]]:
    """Return the column that was compared, and the groups' scores from the highest down.

    The default column is the periodic evaluation if every started run has made one, and else the training return.
    Each group is scored at the last step that all its runs have logged.
    """
    stats, groups = import_extra("scipy.stats", "plot"), find_groups(paths)
    if column is None:
        started = [run for group in groups for run in group.runs if run.series("progress", "step", "step").size]
        evaluated = started and all(run.series("progress", "step", "eval_return_mean").size for run in started)
        column = "eval_return_mean" if evaluated else "return_mean"
    log, scores = find_log(groups, column), []
    for group in groups:
        if not (curves := group.curves(log, "step", column)):
            scores.append(Score(group, 0, 0, math.nan, None))
            continue
        step = min(steps[-1] for steps, _ in curves)
        finals = np.array([np.interp(step, *curve) for curve in curves])
        resampled = np.random.default_rng(0).choice(np.sort(finals), (RESAMPLES, len(finals)))
        low, high = np.percentile(stats.trim_mean(resampled, 0.25, axis=1), [2.5, 97.5])
        interval = (low, high) if len(finals) > 1 else None
        scores.append(Score(group, len(finals), int(step), float(stats.trim_mean(finals, 0.25)), interval))
    if not any(score.runs for score in scores):
        raise UsageError(f"no run has logged {column!r} so far")
    return column, sorted(scores, key=lambda score: -score.iqm if score.runs else math.inf)
