"""Checkpoints by wall-clock time, which bound what a killed run loses and do not change its results."""

import contextlib
import copy
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from rltf.agents.core.archive import Archive
from rltf.agents.core.learner import Learner
from rltf.distributed import world
from rltf.envs.base import EnvBatch
from rltf.state import State

SHORT_ROUND = 0.1  # A round is short if it takes less than this share of the time between saves.


class ClockSaves:
    """Saves between rounds once `save_minutes` have passed, and on hardware also inside a round.

    Inside a round, a third thread writes the state from the round's start, with the steps that were stored since.
    """

    def __init__(self, learner: Learner, archive: Archive) -> None:
        self._store, self._progress, self._archive = learner.store, learner.run.progress, archive
        self._config, self._note = learner.config, learner.run.note
        self._saved_at, self._round_seconds = time.monotonic(), float("inf")
        self._writer: ThreadPoolExecutor | None = None
        self._writing: Future[None] | None = None
        self._round_start_state: State = {}

    def restart(self) -> None:
        """Count the time to the next save from now."""
        self._saved_at = time.monotonic()

    def at_hand_over(self) -> None:
        """Save if a save is due. Under MPI, the clock of rank 0 decides."""
        if world().broadcast(self._due()) and self._progress.step > self._archive.saved_step:
            self._archive.write_interim(self._archive.snapshot(), self._store)
            self.restart()

    def prepare_round(self, envs: EnvBatch) -> None:
        """On hardware, snapshot the state for a save inside the round, unless rounds are short and mid-episode."""
        short = envs.lengths[0] and self._round_seconds < SHORT_ROUND * 60 * self._config.save_minutes
        wanted = self._config.on_hardware and self._config.save_minutes and self._archive.directory and not short
        self._round_start_state = self._archive.snapshot() if wanted else {}

    @contextlib.contextmanager
    def round(self) -> Iterator[None]:
        """Wrap a round: time it, and at its end wait for any save that it started."""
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
        if not (self._round_start_state and self._due()) or (self._writing and not self._writing.done()):
            return
        self._report()
        before, frames = self._round_start_state, copy.deepcopy(envs.frames)
        state = before | {
            "step": envs.steps,
            "training": before["training"] | {"step": envs.steps, "unsettled": envs.steps - before["step"]},
            "envs": before["envs"] | {"steps": envs.steps, "frames": frames, "interrupted": True},
        }
        rows = copy.copy(self._store)  # The copy shares the arrays, but does not see rows that are added later.
        self._writer = self._writer or ThreadPoolExecutor(1, "rltf-save")
        self._writing = self._writer.submit(self._archive.write_interim, state, rows)
        self.restart()

    def _due(self) -> bool:
        return bool(self._archive.directory) and 0 < 60 * self._config.save_minutes <= time.monotonic() - self._saved_at

    def _report(self) -> None:
        """Note a failed save without stopping the hardware. If the fault lasts, the next regular save ends the run."""
        writing, self._writing = self._writing, None
        if writing and (error := writing.exception()):
            self._note(f"A checkpoint inside an episode could not be written: {error}")
