"""Defers Ctrl-C, SIGTERM and SIGHUP until the run can stop cleanly, and turns a stray `sys.exit()` into an error."""

import contextlib
import os
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import Any, Self

from rltf.errors import RunError

STOP_SIGNALS = [signal.Signals[name] for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
if "OMPI_COMM_WORLD_SIZE" in os.environ:  # Open MPI kills its ranks on those three, but forwards SIGUSR1.
    STOP_SIGNALS.append(signal.SIGUSR1)


@contextlib.contextmanager
def exit_is_failure(where: str) -> Iterator[None]:
    """Turn an environment's `sys.exit()`, which would pass for success, into an error."""
    try:
        yield
    except SystemExit as error:
        if any(frame.f_code is DeferredSignals._handle.__code__ for frame, _ in traceback.walk_tb(error.__traceback__)):
            raise  # This exit came from the user's own handler for a second signal.
        status = "" if error.code is None else repr(error.code)
        raise RunError(f"{where}, the environment called sys.exit({status})") from error


class DeferredSignals:
    """Within this context, the first signal only sets `received` and is raised on exit. A second one acts at once."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self.received: int | None = None
        self._forced = self._signalled = False  # whether this process has had a second signal, and a first
        self._handlers: dict[int, Any] = {}

    @property
    def stopping_cleanly(self) -> bool:
        return self.received is not None and not self._forced

    def __enter__(self) -> Self:
        self.received, self._forced, self._signalled, self._handlers = None, False, False, {}
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        self._restore_handlers()
        if self.received and error_type is None:
            signal.raise_signal(self.received)

    def adopt(self, number: int | None) -> None:
        """Stop for a signal that another rank received. A signal to this process still counts as its first."""
        self.received = self.received or number

    def _handle(self, number: int, frame: object) -> None:
        if not self._signalled:
            self.received, self._signalled = number, True
            self._say("Stopping at the end of this round; a second Ctrl-C stops at once.")
        elif number in (signal.SIGINT, signal.SIGTERM):  # Not SIGHUP, which a closing terminal sends twice.
            self._forced = True
            self._restore_handlers()
            signal.raise_signal(number)

    def _restore_handlers(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
