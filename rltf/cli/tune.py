"""Search for better settings with Optuna, and confirm the best on fresh seeds."""

import argparse
import functools
import sys
from collections.abc import Sequence

from tabulate import tabulate

from rltf.cli.flags import Parser, add_preset_flags, split_agent
from rltf.cli.hints import command_line
from rltf.errors import RunError, UsageError, require_extra
from rltf.monitoring.console import format_number
from rltf.runs.directory import RunDirectory
from rltf.settings import check_count
from rltf.workflows.jobs import require_one_process, run_commands
from rltf.workflows.load import find_agent
from rltf.workflows.search_space import UNUSED, SearchSpace
from rltf.workflows.tune import BEST, START, TRIALS, Tuning, name_of

PHASES = ("search", "confirmation")


def run(arguments: Sequence[str]) -> None:
    if not (split := split_agent("tune", arguments)):
        return
    name, rest = split
    agent_type = find_agent(name)
    parser = Parser(
        f"rltf tune {name}", "--env ID --trials N [flags]", f"{__doc__} A setting given as a flag stays fixed."
    )
    parser.add_argument("--trials", required=True, metavar="N", help="the total, counting those of earlier attempts")
    parser.add_argument("--space", metavar="FILE", help="a TOML file of the settings to search (default: the agent's)")
    parser.add_argument("--jobs", metavar="N", help="trials at a time, each in a process of its own (default: 1)")
    parser.add_argument("--model-dir", metavar="DIR", help="where to keep the search; give it again to continue")
    parser.add_argument("--work-on", choices=PHASES, help=argparse.SUPPRESS)
    add_preset_flags(parser)
    parser.add_settings(agent_type.config_type, without=UNUSED)
    flags = parser.typed(rest)
    trials, jobs = (check_count(f"--{key}", flags.pop(key, 1), least=1) for key in ("trials", "jobs"))
    folder, phase = flags.pop("model_dir", None), flags.pop("work_on", None)
    space = SearchSpace(agent_type, flags.pop("space", None), given=flags)
    require_extra("optuna", "tune")
    require_one_process("rltf tune")
    with agent_type(**flags, verbose=0 if phase else 1) as start:
        space.require_valid(start)
        if start.setup.single_env:
            raise UsageError("a search needs an environment to evaluate on: give --eval-env")
    if phase:
        return _work(Tuning(agent_type, flags, space, RunDirectory(folder).given), phase, trials)

    command = ["tune", name, *rest]
    if folder is None:
        directory = RunDirectory.create_default("tuning", f"{start.name}_{start.env_name}")
        command += ["--model-dir", str(directory.given)]
    else:
        directory = RunDirectory(folder)
    directory.require_unused()
    directory.lock()
    try:
        tuning = Tuning(agent_type, flags, space, directory.given)
        tuning.begin(start)
        print(f"Searching {', '.join(space.table)}")
        print(f"{trials} trials of {start.config.max_steps:,} steps, in {directory.given}")
        _search(tuning, command, jobs, trials)
        _report(tuning, name)
    finally:
        directory.unlock()


def _work(tuning: Tuning, phase: str, trials: int) -> None:
    say = functools.partial(print, flush=True)
    if phase == "search":
        tuning.work_on_search(trials, say)
    else:
        tuning.work_on_confirmation(say)


def _search(tuning: Tuning, command: list[str], jobs: int, trials: int) -> None:
    again = f"Continue with:\n  {command_line(*command)}"
    try:
        for phase in PHASES:
            commands = {f"job {n + 1}: ": [*command, "--work-on", phase] for n in range(jobs)}
            if jobs == 1:
                _work(tuning, phase, trials)
            elif any(run_commands(commands, jobs).values()):
                raise RunError(f"a job of the {phase} has failed. {again}")
    except KeyboardInterrupt:
        print(f"Stopped; the trials that were running will be replaced. {again}", file=sys.stderr)
        raise
    finally:
        tuning.write_trials()


def _report(tuning: Tuning, name: str) -> None:
    best = tuning.write_best()
    rows = [
        [name_of(x.trial), format_number(x.mean), ", ".join(map(format_number, x.scores))] for x in tuning.finalists()
    ]
    print(tabulate(rows, ["on fresh seeds", "mean", "each seed"], disable_numparse=True))
    print(f"All trials are in {tuning.folder / TRIALS}.")
    if best.trial == START:
        print("No trial beat the starting settings on the fresh seeds, so none was written.")
    else:
        command = command_line("train", name, "--config", str(tuning.folder / BEST))
        print(f"Train with {name_of(best.trial)}:\n  {command}")
