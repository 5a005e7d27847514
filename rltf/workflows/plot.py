"""Learning curves: the mean over each group's runs, with its confidence band."""

import itertools
import math
import textwrap
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rltf.errors import UsageError, import_extra
from rltf.files import output_file
from rltf.runs.results import LOGS, RunGroup, find_groups, find_log

MAX_POINTS, RESAMPLES = 250, 2_000
# This is Okabe and Ito's palette, whose colours colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("-", "--", "-.")
STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Journals refuse Type 3 fonts.
    "text.parse_math": False,  # A $ in a setting is not mathematics.
}
TITLES = {
    "step": "environment steps",
    "time": "training time (s)",
    "return_mean": "mean return",
    "eval_return_mean": "mean return in evaluation",
}


class Band(NamedTuple):
    x: np.ndarray
    mean: np.ndarray
    interval: np.ndarray  # [2, points]: 95% for that mean, by the percentile bootstrap over runs
    runs: np.ndarray  # how many runs reach each point


def band(curves: Sequence[np.ndarray]) -> Band:
    """Return the mean of [2, rows] curves with its confidence interval. No curve is extrapolated past its ends."""
    curves = [_thinned(curve) for curve in curves]
    x = np.unique(np.concatenate([curve[0] for curve in curves]))
    if len(x) > MAX_POINTS:
        ends = [curve[0, end] for curve in curves for end in (0, -1)]
        x = np.unique([*np.linspace(x[0], x[-1], MAX_POINTS), *ends])
    values = np.array([np.interp(x, curve[0], curve[1], left=np.nan, right=np.nan) for curve in curves])
    present, values = np.isfinite(values), np.nan_to_num(values)
    counts = np.random.default_rng(0).multinomial(len(curves), np.full(len(curves), 1 / len(curves)), RESAMPLES)
    with np.errstate(invalid="ignore"), warnings.catch_warnings(action="ignore"):  # Some points may have no run.
        interval = np.nanpercentile(counts @ values / (counts @ present), [2.5, 97.5], axis=0)
        return Band(x, values.sum(axis=0) / present.sum(axis=0), interval, present.sum(axis=0))


def plot(
    paths: Iterable[str | Path],
    out: str | Path,
    y: Sequence[str] = ("return_mean",),
    x: str = "step",
    log: str | None = None,
    labels: Sequence[str] = (),
) -> Any:
    """Plot a panel for each column of `y`, save it in the format of `out`'s suffix, and return the figure."""
    matplotlib, figures = import_extra("matplotlib", "plot"), import_extra("matplotlib.figure", "plot")
    groups, out = find_groups(paths), Path(out).expanduser()
    if labels and len(labels) != len(groups):
        raise UsageError(f"there are {len(labels)} labels for {len(groups)} groups: {[x.label for x in groups]}")
    if (kind := out.suffix.lower()[1:]) not in ("png", "pdf", "svg", "jpg"):
        raise UsageError(f"{out} should end in .png, .pdf, .svg or .jpg")
    logs = [find_log(groups, column, [log] if log else LOGS) for column in y]
    if x == "time" and "episodes" in logs:
        raise UsageError("episodes.csv has no time; plot it against step")
    with matplotlib.rc_context(STYLE):
        columns = min(len(y), 2)
        rows = math.ceil(len(y) / columns)
        figure = figures.Figure((4.6 if columns == 1 else 8.0, 2.9 * rows), layout="constrained")
        entries: dict[int, tuple[Any, str]] = {}
        for index, (column, source) in enumerate(zip(y, logs, strict=True)):
            axes = figure.add_subplot(rows, columns, index + 1)
            axes.set(xlabel=TITLES[x], ylabel=TITLES.get(column, column))
            axes.xaxis.set_major_formatter(matplotlib.ticker.EngFormatter(sep="") if x == "step" else "{x:g}")
            styles = itertools.cycle(itertools.product(DASHES, COLOURS))
            for number, (group, (dashes, colour)) in enumerate(zip(groups, styles, strict=False)):
                if drawn := _draw(axes, group, source, x, column, color=colour, linestyle=dashes):
                    label = textwrap.fill(labels[number] if labels else group.label, 40 * columns + 20)
                    entries.setdefault(number, (drawn[0], f"{label} ({drawn[1]} run{'s' * (drawn[1] > 1)})"))
            axes.set_xlim(left=0)
        if not entries:
            raise UsageError(f"no run has logged {y[0]!r} so far")
        _caption(figure, groups, list(entries.values()), columns)
        with output_file(out, overwrite=True) as file:
            figure.savefig(file, format=kind, dpi=200)
    return figure


def _draw(axes: Any, group: RunGroup, log: str, x: str, y: str, **style: str) -> tuple[Any, int] | None:
    """Draw a group, and return its line and its number of runs. The line is thin where some runs are missing."""
    if not (curves := group.curves(log, x, y)):
        return None
    own = band(curves)
    whole = own.runs == len(curves)
    axes.plot(own.x, own.mean, linewidth=0.6, **style)
    marker = "o" if whole.sum() == 1 else ""
    (line,) = axes.plot(own.x, np.where(whole, own.mean, np.nan), linewidth=1.6, marker=marker, **style)
    axes.fill_between(own.x, *own.interval, color=style["color"], alpha=0.2, linewidth=0)
    return line, len(curves)


def _caption(figure: Any, groups: list[RunGroup], entries: list[tuple[Any, str]], columns: int) -> None:
    lines, labels = zip(*entries, strict=True)
    across = max(min(len(labels), 60 * columns // (max(map(len, labels)) + 6)), 1)
    legend = figure.legend(lines, [" "] * len(lines), loc="outside lower center", ncols=across)
    for text, label in zip(legend.get_texts(), labels, strict=True):  # `legend` would hide a label that starts with _.
        text.set_text(label)
    rows = math.ceil(sum(label.count("\n") + 1 for label in labels) / across)
    figure.set_figheight(figure.get_figheight() + 0.19 * rows)
    if len(tasks := {run.settings.get("env") for group in groups for run in group.runs}) == 1 and any(tasks):
        figure.suptitle(*tasks, fontsize=10)


def _thinned(curve: np.ndarray) -> np.ndarray:
    """Average neighbouring rows down to `MAX_POINTS`, since a log may have a row for each episode."""
    if curve.shape[1] <= MAX_POINTS:
        return curve
    starts = np.linspace(0, curve.shape[1], MAX_POINTS + 1).astype(int)
    return np.add.reduceat(curve, starts[:-1], axis=1) / np.diff(starts)
