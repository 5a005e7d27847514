"""Holds Ctrl-C and SIGTERM back until the run can stop cleanly."""

import signal
import threading
from collections.abc import Callable
from typing import Any, Self


class DeferredSignals:
    """The first signal only sets `received`, and is raised again on leaving. A second one acts at once."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self.received: int | None = None
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        self.received, self._handlers = None, {}
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        self._give_back()
        if self.received and error_type is None:
            signal.raise_signal(self.received)

    def _handle(self, number: int, frame: object) -> None:
        self.received = number
        self._give_back()
        self._say("Stopping at the end of this round; a second Ctrl-C stops at once.")

    def _give_back(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
