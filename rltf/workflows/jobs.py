"""Runs rltf commands side by side, each in a process of its own."""

import contextlib
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from rltf.distributed import world
from rltf.errors import UsageError


def require_one_process(what: str) -> None:
    if world().size > 1:
        raise UsageError(f"{what} starts processes of its own, so it cannot run under MPI")


def run_commands(commands: Mapping[str, Sequence[str]], jobs: int) -> dict[str, int]:
    """Each one's exit status, by the label that its lines of output get.

    A KeyboardInterrupt is passed on to them, and raised again once they have stopped.
    """
    started: list[subprocess.Popen[str]] = []
    lock, stopping = threading.Lock(), threading.Event()

    def run(label: str) -> int | None:
        with lock:
            if stopping.is_set():
                return None
            process = subprocess.Popen(
                [sys.executable, "-m", "rltf", *commands[label]],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                start_new_session=True,  # Otherwise a terminal's Ctrl-C would reach it twice, which means at once.
            )
            started.append(process)
        with process:
            for line in process.stdout or ():
                with contextlib.suppress(OSError):
                    sys.stdout.write(f"{label}{line}")
                    sys.stdout.flush()
        return process.returncode

    pool = ThreadPoolExecutor(jobs)
    futures = {label: pool.submit(run, label) for label in commands}
    while not all(future.done() for future in futures.values()):
        try:
            wait(futures.values())
        except KeyboardInterrupt:
            with lock:
                stopping.set()
                for process in started:
                    process.send_signal(signal.SIGINT)
    pool.shutdown()
    if stopping.is_set():
        raise KeyboardInterrupt
    return {label: future.result() or 0 for label, future in futures.items()}
