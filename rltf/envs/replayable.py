"""Restores an environment to any step by replaying its episode, so that it need not be pickled.

The journal holds the environment's random generators and `state_dict`s from just before the episode's reset, then each
action, and a checksum of each observation and reward. A replay stops at the first difference.
"""

import math
import struct
import sys
import zlib
from array import array
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from rltf.envs.base import ReplayFailure, StepResult
from rltf.envs.episodes import as_reward, require_order
from rltf.envs.global_streams import GlobalStreams, may_draw
from rltf.envs.layers import Attributes, copy_states, has_state, layers_of, load_states, stateful_parts, sure_time_limit
from rltf.envs.legacy import ApiAdapter, LegacyEnv
from rltf.envs.settings import EnvSettings
from rltf.spaces.observations import Frames, ObservationSpec
from rltf.spaces.structure import leaf_spaces
from rltf.state import GENERATORS, State, get_state, is_stateful, same_state, set_state

# An episode that outgrows either limit drops its journal.
LONGEST_REPLAY = 100_000
MAX_ACTION_BYTES = 2**22
_OUTCOME = struct.Struct("d??")
# These reuse their Box2D world, where the order of contacts, and so the last bits of a step, depend on past episodes.
_REUSE_WORLD = ("gymnasium.envs.box2d.bipedal_walker", "gymnasium.envs.box2d.car_racing")


