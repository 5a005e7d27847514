"""What large buffers and long runs cost: checkpoints, restores, memory and priorities."""

import argparse
import gc
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import rltf
from bench.harness import call
from rltf.agents import AgentDDPG, AgentDQN
from rltf.memory import ReplayBuffer


def megabytes() -> float:
    return psutil.Process().memory_info().rss / 1e6


def checkpoints() -> str:
    """A full buffer of a million HalfCheetah steps, with the default networks and save_freq."""
    with tempfile.TemporaryDirectory() as folder:
        options: dict[str, Any] = {"start_train": 1_000_000, "eval_freq": 0, "verbose": 0}
        with AgentDDPG("HalfCheetah-v4", preset=False, model_dir=folder, **options) as agent:
            pauses = PauseClock()
            agent.train(1_000_000).train(30_500, callbacks=[pauses])
        start = time.perf_counter()
        with rltf.load(folder, model_dir=folder, verbose=0) as agent:
            restoring, held = time.perf_counter() - start, len(agent.memory)
    return (
        f"checkpoints pause for at most {max(pauses.seconds):.3f} s; restoring {held:,} steps takes {restoring:.2f} s"
    )


class PauseClock(rltf.Callback):
    """Times from the end of a round to the end of its checkpoint."""

    def __init__(self) -> None:
        self.seconds: list[float] = []

    def on_steps(self, agent: Any, steps: Any) -> None:
        self.start = time.perf_counter()

    def on_checkpoint(self, agent: Any, path: Path) -> None:
        self.seconds.append(time.perf_counter() - self.start)


def long_run() -> str:
    """Two million Reacher steps with a buffer of 100,000, logging, evaluating and saving as by default."""
    options: dict[str, Any] = {"hidden": (64, 64), "batch_size": 64, "memory_size": 100_000, "verbose": 0}
    with (
        tempfile.TemporaryDirectory() as folder,
        AgentDDPG("Reacher-v4", preset=False, model_dir=folder, **options) as agent,
    ):
        sizes = []
        for _ in range(20):
            agent.train(100_000)
            sizes.append(megabytes())
    return f"{sizes[0]:.0f} MB when full, at most {max(sizes):.0f} MB ({max(sizes) / sizes[0] - 1:+.1%}) after"


def many_agents() -> str:
    """Thirty small agents, each trained, closed and dropped."""
    sizes = []
    for seed in range(30):
        with AgentDDPG("Pendulum-v1", preset=False, hidden=(64, 64), seed=seed, verbose=0) as agent:
            agent.train(1_200)
        del agent
        gc.collect()
        sizes.append(megabytes())
    return f"{sizes[9]:.0f} MB after 10, and {(sizes[-1] - sizes[9]) / 20:+.1f} MB for each later one"


def atari_buffer() -> str:
    """A million Atari steps: 10,000 played, then stored over and over. Then 10,000 new ones are checkpointed."""
    options: dict[str, Any] = {"start_train": 10**9, "eval_freq": 0, "memory_size": 1_000_000, "verbose": 0}
    with tempfile.TemporaryDirectory() as folder, AgentDQN("ALE/Pong-v5", **options) as agent:
        before = megabytes()
        memory = agent.train(10_000).memory
        memory.make_room()
        store, rows = memory.store, memory.store.export_rows(0, 10_000)
        while store.head < 1_000_000:
            store.import_rows(store.head, rows)
        del rows
        size, held, agent.progress.rows_seen = megabytes() - before, len(memory), store.head
        agent.save(folder)
        old = set(Path(folder).rglob("*"))
        agent.train(10_000).save(folder)
        written = sum(
            path.stat().st_size for path in set(Path(folder).rglob("*")) - old if path.parent.name == "buffer"
        )
    return f"{held:,} steps take {size / 1000:.2f} GB; the next checkpoint writes {written / 1e6:.1f} MB of buffer"


def priorities() -> str:
    """Drawing and reading a round of 50 batches of 64, and setting their priorities."""
    rng, timings = np.random.default_rng(0), []
    for size in (10**4, 10**5, 10**6, 10**7):
        frame, action = {"obs": np.zeros((1000, 1), np.float32)}, np.zeros(1000, np.int64)
        memory = ReplayBuffer(size, frame, action, alpha=0.6)
        for _ in range(size // 1000):
            memory.store_frame(frame)
            memory.store_effect(action, 0, [False], [False])
        memory.publish()
        seconds = []
        for _ in range(200):
            start = time.perf_counter()
            memory.sampler.reprioritize(*memory.sampler.draw((50, 64), rng, beta=0.5))
            seconds.append(time.perf_counter() - start)
        timings.append(f"{statistics.median(seconds) * 1e3:.2f} ms at {size:,}")
    return "; ".join(timings)


def main() -> None:
    checks = {check.__name__: check for check in (checkpoints, long_run, many_agents, atari_buffer, priorities)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", help=f"of {', '.join(checks)} (default: all)")
    names = parser.parse_args().checks or checks
    if unknown := set(names) - set(checks):
        parser.error(f"there is no check {', '.join(unknown)}")
    for name in names:
        print(f"{checks[name].__doc__}\n  {call(f'scale.{name}')}", flush=True)


if __name__ == "__main__":
    main()
