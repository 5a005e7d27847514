"""Runs rltf commands side by side, each in a process of its own."""

import atexit
import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from rltf.agents.core.signals import STOP_SIGNALS
from rltf.distributed import JOB_SLOT, world
from rltf.errors import UsageError

SIGNAL_DELAY = 0.2  # seconds that a job waits for its own copy of a signal that its parent has received

# This program runs in each job, with its parent's import path.
_PROGRAM = """
try:
    import json, sys
    sys.path[:] = json.loads(sys.argv[1])
    from rltf.cli import main
    from rltf.workflows.jobs import stop_at_end_of_input
    stop_at_end_of_input()
    sys.exit(main(sys.argv[2:]))
except KeyboardInterrupt:
    raise SystemExit(130)
"""


def require_one_process(what: str) -> None:
    if world().size > 1:
        raise UsageError(f"{what} starts processes of its own, so it cannot run under MPI")


def stop_at_end_of_input() -> None:
    """Interrupt this job when its standard input closes, which means that its parent wants it to stop or has died.

    A terminal or a scheduler signals the job directly too. Then no second signal is sent, since that skips the save.
    """
    signals, sender = socket.socketpair()
    atexit.register(signals.close)
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach(), warn_on_full_buffer=False)

    def watch() -> None:
        os.read(0, 1)
        received = signals.recv(4096) if select.select([signals], [], [], SIGNAL_DELAY)[0] else b""
        if not set(received) & set(STOP_SIGNALS):
            os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=watch, daemon=True).start()


def run_commands(commands: Mapping[str, Sequence[str]], jobs: int) -> dict[str, int]:
    """Run the commands, `jobs` at a time, and return their exit statuses. Each key prefixes its command's output.

    A KeyboardInterrupt stops them as Ctrl-C would, and is raised again once they have stopped. A second one kills them.
    They stay in this process's group, so a shell suspends and resumes them with it.
    """
    started: list[subprocess.Popen[str]] = []
    lock, stopping = threading.Lock(), threading.Event()
    slots, thread = iter(range(jobs)), threading.local()  # Concurrent jobs get different slots, and so different GPUs.

    def take_slot() -> None:
        thread.slot = next(slots)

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
                env=os.environ | {JOB_SLOT: str(thread.slot)} if jobs > 1 else None,
            )
            started.append(process)
        with process:
            for line in process.stdout or ():
                with contextlib.suppress(OSError):
                    sys.stdout.write(f"{label}{line}")
                    sys.stdout.flush()
            process.wait()
        return process.returncode

    pool = ThreadPoolExecutor(jobs, initializer=take_slot)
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
