"""Holds Ctrl-C, SIGTERM and SIGHUP back until the run can stop cleanly, and keeps `sys.exit()` from ending it."""

import contextlib
import os
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import Any, Self

from rltf.errors import RunError

STOP_SIGNALS = [signal.Signals[name] for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
if "OMPI_COMM_WORLD_SIZE" in os.environ:  # On those three, Open MPI kills its ranks at once. This one it passes on.
    STOP_SIGNALS.append(signal.SIGUSR1)


@contextlib.contextmanager
def exit_is_failure(where: str) -> Iterator[None]:
    """Turn an environment's `sys.exit()`, which would pass for success, into an error."""
    try:
        yield
    except SystemExit as error:
        if any(frame.f_code is DeferredSignals._handle.__code__ for frame, _ in traceback.walk_tb(error.__traceback__)):
            raise  # The user's own handler has answered a second signal.
        status = "" if error.code is None else repr(error.code)
        raise RunError(f"{where}, the environment called sys.exit({status})") from error


class DeferredSignals:
    """The first signal only sets `received`, and is raised again on leaving. A second one acts at once."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self.received: int | None = None
        self._insisted = self._signalled = False
        self._handlers: dict[int, Any] = {}

    @property
    def stopping_cleanly(self) -> bool:
        return self.received is not None and not self._insisted

    def __enter__(self) -> Self:
        self.received, self._insisted, self._signalled, self._handlers = None, False, False, {}
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        self._give_back()
        if self.received and error_type is None:
            signal.raise_signal(self.received)

    def adopt(self, number: int | None) -> None:
        """Stop as if this process had had a signal that another has. Its own is then still the first."""
        self.received = self.received or number

    def _handle(self, number: int, frame: object) -> None:
        if not self._signalled:
            self.received, self._signalled = number, True
            self._say("Stopping at the end of this round; a second Ctrl-C stops at once.")
        elif number in (signal.SIGINT, signal.SIGTERM):  # A closing terminal hangs up twice.
            self._insisted = True
            self._give_back()
            signal.raise_signal(number)

    def _give_back(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
