"""The loop that every agent trains in: rounds, and between them the hand-over.

In a round the env thread takes a block of steps with the policy published last, while the train thread makes the
updates owed for the block before, or follows this one. Shared things change only at the hand-over, so a run is a
function of its settings alone, whichever thread is faster.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

from rltf.agents.core.algorithm import Algorithm
from rltf.agents.core.archive import Archive
from rltf.agents.core.collector import Collector
from rltf.agents.core.config import AgentConfig
from rltf.agents.core.environments import Environments
from rltf.agents.core.evaluation import Evaluation
from rltf.agents.core.progress import Progress
from rltf.agents.core.signals import DeferredSignals
from rltf.agents.core.threads import TrainThread, one_blas_thread
from rltf.distributed import world
from rltf.envs.episodes import Episode
from rltf.errors import UsageError
from rltf.monitoring.console import Console
from rltf.monitoring.monitor import Monitor
from rltf.monitoring.statistics import info_column
from rltf.settings import flag


class Training:
    def __init__(
        self,
        algorithm: Algorithm,
        config: AgentConfig,
        collector: Collector,
        archive: Archive,
        monitor: Monitor,
        evaluate: Callable[..., Evaluation],
        environments: Environments,
        progress: Progress,
        console: Console,
    ) -> None:
        self._algorithm, self._config, self._collector, self._archive = algorithm, config, collector, archive
        self._monitor, self._play, self._ranks = monitor, evaluate, world()
        self._environments, self._progress, self._console = environments, progress, console
        self._callbacks, self._signals = progress.callbacks, DeferredSignals(console.interject)
        self.stop_requested = self.running = False
        self._torn = False  # an error ended a round halfway
        self._saved_here = False

    def run(self, steps: int | None, callbacks: Any) -> None:
        progress = self._progress
        if self.running:
            raise UsageError("train() cannot be called while this agent is training")
        target = self._config.max_steps if steps is None else min(progress.target, progress.step) + steps
        self.require_rates(target)
        self._callbacks.use(callbacks)
        for name in self._callbacks.unclaimed:
            self._console.note(f"The checkpoint holds the state of a callback {name}, which was not passed to train().")
        together = functools.partial(self._ranks.together, self._config.test_ranks)
        with together():
            self._begin(target)
        try:
            with self._signals, together(), one_blas_thread(), TrainThread(self._config.threaded) as thread:
                self._run_rounds(thread)
        finally:
            self.running = False
            self._collector.pause()

    def _begin(self, target: int) -> None:
        progress = self._progress
        self._archive.finish_loading()
        self._archive.require_agreement(steps=target)
        self.mend()
        self._collector.resume()
        progress.target, self.stop_requested, self.running = target, False, True
        progress.own_steps = self._environments.training.steps
        self._saved_here = all(
            self._ranks.gather(progress.step == self._archive.saved_step and not self._callbacks.active)
        )

    def require_rates(self, target: int) -> None:
        """Refuse to train on at a learning rate or a clip range that its schedule has brought to zero."""
        if self._algorithm.frozen or target <= max(self._config.schedule_steps, self._progress.step):
            return
        spent = {
            name: schedule.value(0)
            for name, (schedule, _) in self._algorithm.model.schedules.items()
            if name.endswith(("lr", "clip_range")) and schedule.value(0) > 0 >= schedule.value(target - 1)
        }
        if spent:
            flags = " ".join(f"{flag(name)} {first / 10:g}" for name, first in spent.items())
            raise UsageError(
                f"{' and '.join(spent)} {'has' if len(spent) == 1 else 'have'} fallen to zero by step {target - 1:,}, "
                f"so the run would learn nothing more; give a new rate, such as {flags}, "
                f"or a larger {flag('schedule_steps')}"
            )

    def mend(self) -> None:
        """After a round that an error ended halfway, keep its whole steps and updates, and start new episodes."""
        if self._torn:
            self._collector.start_new_episodes()
            self._hand_over()

    def _run_rounds(self, thread: TrainThread) -> None:
        progress = self._progress
        self._monitor.start_clock()
        with self._console.bar(progress.step, progress.target) as bar:
            self._periodic_work()  # What a signal made the last call leave undone.
            while not self._stopping() and progress.step < progress.target:
                self._algorithm.make_room(progress.target)
                before = progress.step
                try:
                    self._round(thread)
                except BaseException:
                    if not self._signals.stopping_cleanly or thread.failed or not self._torn or self._ranks.size > 1:
                        raise
                    # A terminal's Ctrl-C also reaches an environment's own processes.
                    self._console.note("The signal ended the environment too, so a resume starts new episodes.")
                    thread.finish()
                    self.mend()
                    break
                bar.update(min(progress.step, progress.target) - before)
                self._periodic_work()
        if not self._saved_here:
            self._checkpoint()
        self._ranks.gather(None)  # A signal may end a rank as it leaves, and the launcher the others with it.

    def _stopping(self) -> bool:
        """A signal or a `stop` on any rank is one on all."""
        requested, received = zip(*self._ranks.gather((self.stop_requested, self._signals.received)), strict=True)
        self._signals.adopt(next(filter(None, received), None))
        return any(requested) or any(received)

    def _round(self, thread: TrainThread) -> None:
        algorithm, on_hardware, keep_steps = self._algorithm, self._config.on_hardware, self._callbacks.want("on_steps")

        def halted() -> bool:
            return thread.failed or (on_hardware and self._signals.received is not None)

        def take(rows: int) -> None:
            self._collector.collect(rows, keep_steps, halted)

        self._torn, self._saved_here = True, False
        self._collector.take_steps()  # those of a round that failed
        with self._environments.training.own_random():
            learn = algorithm.learn if algorithm.can_learn() else None
            thread.run_round(learn, lambda: algorithm.collect(take, thread), algorithm.follows)
        episodes = self._hand_over()
        self._monitor.tick(thread.waited, thread.worked)
        if steps := self._collector.take_steps():
            self._call("on_steps", steps)
        for episode in episodes:
            self._call("on_episode", episode)

    def _hand_over(self) -> list[Episode]:
        envs, progress = self._environments.training, self._progress
        counts, finished = zip(
            *self._ranks.gather((envs.steps, list(map(progress.for_the_run, envs.finished)))), strict=True
        )
        self._algorithm.hand_over(progress.step, sum(counts))
        progress.step, progress.own_steps, self._torn, envs.finished = sum(counts), envs.steps, False, []
        episodes = sorted(itertools.chain(*finished), key=lambda episode: episode.step)
        if episodes:
            self._algorithm.after_episodes(episodes)
            with self._archive.writing():
                self._monitor.add_episodes(episodes)
        return episodes

    def _periodic_work(self) -> None:
        config, progress = self._config, self._progress
        if self._due(progress.last_eval, config.eval_freq) and not self._evaluate():
            return
        if self._due(progress.last_log, config.log_freq):
            self._log()
        if self._due(progress.last_save, config.save_freq):
            progress.last_save = progress.step
            self._checkpoint()

    def _due(self, last: int, every: int) -> bool:
        """At the first hand-over at or past each multiple of `every`, and of the run's end."""
        step = self._progress.step
        return every > 0 and (step // every > last // every or last < self._config.max_steps <= step)

    def _evaluate(self) -> bool:
        """False if a signal gave it up, or ended its environment's processes. A resume then makes it again."""
        evaluation = None
        try:
            if self._ranks.leads:
                evaluation = self._play(self._config.eval_episodes, stopping=lambda: bool(self._signals.received))
        except BaseException:
            if not self._signals.stopping_cleanly:
                raise
        if not (evaluation := self._ranks.leaders(evaluation)):
            return False
        self._progress.last_eval, self._saved_here = self._progress.step, False
        with self._archive.writing():
            self._monitor.add_evaluation(self._progress.step, evaluation.scores)
        self._algorithm.after_evaluation(evaluation)
        self._archive.keep_if_best(evaluation.return_mean)
        self._call("on_eval", evaluation)
        return True

    def _log(self) -> None:
        self._progress.last_log, self._saved_here = self._progress.step, False
        statistics = self._algorithm.statistics()
        for key in self._config.info_keys if self._monitor.episodes.count else ():
            if info_column(key) not in self._monitor.episodes.columns:
                self._console.note(f"No episode's last info has had the key {key!r} so far.")
        with self._archive.writing():
            row = self._monitor.log(self._progress.step, self._algorithm.updates, statistics)
        self._archive.show(row)
        self._console.table(row)
        self._call("on_log", row)

    def _checkpoint(self) -> None:
        self._monitor.tick()
        self._saved_here = True
        if path := self._archive.checkpoint():
            self._call("on_checkpoint", path)

    def _call(self, hook: str, argument: Any) -> None:
        if self._callbacks.want(hook):
            envs = self._environments.training
            envs.note_changes()
            self._callbacks.call(hook, argument)
            envs.note_changes()
