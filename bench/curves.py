"""Return against steps of rltf's DDPG and SB3's on Pendulum, with equal settings: do the rounds cost any learning?"""

import argparse
from typing import Any

import numpy as np
from tabulate import tabulate

from bench.harness import call, in_parallel, peers_python
from rltf import Callback
from rltf.agents import AgentDDPG

ENV, EPISODE_STEPS, WINDOW = "Pendulum-v1", 200, 10
SETTINGS = {
    "hidden": [256, 256],
    "batch_size": 128,
    "actor_lr": 1e-3,
    "critic_lr": 1e-3,
    "gamma": 0.98,
    "tau": 0.005,
    "noise_sigma": 0.1,
    "start_train": 1_000,
    "max_steps": 12_000,
}


class Returns(Callback):
    def __init__(self) -> None:
        self.values: list[float] = []

    def on_episode(self, agent: Any, episode: Any) -> None:
        self.values.append(episode.return_)


def own_curve(seed: int) -> list[float]:
    returns = Returns()
    options: dict[str, Any] = {"normalize_observations": False, "eval_freq": 0, **SETTINGS}  # SB3 does not normalise.
    AgentDDPG(ENV, preset=False, verbose=0, seed=seed, **options).train(callbacks=[returns])
    return returns.values


def summarise(curves: list[list[float]]) -> list[str]:
    """The mean and its standard error over seeds, for each window of episodes and then for all."""
    windows = np.reshape(curves, (len(curves), -1, WINDOW)).mean(axis=2)
    columns = np.column_stack([windows, windows.mean(axis=1)]).T
    return [f"{column.mean():.0f} ± {column.std(ddof=1) / len(column) ** 0.5:.0f}" for column in columns]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--jobs", type=int, default=2)
    options, python = parser.parse_args(), peers_python()
    own = in_parallel(lambda seed: call("curves.own_curve", seed), options.seeds, options.jobs)
    peer = in_parallel(lambda seed: call("peer.curve", ENV, SETTINGS, seed, python=python), options.seeds, options.jobs)
    ends = [f"{episode * EPISODE_STEPS:,}" for episode in range(WINDOW, len(own[0]) + 1, WINDOW)]
    print(tabulate([["rltf", *summarise(own)], ["SB3", *summarise(peer)]], ["steps", *ends, "all"], tablefmt="github"))


if __name__ == "__main__":
    main()
