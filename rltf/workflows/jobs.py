"""Runs rltf commands side by side, each in a process of its own."""

import contextlib
import json
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from rltf.distributed import world
from rltf.errors import UsageError

# It imports from where this process does. Its input closes when this one wants it to stop, or has died.
_PROGRAM = """
import json, os, signal, sys, threading
sys.path[:] = json.loads(sys.argv[1])
from rltf.cli import main

def stop_at_end_of_input():
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGINT)

try:
    threading.Thread(target=stop_at_end_of_input, daemon=True).start()
    sys.exit(main(sys.argv[2:]))
except KeyboardInterrupt:
    sys.exit(130)
"""


def require_one_process(what: str) -> None:
    if world().size > 1:
        raise UsageError(f"{what} starts processes of its own, so it cannot run under MPI")


def run_commands(commands: Mapping[str, Sequence[str]], jobs: int) -> dict[str, int]:
    """Each one's exit status, by the label that its lines of output get.

    A KeyboardInterrupt stops them as Ctrl-C would, and is raised again once they have. A second one kills them.
    """
    started: list[subprocess.Popen[str]] = []
    lock, stopping = threading.Lock(), threading.Event()

    def run(label: str) -> int | None:
        with lock:
            if stopping.is_set():
                return None
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, json.dumps(sys.path), *commands[label]],
                stdin=subprocess.PIPE,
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
            process.wait()
        return process.returncode

    pool = ThreadPoolExecutor(jobs)
    futures = {label: pool.submit(run, label) for label in commands}
    while not all(future.done() for future in futures.values()):
        try:
            wait(futures.values())
        except KeyboardInterrupt:
            with lock:
                for process in started:
                    assert process.stdin
                    process.kill() if stopping.is_set() else process.stdin.close()
                stopping.set()
    pool.shutdown()
    if stopping.is_set():
        raise KeyboardInterrupt
    return {label: future.result() or 0 for label, future in futures.items()}
