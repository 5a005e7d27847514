"""Steps the training environments on the env thread, and writes their transitions to the buffer."""

import contextlib
import copy
import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from rltf.agents.core.callbacks import Steps
from rltf.agents.core.config import AgentConfig
from rltf.agents.core.environments import Environments
from rltf.agents.core.explorer import Explorer
from rltf.agents.core.signals import exit_is_failure
from rltf.distributed import world
from rltf.envs.base import EnvBatch, StepResult, split_evenly
from rltf.memory import Store
from rltf.monitoring.console import Console
from rltf.spaces import Frames
from rltf.state import State

_SKIPPED_STEP = StepResult(0.0, False, False, {})


class Collector:
    """Collects training steps with the explorer's actions, and saves and restores the environments' state.

    An environment's error in a round is not raised here. It is kept in `failure`, and the round ends without
    further steps, so that the train thread and the other ranks can finish their work.
    """

    def __init__(
        self, explorer: Explorer, store: Store, config: AgentConfig, environments: Environments, console: Console
    ) -> None:
        self.explorer, self.environments, self.console = explorer, environments, console
        self._store, self._streams, self._on_hardware = store, explorer.run.streams, config.on_hardware
        self._groups = split_evenly(config.n_envs, config.env_groups)
        self.pending: State | None = None  # a state to restore the environments to when they are next needed
        self.failure: BaseException | None = None
        self._last_good: State | None = None  # the newest state that was saved or restored
        self._whole_steps = 0  # the environments' steps as of the last whole row
        self.keeps_steps = False  # whether to keep the transitions for `take_steps`
        self.should_stop: Callable[[], bool] = bool  # whether to end a call of `collect` early
        self._fingerprint: list[State] | None = None  # of the environments as `pause` left them
        self._kept: list[tuple[int, Frames, np.ndarray, Frames, StepResult]] = []

    @property
    def in_episode(self) -> bool:
        """Whether the first environment has begun an episode that has not ended."""
        return bool(self.environments.training.lengths[0])

    def collect(self, rows: int) -> None:
        """Take `rows` steps in each environment. On hardware, stop early if the episode ends."""
        stop = self._store.head + rows
        if not self.failure:
            with self._catching_failure():
                self._step_groups(rows, self.keeps_steps, self.should_stop)
        if self.failure and world().size > 1:
            self._pad(stop, self.failure)

    def _step_groups(self, rows: int, keep_steps: bool, should_stop: Callable[[], bool]) -> None:
        """Step the groups in turn, so that one group's workers run while the next group's actions are chosen."""
        envs, to_env = self.environments.training, self.environments.actions.to_env
        store, explore, step_at = self._store, self.explorer.explore, self.explorer.run.progress.step_at
        envs.keeps_infos = keep_steps
        running: deque[tuple[range, Frames, np.ndarray, np.ndarray, Frames | None]] = deque()
        for group in itertools.islice(itertools.cycle(self._groups), rows * len(self._groups)):
            if running and running[0][0] is group:
                ended = self._complete(envs, *running.popleft())
                if not group.start and ((ended and self._on_hardware) or should_stop()):
                    break
            frames = envs.observe(group)
            store.store_frame(frames, group)
            actions = explore(store.encode_recent_obs(group), step_at(envs.steps), group)
            before, sent = copy.deepcopy(frames) if keep_steps else None, to_env(actions)
            envs.start(sent, group)
            running.append((group, frames, actions, sent, before))
        for started in running:
            self._complete(envs, *started)

    def _complete(
        self,
        envs: EnvBatch,
        group: range,
        frames: Frames,
        actions: np.ndarray,
        sent: np.ndarray,
        before: Frames | None,
    ) -> bool:
        """Finish a group's step, which overwrites `frames`, and store it. Return whether an episode ended."""
        results: list[Any] = envs.complete(sent, group)
        if before:
            self._keep(group, before, self.environments.actions.to_env(actions), frames, results)
        skipped: Sequence[int] = ()
        if None in results:
            skipped = [index for index, result in enumerate(results) if result is None]
            results = [result or _SKIPPED_STEP for result in results]
        rewards, terminated, truncated, _ = zip(*results, strict=True)
        row = self._store.head
        self._store.store_effect(actions, rewards, terminated, truncated, frames, skipped, group)
        if group.stop == envs.count:
            self._whole_steps = envs.steps
        if not (True in terminated or True in truncated):
            return False
        for index, env in enumerate(group):
            if terminated[index] or truncated[index]:
                self.explorer.end_episode(env, row, envs.just_finished(env))
        return True

    def store_next_frames(self, reset: bool = True) -> None:
        """Store the observations for the next step. Without `reset`, a finished episode's last observation is used."""
        if not self.failure:
            with self._catching_failure():
                envs = self.environments.training
                self._store.store_frame(envs.observe() if reset else envs.frames)

    @contextlib.contextmanager
    def _catching_failure(self) -> Iterator[None]:
        """Catch an environment's error in `failure`, drop the half-written row, and truncate the episodes before it."""
        envs = self.environments.training
        self._whole_steps = envs.steps
        try:
            with exit_is_failure("in training"):
                yield
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # such as asyncio's CancelledError
            self.failure, envs.steps = error, self._whole_steps
            envs.finished = [episode for episode in envs.finished if episode.step <= envs.steps]
            self._truncate_episodes(envs.all)

    def _pad(self, stop: int, failure: BaseException) -> None:
        """Fill the rows up to `stop` with steps that nothing learns from, since all ranks must make the same calls."""
        store = self._store
        if not store.head:
            raise failure
        frames = store.frames_of(store.head - 1, store.head)
        actions = store.actions(store.cells(store.head - 1, store.head)[0])
        no = [False] * store.n_envs
        while store.head < stop:
            store.store_frame(frames)
            store.store_effect(actions, 0.0, no, no, skipped=range(store.n_envs))
        store.store_frame(frames)

    def abandon_episodes(self) -> None:
        """After an error, truncate all episodes, and keep only the state that outlasts an episode.

        If the environments cannot give that state, or it holds a NaN, it is taken from the last checkpoint.
        """
        envs, state = self.environments.training, None
        self._truncate_episodes(envs.all)
        blank = {"frames": self.environments.observations.zeros(envs.count)}
        with contextlib.suppress(Exception, SystemExit):
            state = (self.pending or self._current_state()) | blank
        if state is None or _holds_nan(state):
            state = (self._last_good or {"wrappers": {}}) | blank
        self.pending, self.failure = state | {"steps": envs.steps, "interrupted": True}, None

    def envs_respond(self) -> bool:
        """Return whether the environments can still give their state."""
        with contextlib.suppress(Exception, SystemExit):
            return bool(self.state_dict())
        return False

    def take_steps(self) -> Steps | None:
        """Return the transitions that `collect` has kept since the last call, or None if there are none."""
        kept, self._kept = self._kept, []
        if not kept:
            return None
        indices, before, actions, after, results = zip(*kept, strict=True)
        rewards, terminated, truncated, infos = zip(*results, strict=True)
        obs, next_obs = (
            self.environments.observations.nest({name: np.stack([row[name] for row in rows]) for name in rows[0]})
            for rows in (before, after)
        )
        flags = np.array(terminated), np.array(truncated)
        return Steps(np.array(indices), obs, np.stack(actions), np.array(rewards), next_obs, *flags, list(infos))

    @exit_is_failure("while its episode was restored")
    def resume(self) -> None:
        """Restore the environments to where the run left them. If that cannot be exact, tell the user why."""
        envs = self.environments.training
        if self._fingerprint is not None and envs.was_used_since(self._fingerprint):
            self.console.note_own(
                "The environment was used since the last train(), so its episode was closed as truncated."
            )
            self._truncate_episodes(envs.all)
            envs.restart(self._streams.child("restart", envs.steps))
        self._fingerprint = None
        if self.pending is None:
            return
        streams = self._streams.child("restart", self.pending["steps"])
        if "members" not in self.pending:
            envs.steps = self.pending["steps"]
            envs.load_wrapper_states(self.pending["wrappers"])
            envs.restart(streams)
        elif self.pending.get("interrupted"):
            envs.resume(self.pending, streams, replay=False)
            self._truncate_episodes(envs.all)
            envs.restart(streams)
            self.console.note_own("The run was cut off in a round, so new episodes start: this resume is not exact.")
        else:
            failures = envs.resume(self.pending, streams, replay=not self._on_hardware)
            self._truncate_episodes([index for index, failure in failures.items() if failure.restarts])
            for reason, restarts in dict.fromkeys(failures.values()):
                which = [str(index) for index, failure in failures.items() if failure == (reason, restarts)]
                subject = "The environment" if envs.count == 1 else f"Environment {', '.join(which)}"
                self.console.note_own(
                    f"{subject} starts a new episode, so this resume is not exact: {reason}."
                    if restarts
                    else f"{subject} was restored from its state_dict alone, which must be its whole state: {reason}."
                )
        self._last_good, self.pending = self.pending, None

    def pause(self) -> None:
        """Remember how the environments are left, in case the user steps them before training goes on."""
        self._fingerprint = self.environments.training.fingerprint()

    @contextlib.contextmanager
    def restoring_environments(self, moved: Callable[[], bool]) -> Iterator[None]:
        """Save the training environments' state, and restore it on exit if `moved` says that it has changed."""
        if self.pending is not None:
            yield
            return
        envs, paused = self.environments.training, self._fingerprint is not None
        self.resume()
        envs.note_changes()
        state = self.state_dict()
        try:
            yield
        finally:
            self.pending = state if moved() else None
        self.resume()
        envs.note_changes()
        if paused:
            self.pause()

    def wrapper_states(self) -> State:
        """Return the training wrappers' states that evaluation needs, such as a normaliser's statistics."""
        return self.pending["wrappers"] if self.pending else self.environments.training.wrapper_states()

    def state_dict(self) -> State:
        self._last_good = self.pending or self._current_state()
        return self._last_good

    def _current_state(self) -> State:
        return self.environments.training.state_dict() | {"wrappers": self.wrapper_states()}

    def _truncate_episodes(self, indices: Sequence[int]) -> None:
        self._store.cut(list(indices), self.environments.training.frames)
        for index in indices:
            self.explorer.end_episode(index, self._store.head - 1, None)

    def _keep(
        self, group: range, before: Frames, actions: np.ndarray, after: Frames, results: list[StepResult | None]
    ) -> None:
        for index, result in enumerate(results):
            if result:
                obs = {name: frame[index] for name, frame in before.items()}  # `before` is already a copy.
                next_obs = {name: frame[index].copy() for name, frame in after.items()}
                result = result._replace(info=dict(result.info))
                self._kept.append((group[index], obs, actions[index], next_obs, result))


def _holds_nan(state: Any) -> bool:
    if isinstance(state, dict):
        return any(map(_holds_nan, state.values()))
    if isinstance(state, list | tuple | deque):
        return any(map(_holds_nan, state))
    return isinstance(state, float | np.floating | np.ndarray) and bool(np.any(state != state))
