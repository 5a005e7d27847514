"""Kill runs with SIGKILL at random moments, restore them, and compare each with a run that was never stopped."""

import argparse
import csv
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from bench.harness import BENCH, in_parallel
from rltf.errors import flag
from rltf.monitoring.monitor import MACHINE_COLUMNS
from rltf.runs.saved_run import SavedRun
from rltf.state import same_state
from rltf.workflows.load import find_agent

# The buffer is small enough to wrap around, and saves are frequent, so that a good share of the time is spent in them.
COMMON = {
    "hidden": "32 32",
    "batch_size": 32,
    "max_steps": 6000,
    "start_train": 300,
    "memory_size": 2500,
    "n_steps": 20,
    "warmup_steps": 300,
    "save_freq": 350,
    "log_freq": 500,
    "eval_freq": 2000,
    "eval_episodes": 1,
    "final_episodes": 0,
}
SCENARIOS = {
    "MuJoCo": "ddpg --env Hopper-v4 --action-noise ou",
    "MuJoCo, 4 environments": "sac --env Reacher-v4 --n-envs 4 --n-step 3",
    "Box2D": "ddpg --env LunarLanderContinuous-v3 --param-noise --layer-norm",
    "Box2D, 3 environments": "dqn --env LunarLander-v3 --n-envs 3 --prioritized --train-freq 1.5",
    "Dict": "td3 --env bench.envs:Tank --pop-art",
    "Dict, 5 environments": "ddpg --env bench.envs:Tank --n-envs 5 --obs-hist-len 3",
    "MuJoCo, LSTM, overlap": "ppo --env Hopper-v4 --n-envs 2 --recurrent lstm --overlap",
    "Dict, a bonus": "rnd --env bench.envs:Tank --n-envs 3 --dynamics --record-episodes",
    "Box2D, GRU": "acer --env LunarLander-v3 --n-envs 2 --recurrent gru",
}


def launch(*arguments: Any) -> subprocess.Popen[str]:
    command = [sys.executable, "-m", "rltf", "train", *map(str, arguments)]
    return subprocess.Popen(command, cwd=BENCH.parent, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def start(scenario: str, run: Path) -> subprocess.Popen[str]:
    fields = find_agent(scenario.split()[0]).config_type.model_fields
    common = " ".join(f"{flag(name)} {value}" for name, value in COMMON.items() if name in fields)
    return launch(*scenario.split(), *common.split(), "--no-preset", "--model-dir", run)


def finish(process: subprocess.Popen[str]) -> None:
    errors = process.communicate()[1]
    if process.returncode or "not exact" in errors:
        raise RuntimeError(f"{process.args!r} ended with status {process.returncode}:\n{errors}")


def wait_until(condition: Callable[[], Any], process: subprocess.Popen[str]) -> None:
    while process.poll() is None and not condition():
        time.sleep(0.0005)


def unbroken(scenario: str, run: Path) -> float:
    """Make the reference run. Returns the seconds from its directory's appearing to its last checkpoint."""
    process = start(scenario, run)
    wait_until((run / "config.toml").exists, process)
    finish(process)
    return (run / "checkpoints").stat().st_mtime - (run / "config.toml").stat().st_mtime


def kill_and_restore(scenario: str, run: Path, delay: float, in_save: bool) -> str:
    """Kill `delay` seconds into the run, or in the first save after that. Returns what the kill interrupted."""

    def saving() -> bool:
        return any(run.glob("checkpoints/.tmp-*")) or any(run.glob("checkpoints/buffer/.tmp-*"))

    process = start(scenario, run)
    wait_until((run / "config.toml").exists, process)
    time.sleep(delay)
    if in_save:
        wait_until(saving, process)
    process.kill()
    process.communicate()
    if any(run.glob("checkpoints/0*_step_60??")):  # Too late: it had finished.
        shutil.rmtree(run)
        return kill_and_restore(scenario, run, delay / 2, in_save)
    moment = "in a save" if saving() else "in training"
    finish(launch(scenario.split()[0], "--restore", run, "--import", "bench.envs"))
    return moment


def differences(first: Path, second: Path) -> list[str]:
    """What differs between two runs, timings and memory aside."""
    ours, theirs = _contents(first), _contents(second)
    return [name for name in ours if not same_state(ours[name], theirs[name])]


def _contents(run: Path) -> dict[str, Any]:
    newest, best = SavedRun(run).checkpoint, SavedRun(run, best=True).checkpoint
    assert newest and best
    contents = {name: newest.state[name] for name in ("step", "model", "encoder", "explorer", "learner", "agent")}
    contents |= {"best model": best.state["model"], "episodes.csv": (run / "episodes.csv").read_bytes()}
    contents["recordings"] = {path.name: dict(np.load(path)) for path in run.glob("recordings/*.npz")}
    for name in ("progress.csv", "eval.csv"):
        with (run / name).open(newline="") as file:
            contents[name] = [
                [cell for cell in row.items() if cell[0] not in MACHINE_COLUMNS] for row in csv.DictReader(file)
            ]
    return contents


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    options = parser.parse_args()
    rng, names = random.Random(options.seed), list(SCENARIOS)
    trials = [(index, names[index % len(names)], rng.random(), rng.random() < 0.35) for index in range(options.kills)]
    with tempfile.TemporaryDirectory() as folder:
        lengths = in_parallel(lambda name: unbroken(SCENARIOS[name], Path(folder, name)), names, options.jobs)

        def run_trial(trial: tuple[int, str, float, bool]) -> tuple[str, str, bool]:
            index, name, share, in_save = trial
            run = Path(folder, str(index))
            moment = kill_and_restore(SCENARIOS[name], run, 0.85 * share * lengths[names.index(name)], in_save)
            different = differences(Path(folder, name), run)
            print(f"{index + 1}. {name}, killed {moment}: {different or 'identical'}", file=sys.stderr)
            return name, moment, not different

        results = in_parallel(run_trial, trials, options.jobs)
    moments = ("in training", "in a save")
    counts = Counter((name, moment) for name, moment, _ in results)
    identical = Counter(name for name, _, same in results if same)
    rows = [[name, *(counts[name, moment] for moment in moments), identical[name]] for name in names]
    print(tabulate(rows, ["run", *(f"killed {moment}" for moment in moments), "identical"], tablefmt="github"))
    print(f"\n{identical.total()} of {len(results)} identical")
    sys.exit(identical.total() != len(results))


if __name__ == "__main__":
    main()
