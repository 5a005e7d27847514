"""The env thread's work: step the environments and store what happens."""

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
from rltf.memory.store import Store
from rltf.monitoring.console import Console
from rltf.spaces.observations import Frames
from rltf.state import State

_NO_EFFECT = StepResult(0.0, False, False, {})


class Collector:
    """`pending` is a saved state that the environments are brought to when they are next needed.

    An environment's error in a round is not raised here. It is kept in `failure`, and the round ends without
    further steps, so that the train thread and the other ranks can finish their work.
    """

    def __init__(
        self,
        explorer: Explorer,
        store: Store,
        config: AgentConfig,
        environments: Environments,
        console: Console,
    ) -> None:
        self._explorer, self._store, self._streams, self._on_hardware = (
            explorer,
            store,
            explorer.run.streams,
            config.on_hardware,
        )
        self._environments, self._progress, self._console = environments, explorer.run.progress, console
        self._groups = split_evenly(config.n_envs, config.env_groups)
        self.pending: State | None = None
        self.failure: BaseException | None = None
        self._last_good: State | None = None  # the newest state that the environments gave or took
        self._whole_steps = 0  # the environments' steps as of the last whole row
        self.keeps_steps = False  # whether `take_steps` is to have the transitions
        self.halted: Callable[[], bool] = bool  # whether to end a call of `collect` early
        self._fingerprint: list[State] | None = None
        self._seen: list[tuple[int, Frames, np.ndarray, Frames, StepResult]] = []

    @property
    def in_episode(self) -> bool:
        """Whether the first environment has begun an episode that has not ended."""
        return bool(self._environments.training.lengths[0])

    def collect(self, rows: int) -> None:
        """Take `rows` steps of each environment; on hardware, no more than finish the episode."""
        stop = self._store.head + rows
        if not self.failure:
            with self._keeping_failure():
                self._step_groups(rows, self.keeps_steps, self.halted)
        if self.failure and world().size > 1:
            self._pad(stop, self.failure)

    def _step_groups(self, rows: int, keep_steps: bool, halted: Callable[[], bool]) -> None:
        """Each group's step runs, if it is in workers, while the other groups are stored and served."""
        envs, to_env, step_at = self._environments.training, self._environments.actions.to_env, self._progress.step_at
        store, explore = self._store, self._explorer.explore
        envs.keeps_infos = keep_steps
        running: deque[tuple[range, Frames, np.ndarray, np.ndarray, Frames | None]] = deque()
        for group in itertools.islice(itertools.cycle(self._groups), rows * len(self._groups)):
            if running and running[0][0] is group:
                ended = self._complete(envs, *running.popleft())
                if not group.start and ((ended and self._on_hardware) or halted()):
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
        """Finish a group's step, which overwrites `frames`, and store it. Returns whether an episode ended."""
        effects: list[Any] = envs.complete(sent, group)
        if before:
            self._keep(group, before, self._environments.actions.to_env(actions), frames, effects)
        skipped: Sequence[int] = ()
        if None in effects:
            skipped = [index for index, effect in enumerate(effects) if effect is None]
            effects = [effect or _NO_EFFECT for effect in effects]
        rewards, terminated, truncated, _ = zip(*effects, strict=True)
        row = self._store.head
        self._store.store_effect(actions, rewards, terminated, truncated, frames, skipped, group)
        if group.stop == envs.count:
            self._whole_steps = envs.steps
        if not (True in terminated or True in truncated):
            return False
        for index, env in enumerate(group):
            if terminated[index] or truncated[index]:
                self._explorer.end_episode(env, row, envs.just_finished(env))
        return True

    def store_next_frames(self, reset: bool = True) -> None:
        """Store the frames that the next step will act on. Without `reset`, an ended episode's last one stands in."""
        if not self.failure:
            with self._keeping_failure():
                envs = self._environments.training
                self._store.store_frame(envs.observe() if reset else envs.frames)

    @contextlib.contextmanager
    def _keeping_failure(self) -> Iterator[None]:
        """After an error, drop the row that it tore, and end the episodes at the row before."""
        envs = self._environments.training
        self._whole_steps = envs.steps
        try:
            with exit_is_failure("in training"):
                yield
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # such as asyncio's CancelledError
            self.failure, envs.steps = error, self._whole_steps
            envs.finished = [episode for episode in envs.finished if episode.step <= envs.steps]
            self._close_episodes(list(envs.all))

    def _pad(self, stop: int, failure: BaseException) -> None:
        """Fill the rows up to `stop` with steps that nothing learns from, since all ranks must make the same calls."""
        store = self._store
        if not store.head:
            raise failure
        frames, actions = (
            store.frames_of(store.head - 1, store.head),
            store.actions(store.cells(store.head - 1, store.head)[0]),
        )
        no = [False] * store.n_envs
        while store.head < stop:
            store.store_frame(frames)
            store.store_effect(actions, 0.0, no, no, skipped=range(store.n_envs))
        store.store_frame(frames)

    def give_up_episodes(self) -> None:
        """After an error: keep what the environments carry from one episode to the next, and nothing else.

        If they cannot give that, or it holds a NaN, it is taken from the last checkpoint.
        """
        envs, state = self._environments.training, None
        self._close_episodes(list(envs.all))
        blank = {"frames": self._environments.observations.zeros(envs.count)}
        with contextlib.suppress(Exception, SystemExit):
            state = (self.pending or self._current_state()) | blank
        if state is None or _holds_nan(state):
            state = (self._last_good or {"wrappers": {}}) | blank
        self.pending, self.failure = state | {"steps": envs.steps, "interrupted": True}, None

    def responds(self) -> bool:
        """Whether the environments can still give their state."""
        with contextlib.suppress(Exception, SystemExit):
            return bool(self.state_dict())
        return False

    def take_steps(self) -> Steps | None:
        """The transitions that `collect` has kept since the last call, if any."""
        seen, self._seen = self._seen, []
        if not seen:
            return None
        indices, before, actions, after, effects = zip(*seen, strict=True)
        rewards, terminated, truncated, infos = zip(*effects, strict=True)
        obs, next_obs = (
            self._environments.observations.nest({name: np.stack([row[name] for row in rows]) for name in rows[0]})
            for rows in (before, after)
        )
        flags = np.array(terminated), np.array(truncated)
        return Steps(np.array(indices), obs, np.stack(actions), np.array(rewards), next_obs, *flags, list(infos))

    @exit_is_failure("while its episode was restored")
    def resume(self) -> None:
        """Bring the environments to where the run left them, or say why not."""
        envs = self._environments.training
        if self._fingerprint is not None and envs.was_used_since(self._fingerprint):
            self._console.note_own(
                "The environment was used since the last train(), so its episode was closed as truncated."
            )
            self.start_new_episodes()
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
            self._close_episodes(list(envs.all))
            envs.restart(streams)
            self._console.note_own("The run was cut off in a round, so new episodes start: this resume is not exact.")
        else:
            detours = envs.resume(self.pending, streams, replay=not self._on_hardware)
            self._close_episodes([index for index, detour in detours.items() if detour.restarts])
            for reason, restarts in dict.fromkeys(detours.values()):
                which = [str(index) for index, detour in detours.items() if detour == (reason, restarts)]
                subject = "The environment" if envs.count == 1 else f"Environment {', '.join(which)}"
                self._console.note_own(
                    f"{subject} starts a new episode, so this resume is not exact: {reason}."
                    if restarts
                    else f"{subject} was restored from its state_dict alone, which must be its whole state: {reason}."
                )
        self._last_good, self.pending = self.pending, None

    def pause(self) -> None:
        """Remember how the environments are left, in case the user steps them before training goes on."""
        self._fingerprint = self._environments.training.fingerprint()

    def start_new_episodes(self) -> None:
        """Close the running episodes as truncated, where the environments' state can no longer be trusted."""
        envs = self._environments.training
        self._close_episodes(list(envs.all))
        envs.restart(self._streams.child("restart", envs.steps))

    @contextlib.contextmanager
    def lending_environments(self, moved: Callable[[], bool]) -> Iterator[None]:
        """Let the caller do as it likes with the training environments, and bring them back if they have `moved`."""
        if self.pending is not None:
            yield
            return
        envs, paused = self._environments.training, self._fingerprint is not None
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
        """What evaluation needs from training's wrappers, such as the statistics of one that normalises."""
        return self.pending["wrappers"] if self.pending else self._environments.training.wrapper_states()

    def state_dict(self) -> State:
        self._last_good = self.pending or self._current_state()
        return self._last_good

    def _current_state(self) -> State:
        return self._environments.training.state_dict() | {"wrappers": self.wrapper_states()}

    def _close_episodes(self, indices: list[int]) -> None:
        self._store.cut(indices, self._environments.training.frames)
        for index in indices:
            self._explorer.end_episode(index, self._store.head - 1, None)

    def _keep(
        self, group: range, before: Frames, actions: np.ndarray, after: Frames, effects: list[StepResult | None]
    ) -> None:
        for index, effect in enumerate(effects):
            if effect:
                obs, next_obs = (
                    {name: part[index].copy() for name, part in frames.items()} for frames in (before, after)
                )
                self._seen.append(
                    (group[index], obs, actions[index], next_obs, effect._replace(info=dict(effect.info)))
                )


def _holds_nan(state: Any) -> bool:
    if isinstance(state, dict):
        return any(map(_holds_nan, state.values()))
    if isinstance(state, list | tuple | deque):
        return any(map(_holds_nan, state))
    return isinstance(state, float | np.floating | np.ndarray) and bool(np.any(state != state))
