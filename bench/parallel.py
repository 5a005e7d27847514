"""Time worker processes and MPI ranks on slow environments, and the all-reduce that limits more ranks."""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from bench.harness import BENCH, call, peers_python
from rltf.agents import AGENTS
from rltf.distributed import world

MPIEXEC = str(Path(sys.executable).with_name("mpiexec"))
ENVS = 16
PPO = {"n_steps": 64, "batch_size": 256, "n_epochs": 4}  # The batch is that of all ranks together.
MESSAGES = {"PPO, 64-64": 9_200, "SAC, 256-256": 217_000, "PPO on Atari": 1_688_000}  # floats, with the cases' spaces


def rate(slowness: dict[str, float], settings: dict[str, Any], rollouts: int) -> float:
    ranks = world().size
    shares: dict[str, Any] = PPO | {"n_envs": ENVS // ranks, "batch_size": PPO["batch_size"] // ranks}
    with AGENTS["ppo"]("bench.envs:Slow", env_kwargs=slowness, verbose=0, eval_freq=0, **shares, **settings) as agent:
        steps, start = agent.train(1).step, time.perf_counter()
        agent.train(rollouts * steps + steps - 1)
        return (agent.step - steps) / (time.perf_counter() - start)


def all_reduce_seconds() -> list[float]:
    """The median for one float, and then for each of `MESSAGES`."""
    medians = []
    for size in (1, *MESSAGES.values()):
        message, times = np.ones(size, np.float32), []
        for _ in range(60):
            start = time.perf_counter()
            world().mean(message)
            times.append(time.perf_counter() - start)
        medians.append(statistics.median(times))
    return medians


def on_ranks(launch: list[str], function: str, *arguments: Any) -> Any:
    command = [*launch, sys.executable, "-m", "bench.harness", function, json.dumps(arguments)]
    printed = subprocess.run(command, cwd=BENCH.parent, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(printed.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="timings behind each median")
    repeats, python, two = parser.parse_args().repeats, peers_python(), [MPIEXEC, "-n", "2"]
    sleeping, computing = {"sleep": 5}, {"compute": 2}
    tasks = {
        "sleeps 5 ms": {
            "no workers": lambda: call("parallel.rate", sleeping, {}, 1),
            "16 workers": lambda: call("parallel.rate", sleeping, {"env_workers": 16}, 8),
            "16 workers, 4 groups": lambda: call("parallel.rate", sleeping, {"env_workers": 16, "env_groups": 4}, 8),
            "SB3, SubprocVecEnv": lambda: call("peer.subprocess_rate", sleeping, ENVS, PPO, 8, python=python),
        },
        "computes 2 ms": {
            "no workers": lambda: call("parallel.rate", computing, {}, 2),
            "2 workers": lambda: call("parallel.rate", computing, {"env_workers": 2}, 3),
            "2 ranks": lambda: on_ranks(two, "parallel.rate", computing, {}, 3),
        },
    }
    rows = []
    for task, ways in tasks.items():
        rates = np.median([[time_it() for time_it in ways.values()] for _ in range(repeats)], axis=0)
        rows += [[task, way, f"{own:,.0f}", f"{own / rates[0]:.2f}"] for way, own in zip(ways, rates, strict=True)]
    print(tabulate(rows, ["each step", "how", "steps/s", "over no workers"], "github", disable_numparse=True), "\n")
    print_all_reduce(two)


def print_all_reduce(launch: list[str]) -> None:
    seconds = on_ranks(launch, "parallel.all_reduce_seconds")
    sizes = {"latency": 1} | MESSAGES
    rows = [
        [name, f"{4 * size:,}", f"{1e3 * own:.3f}"] for (name, size), own in zip(sizes.items(), seconds, strict=True)
    ]
    print(tabulate(rows, ["message", "bytes", "ms for two ranks"], "github", disable_numparse=True))


if __name__ == "__main__":
    main()
