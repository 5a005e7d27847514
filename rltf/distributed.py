"""The ranks of an MPI job. Without a launcher there is one, and every method here returns at once.

`sum`, `mean`, `gather`, `broadcast` and `run_on_rank_zero` are collective: every rank must call them in the same order,
one thread at a time.
"""

import atexit
import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from rltf.errors import RunError, UsageError, missing_extra

T = TypeVar("T")

OPT_OUT = "RLTF_NO_MPI"
# Where MPICH and Intel MPI, Open MPI, MVAPICH and srun say how many processes they started.
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
# These give a process's index on its machine. JOB_SLOT does the same for the processes of --jobs.
_LOCAL_VARIABLES = ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")
JOB_SLOT = "RLTF_JOB_SLOT"


class SharedUsageError(UsageError):
    """A UsageError that is raised on all ranks at once."""


class _Gone:
    """An exiting rank sends this in a last `gather`, so that the others do not wait for it for ever."""


class Ranks:
    """This process's view of the MPI job. The last `tests` ranks add nothing to a `sum`, and so to no gradient."""

    def __init__(self, communicator: Any = None) -> None:
        self._communicator, self._failed = communicator, False
        self.rank: int = communicator.Get_rank() if communicator else 0
        self.size: int = communicator.Get_size() if communicator else 1
        self.tests, self.on_this_machine, self.local_rank = 0, 1, 0

    @property
    def leads(self) -> bool:
        """Whether this is rank 0."""
        return self.rank == 0

    @property
    def trains(self) -> bool:
        return self.rank < self.size - self.tests

    def sum(self, values: Any) -> Any:
        """Sum a number or an array over the training ranks, in one all-reduce."""
        if self.size == 1:
            return values
        own = np.array(values) if self.trains else np.zeros_like(values)
        total = np.empty_like(own)
        self._usable().Allreduce(own, total)
        return total[()]

    def mean(self, values: Any) -> Any:
        return values if self.size == 1 else self.sum(values) / (self.size - self.tests)

    def gather(self, value: T) -> list[T]:
        """Return every rank's `value`, in rank order. Raise a RunError if a rank has exited."""
        if self.size == 1:
            return [value]
        values = self._usable().allgather(value)
        for rank in (rank for rank, theirs in enumerate(values) if theirs is _Gone and value is not _Gone):
            self.abort_at_exit()
            raise RunError(f"rank {rank} has exited, and the others cannot go on without it")
        return values

    def broadcast(self, value: T) -> T:
        """Broadcast `value` from rank 0."""
        return self.gather(value if self.leads else None)[0]  # type: ignore[return-value]

    def run_on_rank_zero(self, work: Callable[[], None]) -> None:
        """Call `work` on rank 0 only. If it raises a UsageError, all ranks raise it, and may catch it."""
        refusal = None
        try:
            if self.leads:
                work()
        except UsageError as error:
            if self.size == 1:
                raise
            refusal = str(error)
        if (refusal := self.broadcast(refusal)) is not None:
            raise SharedUsageError(refusal)

    def abort_at_exit(self, status: int = 1) -> None:
        """Make this process abort the other ranks when it exits. Otherwise they would wait for it for ever."""
        if self._communicator:
            from mpi4py.run import set_abort_status

            self._failed = True
            set_abort_status(status)

    def leave(self) -> None:
        from mpi4py import MPI

        if not (self._failed or MPI.Is_finalized()):
            self.gather(_Gone)

    @contextlib.contextmanager
    def together(self, tests: int = 0) -> Iterator[None]:
        """Wrap work that needs all ranks, the last `tests` of them as test ranks. An error on one aborts the others."""
        outer, self.tests = self.tests, tests
        try:
            yield
        except SharedUsageError:
            raise
        except BaseException:
            self.abort_at_exit()
            raise
        finally:
            self.tests = outer

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Wrap work that this rank does as if it were the only one."""
        outer, (self.rank, self.size, self.tests) = (self.rank, self.size, self.tests), (0, 1, 0)
        try:
            yield
        finally:
            self.rank, self.size, self.tests = outer

    def _usable(self) -> Any:
        if self._failed:
            raise RunError("this rank has failed and cannot rejoin the others; restore the run from its checkpoint")
        return self._communicator


@functools.cache
def world() -> Ranks:
    """Return this process's ranks. Under a launcher, the first call starts MPI."""
    launched = next((int(os.environ[name]) for name in _SIZE_VARIABLES if name in os.environ), 1)
    if launched == 1 or os.environ.get(OPT_OUT):
        return Ranks()
    apart = f"To run them as separate jobs, each with a directory of its own, set {OPT_OUT}=1."
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        why = f"this is one of {launched} ranks, but mpi4py cannot be loaded ({str(error).splitlines()[0]})"
        raise UsageError(f"{missing_extra(why, 'mpi')}. {apart}") from None
    if MPI.COMM_WORLD.Get_size() != launched:
        raise UsageError(
            f"the launcher started {launched} ranks, but mpi4py sees {MPI.COMM_WORLD.Get_size()}, so they belong to "
            f"different MPI libraries; use the mpiexec of mpi4py's, or srun's --mpi option. {apart}"
        )
    if MPI.Query_thread() < MPI.THREAD_SERIALIZED:
        raise UsageError(
            "rltf calls MPI from several threads, which needs MPI_THREAD_SERIALIZED or more; this MPI was built or "
            "started with less (see MPI4PY_RC_THREAD_LEVEL)"
        )
    ranks, report = Ranks(MPI.COMM_WORLD.Dup()), sys.excepthook
    machine = MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED)
    ranks.on_this_machine, ranks.local_rank = machine.Get_size(), machine.Get_rank()

    def report_and_abort(kind: type[BaseException], *details: Any) -> None:
        report(kind, *details)
        if kind is not KeyboardInterrupt:
            ranks.abort_at_exit()

    sys.excepthook = report_and_abort
    atexit.register(ranks.leave)
    return ranks


def started_ranks() -> Ranks:
    """Return `world()` if it has been called, and else a single rank, without starting MPI."""
    return world() if world.cache_info().currsize else Ranks()


def local_index() -> int | None:
    """Return this process's index among the ranks or jobs on its machine, or None if it was started alone."""
    if (ranks := started_ranks()).on_this_machine > 1:
        return ranks.local_rank
    return next((int(os.environ[name]) for name in (JOB_SLOT, *_LOCAL_VARIABLES) if name in os.environ), None)


def child_environment() -> dict[str, str]:
    """Return environment variables for a rank's child process, so that it does not take itself for that rank."""
    launchers = ("PMI_", "PMIX_", "OMPI_")
    return {name: value for name, value in os.environ.items() if not name.startswith(launchers)} | {OPT_OUT: "1"}
