"""Checkpoints by the clock, which bound what a kill can cost and leave no trace in a run's results."""

import contextlib
import copy
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from rltf.agents.core.archive import Archive
from rltf.agents.core.parts import Parts
from rltf.distributed import world
from rltf.envs.base import EnvBatch
from rltf.state import State

SHORT_ROUND = 0.1  # as a share of the time between saves


class ClockSaves:
    """Saves at a hand-over once `save_minutes` have passed, and on hardware also inside a round.

    Inside a round, a third thread writes the state of the last hand-over with the steps that were stored since.
    """

    def __init__(self, parts: Parts, archive: Archive) -> None:
        self._store, self._progress, self._archive = parts.memory.store, parts.progress, archive
        self._config, self._console = parts.setup.config, parts.console
        self._saved_at, self._round_seconds = time.monotonic(), float("inf")
        self._writer: ThreadPoolExecutor | None = None
        self._writing: Future[None] | None = None
        self._handed_over: State = {}

    def restart(self) -> None:
        """Count the time from now."""
        self._saved_at = time.monotonic()

    def at_hand_over(self) -> None:
        """Under MPI the first rank's clock decides."""
        if world().broadcast(self._due()) and self._progress.step > self._archive.saved_step:
            self._archive.write_interim(self._archive.snapshot(), self._store)
            self.restart()

    def prepare_round(self, envs: EnvBatch) -> None:
        """On hardware, keep the state of this hand-over, unless that would delay an episode that has short rounds."""
        short = envs.lengths[0] and self._round_seconds < SHORT_ROUND * 60 * self._config.save_minutes
        wanted = self._config.on_hardware and self._config.save_minutes and self._archive.directory and not short
        self._handed_over = self._archive.snapshot() if wanted else {}

    @contextlib.contextmanager
    def round(self) -> Iterator[None]:
        """Leaving it waits for a save that the round has started."""
        start = time.monotonic()
        try:
            yield
        finally:
            if self._writer:
                self._writer.shutdown()
                self._report()
            self._writer, self._round_seconds = None, time.monotonic() - start

    def after_step(self, envs: EnvBatch) -> None:
        """On the env thread: start a save if one is due, without waiting for it."""
        if not (self._handed_over and self._due()) or (self._writing and not self._writing.done()):
            return
        self._report()
        before, frames = self._handed_over, copy.deepcopy(envs.frames)
        state = before | {
            "step": envs.steps,
            "training": before["training"] | {"step": envs.steps, "unsettled": envs.steps - before["step"]},
            "envs": before["envs"] | {"steps": envs.steps, "frames": frames, "interrupted": True},
        }
        rows = copy.copy(self._store)  # It shares the arrays, and ends at the row that is newest now.
        self._writer = self._writer or ThreadPoolExecutor(1, "rltf-save")
        self._writing = self._writer.submit(self._archive.write_interim, state, rows)
        self.restart()

    def _due(self) -> bool:
        return bool(self._archive.directory) and 0 < 60 * self._config.save_minutes <= time.monotonic() - self._saved_at

    def _report(self) -> None:
        """A failed save does not stop the hardware. If the fault lasts, the next hand-over ends the run."""
        writing, self._writing = self._writing, None
        if writing and (error := writing.exception()):
            self._console.note(f"A checkpoint inside an episode could not be written: {error}")
