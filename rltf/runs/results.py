"""Reads runs' settings and logs, for plots and comparisons. It takes no lock, so the runs may still be training."""

import csv
import io
import itertools
import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rltf.errors import UsageError, did_you_mean
from rltf.monitoring import PROGRESS
from rltf.runs.config_file import ConfigFile
from rltf.runs.directory import CONFIG, META, sort_naturally

LOGS = ("progress", "eval", "episodes")
# These settings do not change what a run has learned by a given step, so runs are grouped regardless of them.
INCIDENTAL = {
    *("seed", "max_steps", "threaded", "env_workers", "imports", "render", "keep_checkpoints", "final_episodes"),
    *("log_freq", "save_freq", "eval_freq", "tensorboard", "info_keys", "record_episodes", "attention_freq"),
    *("save_minutes", "stretch_schedules"),
}
TASK = ("agent", "env")
_SCHEDULE = re.compile(r"[a-z_]+([:=,]\d*\.?\d+(e[-+]?\d+)?)+")


class LoggedRun:
    """A run's CSV logs, and its `settings`: those of config.toml, plus `agent`, `objects` and the number of `ranks`."""

    def __init__(self, path: Path) -> None:
        self.path, config = path, ConfigFile.read(path / CONFIG)
        self.settings = {"agent": config.agent, **config.settings, "objects": config.objects, "ranks": _ranks(path)}
        self._logs: dict[str, str] = {}

    def header(self, log: str) -> list[str]:
        return next(self._rows(log), [])

    def series(self, log: str, x: str, y: str) -> np.ndarray:
        """Return columns `x` and `y` of a log as a [2, rows] array, skipping rows where `y` is empty or not finite."""
        rows = self._rows(log)
        header: list[str] = next(rows, [])
        if x not in header or y not in header:
            return np.zeros((2, 0))
        first, second = header.index(x), header.index(y)
        try:
            found = np.array([float(row[i]) for row in rows if row and row[second] for i in (first, second)])
        except (ValueError, IndexError):
            raise UsageError(f"{self.path / log}.csv: line {rows.line_num} has no number for {x} or {y}") from None
        return found.reshape(-1, 2)[np.isfinite(found[1::2])].T

    def _rows(self, log: str) -> Any:
        """Return a CSV reader. Each log is read only once, so that all series of a live run agree."""
        if log not in self._logs:
            path = self.path / f"{log}.csv"
            try:
                text = path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else ""
            except OSError as error:
                raise UsageError(f"cannot read {path}: {error.strerror}") from None
            self._logs[log] = text[: text.rfind("\n") + 1]  # Its last line may be half written.
        return csv.reader(io.StringIO(self._logs[log]))


@dataclass(frozen=True)
class RunGroup:
    """Runs that differ only in their seeds."""

    runs: list[LoggedRun]
    differences: dict[str, Any]  # the settings for which another group has another value
    label_settings: dict[str, Any]  # of those, the agent, the environment, and what separates groups that share both

    @property
    def label(self) -> str:
        return ", ".join(self.describe(self.label_settings))

    def describe(self, settings: dict[str, Any]) -> list[str]:
        named = [("" if name in TASK else f"{name} ") + show(value) for name, value in settings.items()]
        return named or [self.runs[0].settings["agent"]]

    def curves(self, log: str, x: str, y: str) -> list[np.ndarray]:
        """Return the `series` of each run that has logged these columns."""
        return [curve for run in self.runs if (curve := run.series(log, x, y)).size]


def show(value: Any) -> str:
    """Format a setting's value as it is typed after its flag."""
    return " ".join(map(str, value)) or "none" if isinstance(value, list) else str(value)


