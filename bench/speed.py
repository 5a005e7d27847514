"""Time rltf beside Stable-Baselines3 and SBX on the cases of cases.toml, and print the ratios."""

import argparse
import os
import statistics
import sys
import time
import tomllib
from pathlib import Path
from typing import Any

from tabulate import tabulate

from bench.harness import BENCH, MEMORY_SIZE, START_TRAIN, Case, call, peers_python, updates_per_step
from rltf.agents import AGENTS
from rltf.backend import cpu_name

LARGE_FLOPS = 5e7  # from here on, a step is mostly arithmetic, and bfloat16 is timed too


def own_speed(case: Case, extra: dict[str, Any]) -> dict[str, float]:
    fields = AGENTS[case["agent"]].config_type.model_fields
    replay = {"start_train": START_TRAIN, "memory_size": MEMORY_SIZE} if "train_freq" in case else {}
    given = replay | {"eval_freq": 0} | case
    settings = {name: given[name] for name in given.keys() & fields.keys() - {"env"}} | case.get("rltf", {}) | extra
    with AGENTS[case["agent"]](case["env"], preset=False, verbose=0, **settings) as agent:
        agent.train(case["warm"])
        steps, updates, start = agent.step, agent.updates, time.perf_counter()
        agent.train(case["steps"])
        return {"seconds": time.perf_counter() - start, "steps": agent.step - steps, "updates": agent.updates - updates}


def contenders(case: Case, large: bool, peers: bool) -> dict[str, tuple[Any, ...]]:
    """Each library in each setting worth timing, as a function and its arguments. SBX is far slower on pixels."""
    found: dict[str, tuple[Any, ...]] = {"rltf": ("speed.own_speed", case, {"precision": "float32"})}
    if large:
        found["rltf bfloat16"] = ("speed.own_speed", case, {"precision": "bfloat16"})
    if case["agent"] == "dqn" and not large:
        found["rltf prioritised"] = ("speed.own_speed", case, {"prioritized": True})
    if case["agent"] == "ppo":
        found["rltf overlap"] = ("speed.own_speed", case, {"overlap": True})
    if case["agent"] == "ppo" and "hidden" not in case:
        found["rltf workers"] = ("speed.own_speed", case, {"env_workers": 1, "env_groups": 2})
    if not peers:
        return found
    cores = os.cpu_count() or 1
    found[f"SB3, {cores} threads"] = ("peer.speed", case, "SB3", 1, cores)
    if "hidden" in case:
        found["SB3, 1 thread"] = ("peer.speed", case, "SB3", 1, 1)
    if "hidden" in case and case["agent"] != "acer" and "recurrent" not in case:
        chunks = (1,) if case["agent"] == "ppo" else (1, 16)
        found |= {f"SBX, {chunk} at a time": ("peer.speed", case, "SBX", chunk, cores) for chunk in chunks}
    if case.get("rltools"):
        found["RLtools"] = ("peer.rltools_speed", case)
    return found


def measure(name: str, case: Case, repeats: int, peak: float, python: str | None) -> list[list[Any]]:
    """Everything is timed once; then rltf and the best peer take turns, so that drift in the machine hits both."""
    flops = call("arithmetic.flops_per_step", case)
    entries = contenders(case, flops > LARGE_FLOPS, peers=python is not None)
    rates: dict[str, list[float]] = {label: [] for label in entries}
    baseline = None
    for _ in range(repeats):
        for label, (function, *arguments) in entries.items():
            if baseline not in (None, label) and label.startswith("SB"):
                continue
            result = call(
                function, *arguments, python=python if python and function.startswith("peer") else sys.executable
            )
            if "updates" in result and abs(result["updates"] - result["steps"] * updates_per_step(case)) > 1:
                sys.exit(f"{label} made {result['updates']} updates in {result['steps']} steps of {name}")
            rates[label].append(result["steps"] / result["seconds"])
            print(f"{name}: {label}: {rates[label][-1]:,.0f} steps/s", file=sys.stderr)
        baseline = max((label for label in entries if label.startswith("SB")), key=lambda x: rates[x][0], default=None)
    medians = {label: statistics.median(values) for label, values in rates.items()}
    return [
        [
            name,
            label,
            f"{rate:,.0f}",
            f"{rate / medians[baseline]:.2f}" if baseline else "",
            f"{rate * flops / peak:.0%}" if label == "rltf" else "",
        ]
        for label, rate in medians.items()
        if label == baseline or not label.startswith("SB")
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="names of cases (default: all)")
    parser.add_argument("--file", type=Path, default=BENCH / "cases.toml", help="another file of cases")
    parser.add_argument("--repeats", type=int, default=3, help="timings behind each median")
    parser.add_argument("--no-peers", action="store_true", help="time rltf alone")
    options = parser.parse_args()
    cases = tomllib.loads(options.file.read_text(encoding="utf-8-sig"))
    if unknown := set(options.cases) - set(cases):
        parser.error(f"there is no case {', '.join(unknown)}; there are {', '.join(cases)}")
    python, peak = None if options.no_peers else peers_python(), call("arithmetic.peak_flops")
    rows = [row for name in options.cases or cases for row in measure(name, cases[name], options.repeats, peak, python)]
    print(f"{cpu_name()}, {os.cpu_count()} cores, which multiply float32 matrices at {peak / 1e9:.0f} GFLOPS\n")
    headers = ["case", "library", "steps/s", "over the best of SB3 and SBX", "of the limit"]
    print(tabulate(rows, headers, tablefmt="github", disable_numparse=True))


if __name__ == "__main__":
    main()
