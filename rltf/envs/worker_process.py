"""Runs functions in a worker process that holds environments.

The worker is a new interpreter that gets its work by cloudpickle. Unlike a `multiprocessing` child, it does not run the
user's script again, so the script needs no `__main__` guard and its imports are not loaded in the worker.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from rltf.distributed import child_environment
from rltf.errors import RunError, UsageError

GRACE_SECONDS = 2.0  # for a worker that is stuck in a step, or has lost its parent
SMALL_REQUEST = 16_000  # bytes, which fit in the connection while the worker is itself waiting to send
_PROGRAM = "import sys; sys.path[:] = sys.argv[2:]; from rltf.envs.worker_process import serve; serve(int(sys.argv[1]))"


class WorkerTraceback(Exception):
    """Carries a worker's traceback, as the cause of the error that is raised again in the parent."""


class Worker:
    """Starts a worker and sends it requests. `ask` returns a ticket at once, and `answer` waits for its result."""

    def __init__(self, name: str, *shared_files: int, quiet: bool = False) -> None:
        self._name, output = name, subprocess.DEVNULL if quiet else None
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), *sys.path],
                stdin=subprocess.PIPE,  # Nothing is written to it. It closes when this process ends, however that is.
                stdout=output,
                stderr=output,
                pass_fds=(theirs.fileno(), *shared_files),
                start_new_session=True,
                env=child_environment(),
            )
        self._asked = self._answered = 0
        self._answers: dict[int, bytes] = {}
        _workers.add(self)

    def ask(self, function: Callable[..., Any], *arguments: Any) -> int:
        """Have the worker call `function(state, *arguments)`, where `state` is a dict that it keeps between calls."""
        try:
            request = cloudpickle.dumps((function, arguments))
        except (TypeError, pickle.PicklingError) as error:
            raise UsageError(f"what goes to an environment in a worker process must be picklable: {error}") from None
        return self.send(request)

    def send(self, request: bytes) -> int:
        if len(request) > SMALL_REQUEST:
            self._receive(self._asked)
        with contextlib.suppress(OSError):  # It has died, as the answer will say.
            self._connection.send_bytes(request)
        self._asked += 1
        return self._asked

    def answer(self, ticket: int, timeout: float | None = None) -> Any:
        if timeout and self._answered < ticket and not self._connection.poll(timeout):
            raise TimeoutError(f"{self._name} has not answered in {timeout:g} s")
        self._receive(ticket)
        result, trace = pickle.loads(self._answers.pop(ticket))
        if trace:
            raise result from WorkerTraceback(f"in {self._name}:\n{trace}")
        return result

    def request_exit(self) -> None:
        """Tell the worker to close its environments and exit. Kill it if it is still busy after `GRACE_SECONDS`."""
        with contextlib.suppress(RunError, OSError):
            while self._answered < self._asked and self._connection.poll(GRACE_SECONDS):
                self._receive(self._answered + 1)
            if self._answered == self._asked:
                return self._connection.send_bytes(b"")
        self._process.kill()

    def join(self) -> None:
        try:
            self._process.wait()
        finally:
            self.disconnect()

    def disconnect(self) -> None:
        assert self._process.stdin
        self._connection.close()
        self._process.stdin.close()

    def _receive(self, ticket: int) -> None:
        while self._answered < ticket:
            try:
                self._answers[self._answered + 1] = self._connection.recv_bytes()
            except (EOFError, OSError):
                self.disconnect()
                status = self._process.wait()
                ending = f"of {signal.Signals(-status).name}" if status < 0 else f"with status {status}"
                raise RunError(f"{self._name} has died {ending}") from None
            self._answered += 1


def _disconnect_all() -> None:
    """Close a forked child's copies of the connections, which would keep the parent's workers alive."""
    for worker in _workers:
        worker.disconnect()


_workers: weakref.WeakSet[Worker] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disconnect_all)


def serve(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)  # A simulator that it starts must not keep the connection open.
    connection, state = Connection(descriptor), dict[str, Any]()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
        signal.signal(number, lambda *_: None)  # A scheduler signals every process, and the run needs these to stop.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        with contextlib.suppress(EOFError, ConnectionError):
            while request := connection.recv_bytes():
                connection.send_bytes(_reply(request, state))
    finally:
        for env in state.get("made", ()):
            env.close()


def _reply(request: bytes, state: dict[str, Any]) -> bytes:
    try:
        function, arguments = pickle.loads(request)
        result = function(state, *arguments)
        with contextlib.suppress(Exception):  # Several times faster, and enough unless a class came from the script.
            return pickle.dumps((result, ""))
        try:
            return cloudpickle.dumps((result, ""))
        except (TypeError, pickle.PicklingError) as error:
            raise UsageError(f"what an environment in a worker process gives back must be picklable: {error}") from None
    except BaseException as error:
        trace = traceback.format_exc()
        try:
            pickle.loads(reply := cloudpickle.dumps((error, trace)))
        except Exception:
            reply = cloudpickle.dumps((RuntimeError(f"{type(error).__name__}: {error}"), trace))
        return reply


def _end_with_parent() -> None:
    """Exit soon after the parent process ends, even if an environment is stuck in a step."""
    os.read(0, 1)
    time.sleep(GRACE_SECONDS)
    os._exit(1)
