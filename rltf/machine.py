"""How much memory and how many cores this process may take."""

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from rltf.distributed import started_ranks
from rltf.errors import UsageError

# Containers and Slurm set limits through Linux's control groups. These list this process's groups, and all groups.
OWN_GROUPS, ALL_GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
TENSORFLOW_ADDRESS_SPACE = 2_000_000_000  # bytes that its libraries and threads map, on two cores


def require_memory(needed: int, what: str, remedy: str) -> None:
    """Refuse now what would run out of memory later. Each rank on this machine is taken to need `needed` bytes."""
    limits = [numbers[0] for numbers in _group_limits("memory", "memory.max", ["memory.limit_in_bytes"])]
    total, ranks = min([psutil.virtual_memory().total, *limits]), started_ranks().on_this_machine
    if needed * ranks > total:
        each = f" on each of {ranks} ranks" if ranks > 1 else ""
        allowed = f"{each}, and this machine allows {total / 1e9:,.1f} GB"
    elif needed > (left := _left_by_ulimit()):
        allowed = f", and ulimit leaves this process {left / 1e9:,.1f} GB beside TensorFlow and what it already holds"
        remedy = f"raise that limit, or {remedy}"
    else:
        return
    raise UsageError(f"{what} needs {needed / 1e9:,.1f} GB{allowed}; {remedy}")


def usable_cores() -> int:
    """Return the cores that this process is bound to, or its rank's share of the machine or CPU quota if less."""
    shared = min(os.cpu_count() or 1, _cpu_quota()) / started_ranks().on_this_machine
    return min(_bound_cores(), max(math.floor(shared), 1))


def core_shortage(wanted: int) -> str | None:
    """Return a note if CPU binding or a quota keeps this process from `wanted` cores that the machine has."""
    machine, bound, quota = os.cpu_count() or 1, _bound_cores(), _cpu_quota()
    could = f"This run could keep {wanted} cores busy, but"
    if quota < min(wanted * started_ranks().on_this_machine, machine) and quota < bound:
        return f"{could} its container's CPU quota is {quota:g} of the machine's {machine}; thread counts follow that."
    if bound < min(wanted, machine):
        return (
            f"{could} its process and any workers are bound to {bound} of the machine's {machine}. Give Open MPI's "
            f"mpiexec --bind-to none, or srun --cpus-per-task={wanted}."
        )
    return None


def _bound_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _cpu_quota() -> float:
    """The CPU time that the control groups allow, in cores."""
    limits = _group_limits("cpu", "cpu.max", ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    return min((quota / period for quota, period in limits if quota > 0), default=math.inf)


def _left_by_ulimit() -> float:
    """The bytes that `ulimit -v` and `ulimit -d` still allow. They count what is mapped, whether or not it is used."""
    if sys.platform != "linux":
        return math.inf
    process = psutil.Process()
    held, reserved = process.memory_info(), 0 if "tensorflow" in sys.modules else TENSORFLOW_ADDRESS_SPACE
    taken = {psutil.RLIMIT_AS: held.vms + reserved, psutil.RLIMIT_DATA: held.data}
    limits = [(process.rlimit(kind)[0], used) for kind, used in taken.items()]
    return min((max(limit - used, 0) for limit, used in limits if limit != psutil.RLIM_INFINITY), default=math.inf)


def _group_limits(controller: str, file_v2: str, files_v1: list[str]) -> Iterator[list[int]]:
    """Yield the numbers in a controller's files, for this process's control group and each of its ancestors."""
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        group, names = Path(path.lstrip("/")), files_v1 if controllers else [file_v2]
        for folder in (ALL_GROUPS / controllers / part for part in (group, *group.parents)):
            with contextlib.suppress(OSError, ValueError):  # Without a limit, the file is absent or says "max".
                yield [int(word) for name in names for word in (folder / name).read_text().split()]
