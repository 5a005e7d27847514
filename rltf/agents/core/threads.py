"""The train thread. The caller of `train` is the env thread, since windows and signals need the main thread."""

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
    """Limit NumPy to one thread. Its products are tiny, and more would slow TensorFlow and change the last bits."""
    return _thread_pools().limit(limits=1, user_api="blas")


class TrainThread:
    """Runs each round's updates while the env thread collects steps. Without `threaded`, the two take turns."""

    def __init__(self, threaded: bool) -> None:
        self._go, self._entered, self._done = threading.Event(), threading.Event(), threading.Event()
        self._work: Work | None = None
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._serve, name="rltf-train", daemon=True) if threaded else None
        self._announcements: queue.SimpleQueue[bool] | None = None
        self._started, self._idle = False, 0.0
        self.cancelled = False  # Long-running work checks this, and gives up.
        self.worked = self.waited = 0.0  # seconds in the last round that updates took, and that the env thread waited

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
        """Run `train` and `collect` side by side, and return when both are done. An error in either is raised here.

        With `streamed_chunks`, `train` learns from this round's own steps, a chunk at a time as `collect` announces
        them. With only one chunk there is nothing to overlap, so `train` runs on the env thread, after `collect`.
        """
        self.worked = self.waited = self._idle = 0.0
        self._announcements = queue.SimpleQueue() if train and streamed_chunks else None
        if train is None:
            return collect()
        start = time.perf_counter()
        concurrent = self._thread is not None and streamed_chunks != 1
        self._work, self._started = train, concurrent or not streamed_chunks
        self._entered.clear()
        self._done.clear()
        if concurrent:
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
        """On the env thread: tell the train thread that another chunk of the round is stored."""
        if self._announcements:
            self._announcements.put(True)

    def await_announcement(self) -> bool:
        """On the train thread: wait for the next streamed chunk. Return False if it will never come."""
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
        """Let the env thread start, just before a call that frees the GIL. Python environments hold it for 5 ms."""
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
