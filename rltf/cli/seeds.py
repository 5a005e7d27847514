"""`rltf train --seeds`: a run for each seed, in one directory."""

import contextlib
import sys
import tempfile
from pathlib import Path
from typing import Any

from rltf.agents import Agent
from rltf.agents.core.schedule_length import require_rates
from rltf.agents.core.setup import agent_name
from rltf.cli.hints import command_line, describe_preset, import_flags
from rltf.errors import RunError, UsageError, flag
from rltf.runs.directory import RunDirectory
from rltf.settings import check_count
from rltf.workflows.jobs import require_one_process, run_commands


def start(agent_type: type[Agent], flags: dict[str, Any]) -> None:
    require_one_process("--seeds")
    seeds = [check_count("--seeds", seed, least=0) for seed in flags.pop("seeds")]
    jobs, verbose = _jobs(flags), flags.pop("verbose", 1)
    if "seed" in flags or len(set(seeds)) < len(seeds):
        raise UsageError("--seeds takes each seed once, and goes without --seed")
    parent = RunDirectory(flags.pop("model_dir")) if "model_dir" in flags else None
    if parent:
        parent.require_unused(of_seeds=True)
        for seed in seeds:
            parent.of_seed(seed).require_unused()
    parent, agent = _begin_runs(agent_type, flags, seeds, parent, verbose)
    if verbose:
        print(f"Training {len(seeds)} seeds, {jobs} at a time, with {describe_preset(agent)}, in {parent.given}")
    runs = [parent.of_seed(seed).given for seed in seeds]
    _train_all(agent_type, parent.given, runs, jobs, verbose, import_flags(agent))


def restore(agent_type: type[Agent], flags: dict[str, Any]) -> None:
    require_one_process("restoring several seeds")
    parent, jobs, verbose = RunDirectory(flags.pop("restore")), _jobs(flags), flags.pop("verbose", 1)
    if "model_dir" in flags:
        raise UsageError(f"{parent.given} holds several runs, which are continued in place; fork them one by one")
    words = []
    for name, value in flags.items():
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        else:
            words += [flag(name), *value] if isinstance(value, list) else [f"{flag(name)}={value}"]
    _train_all(agent_type, parent.given, parent.seed_runs(), jobs, verbose, words)


def _jobs(flags: dict[str, Any]) -> int:
    return check_count("--jobs", flags.pop("jobs", 1), least=1)


def _begin_runs(
    agent_type: type[Agent], flags: dict[str, Any], seeds: list[int], parent: RunDirectory | None, verbose: int
) -> tuple[RunDirectory, Agent]:
    """Save every run at step 0, or none, for the jobs to resume. Return their parent directory and the last agent."""
    # These settings go into the saved config, but not to the agents made here, which have no directory for TensorBoard.
    as_saved = {"tensorboard": flags.pop("tensorboard")} if "tensorboard" in flags else {}
    with tempfile.TemporaryDirectory() as pinned, contextlib.ExitStack() as undo:
        for seed in seeds:
            with agent_type(**flags, seed=seed, verbose=verbose) as agent:
                if agent.setup.source and "load_model" not in as_saved:  # All seeds must start from one checkpoint.
                    agent.setup.source.pin(Path(pinned))
                    flags["load_model"], as_saved["load_model"] = pinned, agent.config.load_model
                agent.setup.settle(**as_saved)
                agent.setup.require_directory(writes=True)
                require_rates(agent.learner, agent.config.max_steps)
                parent = parent or RunDirectory.create_default(agent.name, agent.env_name)
                run = parent.of_seed(seed)
                try:
                    agent.save(run.given)
                except KeyboardInterrupt:  # After a UsageError, the directory may be another run's and must stay.
                    run.remove_run()
                    raise
                undo.callback(run.remove_run)
            verbose = verbose if agent.config.pretrain else 0  # The other seeds would only repeat the same notes.
        undo.pop_all()
    assert parent
    return parent, agent


def _train_all(
    agent_type: type[Agent], parent: Path, runs: list[Path], jobs: int, verbose: int, words: list[str]
) -> None:
    train = ["train", agent_name(agent_type), "--restore"]
    options = [*words, "--brief" if verbose else "--verbose=0"]
    again = f"Continue with:\n  {command_line(*train, str(parent), '--jobs', str(jobs), *words)}"
    try:
        statuses = run_commands({f"{run.name}: ": [*train, str(run), *options] for run in runs}, jobs)
    except KeyboardInterrupt:
        print(f"Stopped. {again}", file=sys.stderr)
        raise
    if failed := {label[:-2]: status for label, status in statuses.items() if status}:
        error = UsageError if set(failed.values()) == {2} else RunError
        raise error(f"{', '.join(failed)} did not finish. {again}")
    if verbose:
        print(f"Plot and compare them:\n  {command_line('plot', str(parent), '--out', 'curves.png')}")
        print(f"  {command_line('compare', str(parent))}")
