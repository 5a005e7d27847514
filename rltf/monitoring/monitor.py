"""Gathers a run's statistics into rows, for its three logs."""

import re
import time
from collections.abc import Mapping

import psutil

from rltf.distributed import world
from rltf.envs.episodes import Episode
from rltf.errors import UsageError
from rltf.monitoring import EPISODES, EVALUATIONS, PROGRESS
from rltf.monitoring.csv_log import CsvLog
from rltf.monitoring.statistics import Statistics, info_column
from rltf.state import Stateful

# These columns differ even between two identical runs.
MACHINE_COLUMNS = ("time", "steps_per_s", "env_thread_wait", "train_thread_wait", "memory_mb")
# Plots and comparisons read these columns as scores, so a user's statistic never gets one of their names.
_SCORE_COLUMNS = re.compile(r"(eval_|test_|best_)?(return_mean|return_std|length_mean|success_rate)|eval_q_mean")


class Monitor(Stateful):
    saved = ("statistics", "users", "progress", "episodes", "evaluations", "seconds", "interval", "own", "lent")

    def __init__(self) -> None:
        self.statistics, self.users = Statistics(peaks=True), Statistics()
        kept = world().leads
        self.progress = CsvLog(
            ["step", "time", "updates", "episodes", "return_mean", "length_mean", "best_return_mean"], kept
        )
        self.episodes = CsvLog(["step", "env", "return", "length"], kept)
        self.evaluations = CsvLog(["step", "time", "return_mean", "return_std"], kept)
        self.seconds = 0.0  # spent inside train()
        # The last row's step and time; then the seconds that the env thread has waited and the train thread worked.
        self.interval = [0, 0.0, 0.0, 0.0]
        self.own: list[str] = []  # the columns of progress.csv that hold rltf's statistics
        self.lent: list[str] = []  # the columns that hold a user's statistic without the user_ prefix
        self._last_tick = time.perf_counter()

    @property
    def logs(self) -> dict[str, CsvLog]:
        """The logs by file name. Under MPI only rank 0 has any."""
        logs = {PROGRESS: self.progress, EPISODES: self.episodes, EVALUATIONS: self.evaluations}
        return logs if world().leads else {}

    def start_clock(self) -> None:
        self._last_tick = time.perf_counter()

    def tick(self, env_waited: float = 0.0, train_worked: float = 0.0) -> None:
        now = time.perf_counter()
        self.seconds, self._last_tick = self.seconds + now - self._last_tick, now
        self.interval[2] += env_waited
        self.interval[3] += train_worked

    def add(self, name: str, value: float) -> None:
        """Add a value to a user's statistic. If rltf has a statistic of that name, the column is user_NAME."""
        if not isinstance(name, str) or not (name[:1].isalnum() or name[:1] == "_") or not name.isprintable():
            raise UsageError(
                f"a statistic's name must start with a letter or digit, or a spreadsheet may run it: {name!r}"
            )
        self.users.add(name, float(value))

    def add_episodes(self, episodes: list[Episode]) -> None:
        self.statistics.add_episodes([episode for episode in episodes if not episode.test])
        for episode in episodes:
            if episode.test:
                self.statistics.add("test_return_mean", episode.return_)
        self.episodes.append(
            [
                {"step": episode.step, "env": episode.env, "return": episode.return_, "length": episode.length}
                | {info_column(key): value for key, value in episode.info.items()}
                for episode in episodes
            ]
        )

    def add_evaluation(self, step: int, scores: Mapping[str, float]) -> None:
        self.tick()
        self.evaluations.append([{"step": step, "time": round(self.seconds, 3), **scores}])
        for name, value in scores.items():
            self.statistics.add(f"eval_{name}", value)

    def log(self, step: int, updates: int, extra: Mapping[str, float]) -> dict[str, float]:
        """Write a row of progress.csv and return it. Under MPI, means are over the training ranks."""
        self.tick()
        memory = sum(world().gather(psutil.Process().memory_info().rss))
        self.statistics.pool()
        self.users.pool()
        extras = world().gather(extra)[: world().size - world().tests]
        extra = {name: _mean([own[name] for own in extras]) for name in extras[0]}
        last_step, last_seconds, env_waited, train_worked = self.interval
        elapsed = max(self.seconds - last_seconds, 1e-9)
        self.interval = [step, self.seconds, 0.0, 0.0]
        row = {"step": step, "time": round(self.seconds, 3), "updates": updates, **self.statistics.take_row(), **extra}
        row |= {
            "steps_per_s": round((step - last_step) / elapsed, 1),
            "env_thread_wait": round(env_waited / elapsed, 3),
            "train_thread_wait": round(1 - train_worked / elapsed, 3),
            "memory_mb": round(memory / 1e6),
        }
        row |= self._user_columns(row, self.users.take_means())
        self.progress.append([row])
        return world().broadcast(row)

    def _user_columns(self, row: Mapping[str, float], means: Mapping[str, float]) -> dict[str, float]:
        """Return the user's statistics by column. If rltf now needs such a column, its earlier cells are moved too."""
        self.own += [name for name in row if name not in self.own]

        def column(name: str) -> str:
            if name in self.own or _SCORE_COLUMNS.fullmatch(name):
                while name in (*self.own, *self.lent, *means):
                    name = f"user_{name}"
            return name

        for name in [name for name in self.lent if name in row]:
            self.progress.move_cells(name, column(name))
            self.lent.remove(name)
        self.lent += [name for name in means if column(name) == name and name not in self.lent]
        return {column(name): value for name, value in means.items()}


def _mean(values: list[float]) -> float:
    """Return the mean, without rounding error if all values are equal, as learning rates are."""
    return values[0] if values.count(values[0]) == len(values) else sum(values) / len(values)
