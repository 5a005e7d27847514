"""Measure what each use of a private TensorFlow or Keras name gains, by running the same work without it."""

import gc
import importlib
import statistics
import sys
import time
import timeit
from types import ModuleType

import numpy as np
import psutil
from tabulate import tabulate

from bench.harness import call
from rltf.agents import AgentDDPG, AgentDQN
from rltf.backend import tf
from rltf.engine import updater

AGENTS = 8


def import_seconds(private: bool) -> float:
    """Import TensorFlow as rltf does, or with Keras too."""
    if not private:
        gc.disable()
    start = time.perf_counter()
    module: ModuleType = tf if private else importlib.import_module("tensorflow")
    assert module.constant
    assert ("keras" in sys.modules) != private
    return time.perf_counter() - start


def predict_microseconds(private: bool) -> float:
    """Predict on one small image, which goes through TensorFlow."""
    agent = AgentDQN("bench.envs:Drift", preset=False, memory_size=100, verbose=0)
    obs = np.zeros(agent.environments.observations.space.shape or (), np.uint8)
    agent.predict(obs)
    if not private:
        for traced in (found for found in gc.get_objects() if type(found).__name__ == "Traced"):
            if traced._concrete is not None:
                traced._concrete = PublicCall(traced._concrete)
    return 1e6 * statistics.median(timeit.repeat(lambda: agent.predict(obs), number=300, repeat=7)) / 300


class PublicCall:
    """Stands in for a concrete function, and calls it in the documented way."""

    captured_inputs = ()

    def __init__(self, function: object) -> None:
        self._call_flat = lambda tensors, _: function(*tensors)  # type: ignore[operator]


def later_agents(private: bool) -> list[float]:
    """Return the seconds and the megabytes that each small agent after the second takes to make its first updates."""
    if not private:
        updater.shared = lambda function: function
    marks = []
    for seed in range(AGENTS):
        with AgentDDPG("Pendulum-v1", preset=False, hidden=(64, 64), seed=seed, verbose=0) as agent:
            agent.train(1_200)
        del agent
        gc.collect()
        marks.append((time.perf_counter(), psutil.Process().memory_info().rss / 1e6))
    return (np.subtract(marks[-1], marks[1]) / (AGENTS - 2)).tolist()


def main() -> None:
    measures = {
        "import_seconds": ["importing TensorFlow, s"],
        "predict_microseconds": ["predict on a small image, µs"],
        "later_agents": ["each later agent, s", "each later agent, MB"],
    }
    rows: list[tuple[object, ...]] = []
    for function, names in measures.items():
        turns = [[call(f"private_names.{function}", private) for private in (True, False)] for _ in range(3)]
        medians = np.median(turns, axis=0).reshape(2, -1)
        rows += zip(names, *medians, strict=True)
    print(tabulate(rows, ["", "with the private name", "without"], "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