class ReplayableEnv:
    """Steps one environment, keeps the journal of its episode, and writes its observations to a row of `frames`."""

    def __init__(
        self, env: gymnasium.Env, settings: EnvSettings, observations: ObservationSpec, frames: Frames, row: int
    ) -> None:
        self.seed: int | None = None  # for the next reset alone
        self.env, self._observations, self._frames, self._row = env, observations, frames, row
        ApiAdapter.insert(self)
        self._own_frames = [frame[row : row + 1].data for frame in frames.values()]
        self._layers = layers_of(env)
        self.attributes = Attributes(self._layers)
        self._stateful = [*stateful_parts(env), self.attributes]
        self._spaces = [leaf for space in (env.observation_space, env.action_space) for _, leaf in leaf_spaces(space)]
        self._scalar_action = isinstance(env.action_space, gymnasium.spaces.Discrete)
        self._streams, self._may_draw = GlobalStreams(waits=not settings.on_hardware), may_draw(self._layers)
        self.time_limit = settings.max_episode_steps or sure_time_limit(self._layers)
        self._last_step = settings.max_episode_steps or sys.maxsize  # even if a wrapper drops the truncation
        action_bytes = np.dtype(env.action_space.dtype).itemsize * math.prod(env.action_space.shape or ())
        self._longest = min(LONGEST_REPLAY, MAX_ACTION_BYTES // max(action_bytes, 1))
        self._start: State | None = None
        self._clear_journal()

    def _clear_journal(self, length: int = 0) -> None:
        self._length, self._actions, self._checksums = length, bytearray(), array("I")
        self._changes: dict[int, list[Any]] = {}  # states that callbacks set, by the step after which they did
        self._noted: tuple[int, list[Any]] | None = None  # the step and the states at the last `note_changes`

    def reset(self) -> None:
        seed, self.seed = self.seed, None
        start, self._start = {"seed": seed, **self._capture()}, None  # A call that fails must not be replayed.
        self._clear_journal()
        if seed is not None:
            self._seed_streams(seed)
        if type(task := self._layers[-1]).__module__ in _REUSE_WORLD:
            task._destroy()
            task.world = type(task.world)(gravity=tuple(task.world.gravity))
        reset = self.env.reset
        observation, info = self._streams.call(reset, seed=seed) if self._may_draw else reset(seed=seed)
        self._observations.write(observation, info or {}, self._frames, self._row)
        self._start = start
        self._checksums.append(self._checksum(b""))

    def step(self, action: np.ndarray) -> StepResult:
        sent = action.tobytes()  # The environment may change the array.
        given = action[()] if self._scalar_action else action
        result = self._streams.step(self.env.step, given) if self._may_draw else self.env.step(given)
        observation, reward, terminated, truncated, info = result
        if type(terminated) is not bool or type(truncated) is not bool:
            if type(terminated) is not np.bool_ or type(truncated) not in (bool, np.bool_):
                require_order(reward, terminated, truncated)
            terminated, truncated = bool(terminated), bool(truncated)
        reward, info, length = reward if type(reward) is float else as_reward(reward), info or {}, self._length + 1
        truncated = truncated or length >= self._last_step
        self._observations.write(observation, info, self._frames, self._row, terminated)
        self._length = length
        if length <= self._longest:
            self._actions += sent
            self._checksums.append(self._checksum(_OUTCOME.pack(reward, terminated, truncated)))
        elif self._checksums:
            self._clear_journal(length)
        return tuple.__new__(StepResult, (reward, terminated, truncated, info))  # twice as fast as the constructor

    def note_changes(self) -> None:
        """Add the `state_dict`s to the journal if they have changed since an earlier call at the same step."""
        if self._length > self._longest:
            return
        states = copy_states(self._stateful)
        if self._noted is not None and self._noted[0] == self._length and not same_state(self._noted[1], states):
            self._changes[self._length] = states
        self._noted = (self._length, states)

    def snapshot(self) -> State:
        return {
            "seed": self.seed,
            "start": self._start,
            "length": self._length,
            "actions": bytes(self._actions),
            "checksums": self._checksums.tobytes(),
            "changes": dict(self._changes),
            "unsaved": self.attributes.unsaved,
            "now": self._capture(),
        }

    def recover(self, snapshot: State, replay: bool) -> ReplayFailure | None:
        """Restore a snapshot by replay or, if that fails, from the `state_dict`s alone."""
        failure = None
        if snapshot["start"] is not None:
            if not replay:
                failure = ReplayFailure("a realtime run never replays actions")
            elif lost := sorted(set(snapshot["unsaved"]) - set(self.attributes.unsaved)):
                failure = ReplayFailure(f"what set_attr gave to {', '.join(lost)} is not plain data, and was not saved")
            elif reason := self._replay(snapshot):
                failure = ReplayFailure(reason, restarts=not self._self_contained())
                if not failure.restarts:
                    self._restore_journal(snapshot)
        self._apply(snapshot["now"])
        self.seed = snapshot["seed"]
        return failure

    def _seed_streams(self, seed: int) -> None:
        for space, own in zip(self._spaces, self._streams.seed(seed, len(self._spaces)), strict=True):
            space.seed(own)
        # Seed `np_random` even if `reset` does not pass the seed on. -1 marks a generator that the task assigned.
        for layer in self._layers:
            is_task = isinstance(layer, gymnasium.Env) and not isinstance(layer, gymnasium.Wrapper | LegacyEnv)
            if is_task and layer._np_random_seed != -1:
                gymnasium.Env.reset(layer, seed=seed)

    def _replay(self, snapshot: State) -> str | None:
        if self.env.spec is not None and self.env.spec.nondeterministic:
            return "it is registered as nondeterministic"
        checksums = np.frombuffer(snapshot["checksums"], np.uint32)
        if len(checksums) <= snapshot["length"]:
            return f"its episode is longer than {self._longest:,} steps"
        self._longest = max(self._longest, snapshot["length"])
        if snapshot["start"]["seed"] is None:
            self.seed = 0
            self.reset()  # Generators are often made by the first reset.
        self._apply(snapshot["start"])
        self.seed = snapshot["start"]["seed"]
        self.reset()
        space = self.env.action_space
        actions = np.frombuffer(snapshot["actions"], space.dtype).reshape(-1, *space.shape or ()).copy()
        for step, expected in enumerate(checksums):
            if self._checksums[-1] != expected:
                return f"replaying its episode gave another observation or reward at step {step}"
            if step in snapshot["changes"]:
                load_states(self._stateful, snapshot["changes"][step])
            if step < len(actions):
                self.step(actions[step, ...])
        self._changes = dict(snapshot["changes"])
        return None

    def _self_contained(self) -> bool:
        """Return whether `state_dict`s cover everything: the environment has one, and no wrapper has unknown state."""
        known = (TimeLimit, OrderEnforcing, PassiveEnvChecker)
        *wrappers, core = self._layers
        return is_stateful(core) and all(has_state(layer) or type(layer) in known for layer in wrappers)

    def _restore_journal(self, snapshot: State) -> None:
        self.seed = 0
        self.reset()
        self._start, self._length, self._changes = snapshot["start"], snapshot["length"], dict(snapshot["changes"])
        self._actions, self._checksums = bytearray(snapshot["actions"]), array("I", bytes(snapshot["checksums"]))
        for layer in self._layers:
            if isinstance(layer, TimeLimit):
                layer._elapsed_steps = self._length

    def _checksum(self, outcome: bytes) -> int:
        checksum = zlib.crc32(outcome)
        for frame in self._own_frames:
            checksum = zlib.crc32(frame, checksum)
        return checksum

    def _generators(self) -> dict[str, Any]:
        found: dict[str, Any] = {"global": self._streams.numpy} if self._may_draw else {}
        for depth, holder in enumerate([*self._layers, *self._spaces]):
            found |= {f"{depth}.{name}": part for name, part in vars(holder).items() if type(part) in GENERATORS}
        return found

    def _capture(self) -> State:
        return {
            "generators": {name: get_state(rng) for name, rng in self._generators().items()},
            "states": copy_states(self._stateful),
            **(self._streams.python_state() if self._may_draw else {}),
        }

    def _apply(self, captured: State) -> None:
        load_states(self._stateful, captured["states"])
        if "random" in captured:
            self._streams.load_python_state(captured)
        for name, rng in self._generators().items():
            if name in captured["generators"]:
                set_state(rng, captured["generators"][name])
