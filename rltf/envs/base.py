"""Defines `EnvBatch`, the one interface through which rltf steps environments."""

import contextlib
import copy
import math
import random
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.error import DependencyNotInstalled

from rltf.envs.episodes import Episode, read_info
from rltf.envs.layers import copy_states, layers_of, load_states, shared_wrappers, stateful_parts
from rltf.envs.names import explain_missing
from rltf.envs.settings import EnvSettings
from rltf.errors import RunError
from rltf.spaces.observations import Frames
from rltf.spaces.structure import build_space, describe_space
from rltf.state import GENERATORS, State, get_state, same_state
from rltf.streams import RandomStreams, borrowed_random

BOUNDS_PERIOD = (
    97  # steps between checks of the observation bounds; a prime, so that they fall on all steps of an episode
)


class StepResult(NamedTuple):
    """Holds the results of one environment's step, except the observation, which goes into `EnvBatch.frames`."""

    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]


class ReplayFailure(NamedTuple):
    """Says why an environment's episode could not be replayed, and whether a new episode starts as a result."""

    reason: str
    restarts: bool = True


class EnvBatch(ABC):
    """Steps several environments in lockstep, like a vector environment, and writes their observations to `frames`.

    An environment whose episode has ended is reset by the next `observe`. Until then `frames` holds that episode's true
    last observation, a curriculum can still change the next episode, and hardware stays at rest.
    """

    envs: list[Any]
    time_limit: int | None = None
    _ended: list[int]  # the environments that are due for a reset

    def __init__(
        self,
        count: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        settings: EnvSettings,
        owned: bool,
    ) -> None:
        self.count, self.observation_space = count, observation_space
        # As a checkpoint gives it back: to Gymnasium, MultiBinary(3) and MultiBinary([3]) differ.
        self.action_space = build_space(describe_space(action_space))
        self.owned = owned  # Environments that the user made are the user's to close.
        self.observations = settings.observation_spec(observation_space, action_space)
        self.frames = self.observations.zeros(count)
        self.all, self.steps = range(count), 0
        self.keeps_infos = False  # If false, a step may drop its info unless it ends an episode.
        self.finished: list[Episode] = []  # The caller empties it.
        self._info_keys, self._first_test = settings.info_keys, count - settings.test_count
        self.notes: dict[str, str] = {}  # messages for the user, by topic
        self._until_bounds = 0
        self._assigned: set[str] = set()

    def observe(self, group: range | None = None) -> Frames:
        """Reset finished environments, and return the observations of `group` or of all. Later calls overwrite them."""
        frames = self.frames_of(group)
        if self._ended and (due := [index for index in self._ended if index in (group or self.all)]):
            try:
                self._reset(due)
                self.observations.check(frames)
            except RunError as error:
                raise RunError(f"on a reset after step {self.steps}, {error}") from None
            except DependencyNotInstalled as error:  # Windows open on the first reset.
                raise explain_missing(error, "the environment") from None
            self._ended = [index for index in self._ended if index not in due]
        return frames

    def frames_of(self, group: range | None) -> Frames:
        if group is None or len(group) == self.count:
            return self.frames
        return {name: frame[group.start : group.stop] for name, frame in self.frames.items()}

    def step(self, actions: np.ndarray) -> list[StepResult | None]:
        """Step every environment. The result is None for one that spent this step on an autoreset."""
        self.start(actions, self.all)
        return self.complete(actions, self.all)

    def start(self, actions: np.ndarray, group: range) -> None:
        """Begin a group's step without waiting for it, like `step_async`. Only worker processes can do so."""
        return None

    def complete(self, actions: np.ndarray, group: range) -> list[StepResult | None]:
        """Finish the step that `start` began with these actions, like `step_wait`."""
        try:
            results = self._step(actions, group)
            self.observations.check(frames := self.frames_of(group))
        except RunError as error:
            raise RunError(f"at step {self.steps + 1}, {error}") from None
        self._until_bounds -= 1
        if self._until_bounds < 0:
            self._until_bounds = BOUNDS_PERIOD - 1
            self.notes = self.observations.out_of_bounds(frames) | self.notes
        for index, result in enumerate(results, group.start):
            if result is None:
                continue
            if not math.isfinite(result.reward):
                raise RunError(f"at step {self.steps + 1}, the reward of environment {index} is {result.reward}")
            self.steps += 1
            self._returns[index] += result.reward
            self.lengths[index] += 1
            if result.terminated or result.truncated:
                self.finish(index, result.info)
        return results

    def finish(self, index: int, info: dict[str, Any]) -> None:
        """End an environment's episode, and add it to `finished`."""
        logged = self._returns[index], self.lengths[index], *read_info(info, self._info_keys)
        self.finished.append(Episode(self.steps, index, *logged, test=index >= self._first_test))
        self._drop_episode(index)

    def just_finished(self, index: int) -> Episode | None:
        """Return the episode that this environment's last step ended, if there is one and it is still in `finished`."""
        latest = (episode for episode in self.finished[: -self.count - 1 : -1] if episode.env == index)
        return next(latest, None) if not self.lengths[index] and index in self._ended else None

    def restart(self, streams: RandomStreams) -> None:
        """Drop the running episodes, and seed the next ones."""
        self._returns, self.lengths = [0.0] * self.count, [0] * self.count
        self._ended = list(self.all)
        self._seed({index: streams.seed("env", index) for index in self.all})
        self._random = random.Random(streams.seed("random")).getstate()

    def state_dict(self) -> State:
        return {
            "steps": self.steps,
            "frames": {name: frame.copy() for name, frame in self.frames.items()},
            "returns": list(self._returns),
            "lengths": list(self.lengths),
            "ended": list(self._ended),
            "random": self._random,
            "members": self._snapshot(),
        }

    def resume(self, state: State, streams: RandomStreams, replay: bool) -> dict[int, ReplayFailure]:
        """Restore a `state_dict`, and return the failures to replay an episode, by environment index."""
        self.steps, self._returns = state["steps"], list(state["returns"])
        self.lengths, self._ended = list(state["lengths"]), list(state["ended"])
        with self.own_random():
            failures = self._recover(state["members"], replay)
        self._random = state["random"]
        lost = [index for index, failure in failures.items() if failure.restarts]
        self._seed({index: streams.seed("env", index) for index in lost})
        for index in lost:
            self._drop_episode(index)
        for name, frame in self.frames.items():
            frame[:] = state["frames"][name]
        return failures

    def _drop_episode(self, index: int) -> None:
        self._returns[index], self.lengths[index] = 0.0, 0
        if index not in self._ended:
            self._ended.append(index)

    def note_changes(self) -> None:
        """Record the environments' states before and after callbacks, so that a replay can repeat their changes."""
        return None

    @contextlib.contextmanager
    def own_random(self) -> Iterator[None]:
        """Swap in this batch's state of Python's `random`, so that stepping leaves the caller's state unchanged."""
        with borrowed_random(self._random):
            try:
                yield
            finally:
                self._random = random.getstate()

    def wrapper_states(self) -> State:
        """Return the `state_dict`s of the first environment's wrappers, by class name."""
        return {name: copy.deepcopy(wrapper.state_dict()) for name, wrapper in shared_wrappers(self.envs[0]).items()}

    def load_wrapper_states(self, states: State) -> None:
        for env in self.envs:
            for name, wrapper in shared_wrappers(env).items():
                if name in states:
                    wrapper.load_state_dict(copy.deepcopy(states[name]))

    @contextlib.contextmanager
    def using_wrapper_states(self, wrapper_states: State) -> Iterator[None]:
        """Load these wrapper states for the length of a block, such as an evaluation, and then restore all states."""
        parts = [part for env in self.envs for part in stateful_parts(env)]
        before = copy_states(parts)
        try:
            self.load_wrapper_states(wrapper_states)
            with self.own_random():
                yield
        finally:
            load_states(parts, before)

    def fingerprint(self) -> list[State]:
        """Copy the numbers, arrays and generators of the user's own instances, to detect a later step or reset."""
        kinds = (int, float, np.generic, np.ndarray, *GENERATORS)
        layers = [] if self.owned else [layer for env in self.envs for layer in layers_of(env)]
        return [{name: get_state(x) for name, x in vars(layer).items() if isinstance(x, kinds)} for layer in layers]

    def was_used_since(self, fingerprint: list[State]) -> bool:
        """Return whether an attribute in `fingerprint` has changed, other than through `set_attr`."""
        before, now = (
            [{name: layer[name] for name in layer.keys() - self._assigned} for layer in layers]
            for layers in (fingerprint, self.fingerprint())
        )
        return not same_state(before, now)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Return an attribute of each environment, looked up through its wrappers."""
        return self.call(name)

    @abstractmethod
    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of each environment, looked up through its wrappers."""

    @abstractmethod
    def set_attr(self, name: str, value: Any) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _seed(self, seeds: dict[int, int]) -> None:
        """Set the seeds of the next reset, by environment index."""

    @abstractmethod
    def _reset(self, indices: list[int]) -> None:
        """Reset these environments, and write their observations to `frames`."""

    @abstractmethod
    def _step(self, actions: np.ndarray, group: range) -> list[StepResult | None]:
        """Step these environments, and write their observations to `frames`."""

    @abstractmethod
    def _snapshot(self) -> Any: ...

    @abstractmethod
    def _recover(self, snapshot: Any, replay: bool) -> dict[int, ReplayFailure]: ...


def split_evenly(count: int, parts: int) -> list[range]:
    """Split `range(count)` into `parts` consecutive ranges whose lengths differ by at most one."""
    return [range(part * count // parts, (part + 1) * count // parts) for part in range(parts)]