def run_directories(path: str | Path) -> list[Path]:
    """Return the directory itself if it is a run, and otherwise the runs anywhere inside it."""

    def skip(error: OSError) -> None:
        if isinstance(error, PermissionError):
            print(f"Leaving out {error.filename}: {error.strerror}.", file=sys.stderr)

    found = []
    for folder, inside, files in os.walk(Path(path).expanduser(), onerror=skip, followlinks=True):
        inside[:] = sort_naturally(inside)
        if CONFIG in files and {META, PROGRESS} & set(files):
            found.append(Path(folder))
            inside.clear()
    return found


def find_groups(paths: Iterable[str | Path]) -> list[RunGroup]:
    runs: dict[Path, LoggedRun] = {}
    for path in paths:
        if not (found := run_directories(path)):
            is_folder = os.path.isdir(Path(path).expanduser())  # noqa: PTH112  Path.is_dir may raise.
            raise UsageError(f"there is no run in {path}" if is_folder else f"{path}: no such directory")
        for folder in found:
            runs.setdefault(folder.resolve(), LoggedRun(folder))
    by_settings: dict[str, list[LoggedRun]] = {}
    for run in runs.values():
        by_settings.setdefault(repr(sorted(_learning_settings(run).items())), []).append(run)
    all_settings = [_learning_settings(members[0]) for members in by_settings.values()]
    groups = []
    for own, members in zip(all_settings, by_settings.values(), strict=True):
        same_task = [other for other in all_settings if all(other.get(name) == own.get(name) for name in TASK)]
        differences = _differing(own, all_settings)
        task = {name: value for name, value in differences.items() if name in TASK}
        groups.append(RunGroup(_without_repeats(members), differences, task | _differing(own, same_task)))
    return groups


def find_log(groups: Sequence[RunGroup], column: str, logs: Sequence[str] = LOGS) -> str:
    """Return the first of these logs in which some run has the column."""
    known: list[str] = []
    for log in logs:
        known += [name for group in groups for run in group.runs for name in run.header(log)]
        if column in known:
            return log
    raise UsageError(f"no run has logged {column!r} so far.{did_you_mean(column, known)}")


def _ranks(run: Path) -> int:
    try:
        return json.loads((run / META).read_bytes()).get("ranks", 1) if (run / META).exists() else 1
    except OSError as error:
        raise UsageError(f"cannot read {run / META}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{run / META} is not valid JSON: {error}") from None


def _without_repeats(runs: list[LoggedRun]) -> list[LoggedRun]:
    """Keep only the longest of runs with the same seed and episodes, since repeats would narrow an interval falsely.

    An environment with randomness of its own, such as hardware, gives different episodes, and then each run counts.
    """
    kept = list(runs)
    for one, other in itertools.combinations(runs, 2):
        if one.settings.get("seed") == other.settings.get("seed") and one in kept and other in kept:
            first, second = (run.series("episodes", "step", "return") for run in (one, other))
            shared = min(first.shape[1], second.shape[1])
            if shared and np.array_equal(first[:, :shared], second[:, :shared]):
                repeat, longer = (other, one) if second.size <= first.size else (one, other)
                print(f"Leaving out {repeat.path}: it has the seed and the episodes of {longer.path}.", file=sys.stderr)
                kept.remove(repeat)
    return kept


def _learning_settings(run: LoggedRun) -> dict[str, Any]:
    """Return the settings that runs are grouped by. `schedule_steps` is one only if some setting is a schedule."""
    schedules = {
        name: re.sub(r"(?<=[:=,])[^:=,]+", lambda number: f"{float(number[0]):.12g}", value)
        for name, value in run.settings.items()
        if isinstance(value, str)
        and _SCHEDULE.fullmatch(value)
        and (name != "prioritized_beta" or run.settings.get("prioritized"))
    }
    ignored = {*INCIDENTAL, *([] if schedules else ["schedule_steps"])}
    return {name: value for name, value in (run.settings | schedules).items() if name not in ignored}


def _differing(own: dict[str, Any], others: list[dict[str, Any]]) -> dict[str, Any]:
    return {name: value for name, value in own.items() if any(other.get(name, value) != value for other in others)}
