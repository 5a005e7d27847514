"""Searches for hyperparameters with Optuna, and then re-runs the best ones on seeds that the search did not use."""

import contextlib
import csv
import json
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from rltf.agents import Agent
from rltf.errors import RunError, UsageError, import_extra
from rltf.files import replacing
from rltf.monitoring.console import format_number
from rltf.runs.directory import CONFIG
from rltf.runs.results import show
from rltf.streams import RandomStreams
from rltf.workflows.search_space import SearchSpace

JOURNAL, TRIALS, BEST, SOURCE = "study.jsonl", "trials.csv", "best.toml", "source"
STAGES = 5  # evaluations in a trial, at each of which but the last it may be pruned
FINALISTS, FRESH_SEEDS = 3, 3
START = -1  # stands for the starting settings among the finalists' trial numbers


class Finalist(NamedTuple):
    trial: int
    settings: dict[str, Any]
    scores: list[float]  # on the fresh seeds; -inf for a run that failed

    @property
    def mean(self) -> float:
        return statistics.fmean(self.scores)


class Tuning:
    """Runs a search whose state is Optuna's journal in `folder`, so that processes can share it and resume it.

    `keywords` make the agent with the starting settings. Each trial's user attributes hold its settings. Those of a
    confirmation trial also hold the number of the search trial that it repeats.
    """

    def __init__(self, agent_type: type[Agent], keywords: dict[str, Any], space: SearchSpace, folder: Path) -> None:
        self._optuna = optuna = import_extra("optuna", "tune")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._agent_type, self._keywords, self._space, self.folder = agent_type, keywords, space, folder
        for name in () if (folder / JOURNAL).exists() else (TRIALS, BEST, SOURCE):
            if (folder / name).exists():
                raise UsageError(f"{folder} has a {name} that is from no search there; choose another directory")
        self._lock = filelock.FileLock(folder / ".claim")
        # Optuna's own lock is a file that a killed process leaves behind.
        journal, journal_lock = optuna.storages.journal, filelock.FileLock(folder / ".journal")
        with journal_lock:
            _drop_torn_records(folder / JOURNAL)
        storage = journal.JournalStorage(journal.JournalFileBackend(str(folder / JOURNAL), journal_lock))
        options = {"storage": storage, "direction": "maximize", "load_if_exists": True}
        pruner = optuna.pruners.MedianPruner(n_startup_trials=5, n_warmup_steps=2)
        self._search = optuna.create_study(study_name="search", pruner=pruner, **options)
        self._confirmation = optuna.create_study(study_name="confirmation", **options)

    def begin(self, start: Agent) -> None:
        """Start or resume the search: refuse another search's journal, and mark interrupted trials as failed."""
        config = start.setup.config_file()
        own = json.loads(json.dumps({"agent": config.agent, "the space": self._space.table} | config.settings))
        for name, value in self._search.user_attrs.get("task", own).items():
            if own.get(name, value) != value and name not in ("imports", "env_workers"):
                raise UsageError(f"{self.folder} holds a search in which {name} is {value}; choose another directory")
        self._search.set_user_attr("task", own)
        if start.setup.source and not (self.folder / SOURCE / CONFIG).exists():
            start.setup.source.pin(self.folder / SOURCE)
        if "step_limit" not in self._search.user_attrs:  # Scores under different limits could not be compared.
            limit = start.config.eval_step_limit
            with contextlib.suppress(UsageError, RunError), self._make_agent({"eval_freq": 0}) as agent:
                limit = agent.training.score(1).step_limit or 0
            self._search.set_user_attr("step_limit", limit)
        for study in (self._search, self._confirmation):
            for trial in study.get_trials(states=[self._optuna.trial.TrialState.RUNNING]):
                study.tell(trial.number, state=self._optuna.trial.TrialState.FAIL)

    def work_on_search(self, trials: int, report: Callable[[str], None]) -> None:
        while True:
            self._require_folder()
            with self._lock:
                if len(_counted(self._search)) >= trials:
                    return
                number = len(self._search.trials)
                seed = RandomStreams(self._search.user_attrs["task"]["seed"]).seed("trial", number)
                self._search.sampler = self._optuna.samplers.TPESampler(seed=seed, constant_liar=True)
                trial = self._search.ask()
                trial.set_user_attr("settings", self._space.suggest(trial))
            outcome = self._run(self._search, trial, seed, prunes=True)
            settings = ", ".join(f"{name} {show(value)}" for name, value in trial.user_attrs["settings"].items())
            report(f"trial {trial.number}: {outcome} with {settings}")
            self.write_trials()

    def work_on_confirmation(self, report: Callable[[str], None]) -> None:
        while True:
            self._require_folder()
            with self._lock:
                taken = {
                    (x.user_attrs["trial"], x.user_attrs["repeat"])
                    for x in _counted(self._confirmation)
                    if x.user_attrs
                }
                pending = [(x, k) for x in self.finalists() for k in range(FRESH_SEEDS) if (x.trial, k) not in taken]
                if not pending:
                    return
                (finalist, repeat), trial = pending[0], self._confirmation.ask()
                for name, value in {"repeat": repeat, "trial": finalist.trial, "settings": finalist.settings}.items():
                    trial.set_user_attr(name, value)
            seed = RandomStreams(self._search.user_attrs["task"]["seed"]).seed("confirmation", repeat)
            outcome = self._run(self._confirmation, trial, seed, prunes=False)
            report(f"{name_of(finalist.trial)}, fresh seed {repeat + 1} of {FRESH_SEEDS}: {outcome}")

    def finalists(self) -> list[Finalist]:
        """Return the starting settings and the search's best trials, with their scores on the fresh seeds so far."""
        complete = self._search.get_trials(states=[self._optuna.trial.TrialState.COMPLETE])
        best = sorted(complete, key=lambda trial: -trial.value)[:FINALISTS]
        repeats = [trial for trial in _counted(self._confirmation) if trial.state.is_finished()]
        scores = defaultdict(list)
        for trial in repeats:
            scores[trial.user_attrs["trial"]].append(-math.inf if trial.value is None else trial.value)
        settings: dict[int, Any] = {START: {}, **{trial.number: trial.user_attrs["settings"] for trial in best}}
        return [Finalist(number, own, scores[number]) for number, own in settings.items()]

    def write_best(self) -> Finalist:
        """Return the finalist with the best mean, and write it to best.toml unless it is the starting settings."""
        finalists = self.finalists()
        if len(finalists) == 1:
            raise RunError(f"no trial ran to its end; {self.folder / TRIALS} has the reasons")
        best = max(finalists, key=lambda finalist: finalist.mean)
        if best.trial == START:
            (self.folder / BEST).unlink(missing_ok=True)
        else:
            with self._make_agent(best.settings) as agent:
                agent.setup.config_file().write(self.folder / BEST)
        return best

    def write_trials(self) -> None:
        self._require_folder()
        with (
            self._lock,
            replacing(self.folder / TRIALS, "w", encoding="utf-8", errors="surrogateescape", newline="") as file,
        ):
            fresh = {x.trial: x.mean for x in self.finalists() if len(x.scores) == FRESH_SEEDS}
            writer = csv.writer(file, lineterminator="\n")
            columns = ["trial", "state", "score", "fresh_score", *self._space.table, "error"]
            users = self._users_cells(columns)
            writer.writerow([*columns, *users])
            for trial in _counted(self._search):
                settings = [_as_text(show(value)) for value in trial.user_attrs.get("settings", {}).values()]
                scores, error = [trial.value, fresh.get(trial.number)], _as_text(trial.user_attrs.get("error", ""))
                added = [cells.get(str(trial.number)) for cells in users.values()]
                writer.writerow([trial.number, trial.state.name.lower(), *scores, *settings, error, *added])

    def _require_folder(self) -> None:
        """Raise if the folder has gone. Optuna opens its journal by path each time, and would start a new one."""
        if not (self.folder / JOURNAL).exists():
            raise RunError(
                f"{self.folder} was moved or deleted during the search. "
                "If it was moved, continue the search with its new place as --model-dir."
            )

    def _users_cells(self, columns: list[str]) -> dict[str, dict[str, str]]:
        """Read the columns that the user has added to trials.csv, keyed by column name and trial number."""
        cells: dict[str, dict[str, str]] = defaultdict(dict)
        if (self.folder / TRIALS).exists():
            with (self.folder / TRIALS).open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
                for row in csv.DictReader(file):
                    for name in (name for name in row if name and name not in columns and "trial" in row):
                        cells[name][row["trial"]] = row[name]
        return cells

    def _make_agent(self, settings: dict[str, Any]) -> Agent:
        if self._search.user_attrs["task"]["load_model"]:
            settings = {"load_model": self.folder / SOURCE} | settings
        return self._agent_type(**self._keywords | settings, verbose=0)

    def _run(self, study: Any, trial: Any, seed: int, prunes: bool) -> str:
        """Train and score a trial. Search trials share one evaluation seed, and confirmation trials use others."""
        states, starts = self._optuna.trial.TrialState, 0 if prunes else seed
        fixed = {"seed": seed, "eval_freq": 0, "eval_step_limit": self._search.user_attrs["step_limit"]}
        try:
            with self._make_agent(trial.user_attrs["settings"] | fixed) as agent:
                stages = STAGES if prunes else 1
                for stage in range(1, stages + 1):
                    agent.train(agent.config.max_steps * stage // stages - agent.progress.target)
                    score = agent.evaluate(agent.config.eval_episodes, seed=starts).return_mean
                    self._require_folder()
                    trial.report(score, stage)
                    if stage < stages and trial.should_prune():
                        study.tell(trial, state=states.PRUNED)
                        return f"pruned at {format_number(score)}"
        except (UsageError, RunError) as error:  # Settings that do not go together, or that diverge.
            self._require_folder()
            trial.set_user_attr("error", str(error))
            study.tell(trial, state=states.FAIL)
            return f"failed ({error})"
        study.tell(trial, score)
        return format_number(score)


def name_of(trial: int) -> str:
    return "starting settings" if trial == START else f"trial {trial}"


def _drop_torn_records(journal: Path) -> None:
    """Remove the partly written records that a crash left at the journal's end or at the start of a line."""
    data = journal.read_bytes() if journal.exists() else b""
    whole = b"".join(line[max(line.rfind(b'{"op_code"'), 0) :] + b"\n" for line in data.split(b"\n")[:-1])
    if whole != data:
        with replacing(journal) as file:
            file.write(whole)


def _counted(study: Any) -> list[Any]:
    """Return a study's trials, except interrupted ones, which are marked as failed without an error message."""
    return [trial for trial in study.trials if trial.state.name != "FAIL" or "error" in trial.user_attrs]


def _as_text(cell: str) -> str:
    """Put a quote before a cell that a spreadsheet would run as a formula."""
    return f"'{cell}" if re.match(r"[=+@]|-(?![\d.e+-]+$)", cell) else cell
