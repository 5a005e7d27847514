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

# The columns that two identical runs do not share.
MACHINE_COLUMNS = ("time", "steps_per_s", "env_thread_wait", "train_thread_wait", "memory_mb")
# Columns that are rltf's even in a run that has not logged them, since plots and comparisons read them as scores.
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
        self.interval = [0, 0.0, 0.0, 0.0]  # step and time of the last row; since then, env waiting and train working
        self.own: list[str] = []  # the columns of progress.csv that rltf has filled
        self.lent: list[str] = []  # those that hold a user's statistic under its plain name
        self._last_tick = time.perf_counter()

    @property
    def logs(self) -> dict[str, CsvLog]:
        """By file name. Under MPI they are the first rank's."""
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
        """A user's own statistic. If rltf has one of that name, its column is user_NAME."""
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
        """Under MPI, means are over the training ranks, and the thread's waits are the first rank's."""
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
        row |= self._name_users_columns(row, self.users.take_means())
        self.progress.append([row])
        return world().broadcast(row)

    def _name_users_columns(self, row: Mapping[str, float], means: Mapping[str, float]) -> dict[str, float]:
        """The user's statistics by column. If rltf comes to need one's column, its earlier values move as well."""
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
    """Exact where they are all the same, as a learning rate is."""
    return values[0] if values.count(values[0]) == len(values) else sum(values) / len(values)
