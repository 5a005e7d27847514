"""The two threads. The one that calls `train` is the env thread, as windows, renderers and signals require."""

import functools
import queue
import threading
import time
from collections.abc import Callable
from typing import Any, Self

from threadpoolctl import ThreadpoolController

Work = Callable[["TrainThread"], None]

_thread_pools = functools.cache(ThreadpoolController)


def one_blas_thread() -> Any:
    """NumPy's products are tiny here. More threads would take cores from TensorFlow, and change the last bits."""
    return _thread_pools().limit(limits=1, user_api="blas")


class TrainThread:
    """Does one piece of work in each round, beside the env thread's. Without `threaded`, they take turns."""

    def __init__(self, threaded: bool) -> None:
        self._go, self._entered, self._done = threading.Event(), threading.Event(), threading.Event()
        self._work: Work | None = None
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._serve, name="rltf-train", daemon=True) if threaded else None
        self._announcements: queue.SimpleQueue[bool] | None = None
        self._started, self._idle = False, 0.0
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

    def run_round(self, train: Work | None, collect: Callable[[], None], streamed_chunks: int = 0) -> None:
        """Returns when both are done. An error in either is raised here, with its own traceback.

        With `streamed_chunks`, the work takes up this round's own steps as the env thread announces them. With only
        one chunk there is nothing to do side by side, so the work runs on the env thread.
        """
        self.worked = self.waited = self._idle = 0.0
        self._announcements = queue.SimpleQueue() if train and streamed_chunks else None
        if train is None:
            return collect()
        start = time.perf_counter()
        beside = self._thread is not None and streamed_chunks != 1
        self._work, self._started = train, beside or not streamed_chunks
        self._entered.clear()
        self._done.clear()
        if beside:
            self._go.set()
            self._entered.wait()
        elif not streamed_chunks:
            self._do_work()
        self.waited = time.perf_counter() - start
        try:
            if not self.failed:
                collect()
        finally:
            if self._announcements:
                self._announcements.put(False)
        start = time.perf_counter()
        if not self._started:
            self._do_work()
        self.finish()
        self.waited += time.perf_counter() - start

    def announce(self) -> None:
        """On the env thread: another chunk of the round is stored."""
        if self._announcements:
            self._announcements.put(True)

    def await_announcement(self) -> bool:
        """On the train thread: wait for the next chunk, if steps are streamed. False if it will never come."""
        if not self._announcements:
            return not self.cancelled
        self.entering()
        start = time.perf_counter()
        stored = self._announcements.get()
        self._idle += time.perf_counter() - start
        return stored and not self.cancelled

    def finish(self) -> None:
        """Wait for the train thread's work, if it has any, and raise its error."""
        if self._started:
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
        self.worked = time.perf_counter() - start - self._idle
        self._entered.set()
        self._done.set()
