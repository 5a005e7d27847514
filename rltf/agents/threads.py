"""The two threads. The one that calls `train` is the env thread, as windows, renderers and signals require."""

import threading
import time
from collections.abc import Callable
from typing import Self

Work = Callable[["TrainThread"], None]


class TrainThread:
    """Does one piece of work in each round, beside the env thread's. Without `threaded`, it does it first instead."""

    def __init__(self, threaded: bool) -> None:
        self._go, self._entered, self._done = threading.Event(), threading.Event(), threading.Event()
        self._work: Work | None = None
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._serve, name="rltf-train", daemon=True) if threaded else None
        self.cancelled = False  # Long work checks this, and gives up.
        self.worked = self.waited = 0.0  # seconds, in the last round

    def __enter__(self) -> Self:
        if self._thread:
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.cancelled = True
        self._go.set()
        if self._thread:
            self._thread.join()

    def run_round(self, train: Work | None, collect: Callable[[], None]) -> None:
        """Returns when both are done. An error in either is raised here, with its own traceback."""
        self.worked = self.waited = 0.0
        if train is None:
            return collect()
        start = time.perf_counter()
        self._work = train
        self._entered.clear()
        self._done.clear()
        if self._thread:
            self._go.set()
            self._entered.wait()
        else:
            self._do_work()
        self.waited = time.perf_counter() - start
        if not self.failed:
            collect()
        start = time.perf_counter()
        self.finish()
        self.waited += time.perf_counter() - start

    def finish(self) -> None:
        """Wait for the train thread's work, if it has any, and raise its error."""
        if self._work:
            self._done.wait()
        if self._error:
            raise self._error

    def entering(self) -> None:
        """Let the env thread start. Any earlier, a pure-Python environment would hold the GIL 5 ms at a time."""
        self._entered.set()

    @property
    def busy(self) -> bool:
        return self._entered.is_set() and not self._done.is_set()

    @property
    def failed(self) -> bool:
        return self._error is not None

    def _serve(self) -> None:
        while self._go.wait():
            self._go.clear()
            if self.cancelled:
                return
            self._do_work()

    def _do_work(self) -> None:
        assert self._work
        start = time.perf_counter()
        try:
            self._work(self)
        except BaseException as error:
            self._error = error
        self.worked = time.perf_counter() - start
        self._entered.set()
        self._done.set()
