"""The training loop of every agent: a series of rounds, each of which ends in a hand-over.

In a round, the env thread takes a block of steps with a fixed policy, while the train thread makes the updates for the
previous block (or, on-policy, for this one). At the hand-over both threads wait, and the policy gets the new weights.
Shared state changes only there, so a run depends only on its settings, whichever thread is faster.
"""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, NoReturn

from rltf.agents.core.archive import Archive
from rltf.agents.core.clock_saves import ClockSaves
from rltf.agents.core.collector import Collector
from rltf.agents.core.eval_budget import account_for, step_limits
from rltf.agents.core.evaluation import Evaluation, Evaluator
from rltf.agents.core.learner import Learner
from rltf.agents.core.outliers import OutlierWarnings
from rltf.agents.core.schedule_length import require_rates, stretch_schedules
from rltf.agents.core.signals import DeferredSignals
from rltf.agents.core.threads import TrainThread, one_blas_thread
from rltf.distributed import world
from rltf.envs.episodes import Episode
from rltf.errors import RunError, UsageError
from rltf.monitoring.monitor import Monitor
from rltf.monitoring.statistics import info_column

FIRST_STEPS = 100  # A usage error within this many steps of a new run's start leaves nothing worth saving.


class Training:
    """Runs the rounds, and between them evaluates, logs, saves and calls the callbacks."""

    def __init__(
        self, learner: Learner, collector: Collector, monitor: Monitor, archive: Archive, evaluator: Evaluator
    ) -> None:
        self._learner, self._collector, self._monitor = learner, collector, monitor
        self._archive, self._evaluator, self._ranks = archive, evaluator, world()
        self._config, self._memory, self._progress = learner.config, learner.memory, learner.run.progress
        self._environments, self._console = collector.environments, collector.console
        self._callbacks, self._signals = self._progress.callbacks, DeferredSignals(self._console.interject)
        self._agent: Any = None  # only while `run` lasts, to pass to callbacks
        self._outliers = OutlierWarnings(self._console)
        self._clock_saves = ClockSaves(learner, archive)
        self.stop_requested = self.running = False
        self._round_unfinished = False  # This stays set if an error ends a round before its hand-over.
        self._saved_here = False  # whether the newest checkpoint holds the current state

    def run(self, steps: int | None, callbacks: Any, agent: object) -> None:
        """Train for `steps` more steps, or to `max_steps`. `agent` is only passed on to the callbacks."""
        progress = self._progress
        if self.running:
            raise UsageError("train() cannot be called while this agent is training")
        target = self._config.max_steps if steps is None else min(progress.target, progress.step) + steps
        require_rates(self._learner, target)
        self._callbacks.use(callbacks)
        for name in self._callbacks.unclaimed:
            self._console.note(f"The checkpoint holds the state of a callback {name}, which was not passed to train().")
        together, test_ranks = self._ranks.together, self._config.test_ranks
        with together(test_ranks):
            self._begin(target)
        try:
            self._agent = agent
            with self._signals, together(test_ranks), one_blas_thread(), TrainThread(self._config.threaded) as thread:
                self._run_rounds(thread)
        finally:
            self.running, self._agent, self._collector.should_stop = False, None, bool
            self._collector.pause()

    def _begin(self, target: int) -> None:
        progress = self._progress
        self._archive.finish_loading()
        self._archive.require_same_on_all_ranks(steps=target)
        stretch_schedules(self._learner, target)
        self.recover()
        self._collector.resume()
        if progress.unsettled:
            self._publish(range(progress.step - progress.unsettled, progress.step))
            progress.unsettled = 0
        progress.target, self.stop_requested, self.running = target, False, True
        progress.own_steps = self._environments.training.steps
        self._saved_here = all(
            self._ranks.gather(progress.step == self._archive.saved_step and not self._callbacks.active)
        )

    def score(self, episodes: int, **options: Any) -> Evaluation:
        """Evaluate with step limits that suit the run's length. `options` are passed to `Evaluator.evaluate`."""
        return self._evaluator.evaluate(episodes, limits=step_limits(self._config, self._progress), **options)

    def recover(self) -> None:
        """If an error interrupted the last round, keep its finished steps and updates, and start new episodes."""
        if self._round_unfinished:
            self._collector.abandon_episodes()
            self._hand_over()

    def _run_rounds(self, thread: TrainThread) -> None:
        progress = self._progress
        self._monitor.start_clock()
        self._clock_saves.restart()
        with self._console.bar(progress.step, progress.target) as bar:
            self._periodic_work()  # A signal may have stopped the last call before this was done.
            while not self._stopping() and progress.step < progress.target:
                before = progress.step
                if not self._round(thread):
                    break
                bar.update(min(progress.step, progress.target) - before)
                self._periodic_work()
        if not self._saved_here:
            self._checkpoint()
        self._ranks.gather(None)  # A signal may end a rank as it leaves, and the launcher the others with it.

    def _stopping(self) -> bool:
        """Return whether any rank has received a signal or a call of `stop`, in which case all of them stop."""
        requested, received = zip(*self._ranks.gather((self.stop_requested, self._signals.received)), strict=True)
        self._signals.adopt(next(filter(None, received), None))
        return any(requested) or any(received)

    def _round(self, thread: TrainThread) -> bool:
        """Run one round and its hand-over. Return False if a signal killed the environment, which ends the run."""
        learner, on_hardware = self._learner, self._config.on_hardware
        envs, collector, target = self._environments.training, self._collector, self._progress.target
        last_step = target + self._config.longest_overrun(target)

        def should_stop() -> bool:
            if (failed := thread.failed) or not on_hardware:
                return failed
            self._clock_saves.after_step(envs)
            return self._signals.received is not None or envs.steps >= last_step

        collector.keeps_steps, collector.should_stop = self._callbacks.want("on_steps"), should_stop
        self._memory.make_room(self._memory.store.head + self._config.rows_to_go(self._progress.step, target))
        with self._saving_if_envs_fail():
            self._clock_saves.prepare_round(envs)
        self._round_unfinished, self._saved_here = True, False
        collector.take_steps()  # Drop any that a failed round left.
        try:
            with envs.own_random(), self._clock_saves.round():
                learn = learner.learn if learner.begin_round(collector) else None
                thread.run_round(learn, lambda: learner.collect(collector, thread), learner.streamed_chunks)
        except KeyboardInterrupt as interrupt:
            if not self._signals.stopping_cleanly or thread.failed or self._ranks.size > 1:
                raise
            thread.finish()
            collector.failure = RunError("the environment was interrupted").with_traceback(interrupt.__traceback__)
        if any(self._ranks.gather(collector.failure is not None)):
            return self._end_failed_round(collector.failure)
        episodes = self._hand_over()
        self._monitor.tick(thread.waited, thread.worked)
        if steps := collector.take_steps():
            self._call("on_steps", steps)
        for episode in episodes:
            self._call("on_episode", episode)
        with self._saving_if_envs_fail():
            self._clock_saves.at_hand_over()
        return True

    def _end_failed_round(self, failure: BaseException | None) -> bool:
        """Hand over and save the good steps of a round in which an environment failed, on this rank or another."""
        envs, alone = self._environments.training, self._ranks.size == 1
        if alone and isinstance(failure, UsageError) and not self._progress.step and envs.steps < FIRST_STEPS:
            raise failure
        with self._reporting_first(failure):
            if failure:
                self._collector.abandon_episodes()
            self._hand_over()
        if not self._signals.stopping_cleanly or not alone:
            self._save_and_raise(failure)
        # A terminal's Ctrl-C also reaches an environment's own processes.
        self._console.note("The signal ended the environment too, so a resume starts new episodes.")
        return False

    def _save_and_raise(self, error: BaseException | None) -> NoReturn:
        """Save on all ranks, and then raise the error. Callbacks are skipped, since they may need the environment."""
        with self._reporting_first(error):
            if not self._collector.envs_respond():
                self._collector.abandon_episodes()
            if self._progress.step != self._archive.saved_step:
                self._archive.checkpoint()
        if error:
            raise error
        self._ranks.gather(None)  # The rank that failed ends the others, once it has reported its error.
        raise RunError("another rank has failed")

    @contextlib.contextmanager
    def _reporting_first(self, error: BaseException | None) -> Iterator[None]:
        """Wrap a save that follows `error`. If the save fails too, `error` is still the one that is raised."""
        try:
            yield
        except Exception as second:
            if error is None:
                raise
            error.add_note(f"The steps since the newest checkpoint could not be saved: {second}")
            raise error from error.__cause__

    def _hand_over(self) -> list[Episode]:
        """End a round: count all ranks' steps, publish the updates, and log and return the finished episodes."""
        envs, progress = self._environments.training, self._progress
        own_episodes = [progress.across_ranks(episode) for episode in envs.finished]
        counts, finished = zip(*self._ranks.gather((envs.steps, own_episodes)), strict=True)
        self._publish(range(progress.step, sum(counts)))
        progress.step, progress.own_steps, self._round_unfinished, envs.finished = sum(counts), envs.steps, False, []
        for text in envs.notes.values():
            self._console.note_own(text)
        episodes = sorted(itertools.chain(*finished), key=lambda episode: episode.step)
        if episodes:
            progress.longest_episode = max(progress.longest_episode, *(episode.length for episode in episodes))
            self._learner.after_episodes(episodes)
            with self._archive.writing():
                self._monitor.add_episodes(episodes)
        return episodes

    def _publish(self, steps: range) -> None:
        """Pass these steps, and the buffer's rows since the last hand-over, to the learner and the explorer."""
        learner, store = self._learner, self._memory.store
        rows = range(self._progress.rows_seen, store.head)
        learner.hand_over(rows, steps)
        self._collector.explorer.hand_over(rows, learner.updates)
        self._progress.rows_seen, learner.run.policy.step = store.head, steps.stop
        self._outliers.check(store, rows, steps.start, learner.encoder, learner.reward_limit)
        while learner.recordings:
            self._archive.write_recording(steps.stop, *learner.recordings.pop(0))

    def _periodic_work(self) -> None:
        config, progress = self._config, self._progress
        paused = progress.step < progress.next_eval and not progress.last_eval < config.max_steps <= progress.step
        if self._due(progress.last_eval, config.eval_freq) and not paused and not self._evaluate():
            return
        if self._due(progress.last_log, config.log_freq):
            self._log()
        if self._due(progress.last_save, config.save_freq):
            progress.last_save = progress.step
            self._checkpoint()

    def _due(self, last: int, every: int) -> bool:
        """Return whether the run has reached a multiple of `every`, or `max_steps`, since step `last`."""
        step = self._progress.step
        return every > 0 and (step // every > last // every or last < self._config.max_steps <= step)

    def _evaluate(self) -> bool:
        """Run a periodic evaluation. Return False if a signal interrupted it; a resumed run then repeats it."""
        evaluation, failure = None, None
        try:
            if self._ranks.leads:
                evaluation = self.score(self._config.eval_episodes, stopping=lambda: bool(self._signals.received))
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt | SystemExit) and not self._signals.stopping_cleanly:
                raise
            failure = None if self._signals.stopping_cleanly else error
        evaluation, failed = self._ranks.broadcast((evaluation, failure is not None))
        if failed:
            self._save_and_raise(failure)
        if not evaluation:
            return False
        self._progress.last_eval, self._saved_here = self._progress.step, False
        account_for(evaluation, self._config, self._progress)
        with self._archive.writing():
            self._monitor.add_evaluation(self._progress.step, evaluation.scores)
        self._learner.after_evaluation(evaluation)
        self._archive.keep_if_best(evaluation.return_mean, max(evaluation.lengths), evaluation.cut_short > 0)
        self._call("on_eval", evaluation)
        return True

    def _log(self) -> None:
        self._progress.last_log, self._saved_here = self._progress.step, False
        reference = self._learner.reference[0] if self._learner.reference else None
        statistics = self._learner.statistics() | self._collector.explorer.statistics(reference)
        for key in self._config.info_keys if self._monitor.episodes.count else ():
            if info_column(key) not in self._monitor.episodes.columns:
                self._console.note(f"No episode's last info has had the key {key!r} so far.")
        with self._archive.writing():
            row = self._monitor.log(self._progress.step, self._learner.updates, statistics)
        self._archive.write_tensorboard(row)
        self._console.table(row)
        self._call("on_log", row)

    def _checkpoint(self) -> None:
        self._monitor.tick()
        self._saved_here = True
        with self._saving_if_envs_fail():
            path = self._archive.checkpoint()
        self._clock_saves.restart()
        if path:
            self._call("on_checkpoint", path)

    def _call(self, hook: str, argument: Any) -> None:
        if self._callbacks.want(hook):
            envs = self._environments.training
            with self._saving_if_envs_fail():
                envs.note_changes()
                self._callbacks.call(hook, self._agent, argument)
                envs.note_changes()

    @contextlib.contextmanager
    def _saving_if_envs_fail(self) -> Iterator[None]:
        """Between rounds, save before an error ends the run if the environments have died or are hardware.

        Otherwise the last checkpoint serves better: a resume from there is exact, and repeats the failed callback.
        """
        try:
            yield
        except Exception as error:
            if self._ranks.size == 1 and (self._config.on_hardware or not self._collector.envs_respond()):
                self._save_and_raise(error)
            raise
