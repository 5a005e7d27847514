"""Tests whether copies of an environment can train in one process, by running two of them in a separate process.

They cannot if the second is refused, as by stable-retro, or changes the first, as in PyBullet's default client. Data
that copies only read or only log to, such as a curriculum's level or a list of results, does not count.
"""

import contextlib
import dataclasses
import io
import os
import pickle
from typing import Any

import cloudpickle
import numpy as np
from gymnasium import spaces

from rltf.envs.layers import layers_of
from rltf.envs.names import added_specs, register_specs
from rltf.envs.reachable import ReachableState
from rltf.envs.recipe import Recipe
from rltf.envs.serial import SerialEnvs
from rltf.envs.worker_process import Worker
from rltf.spaces.observations import MASK
from rltf.spaces.structure import choice_counts, choice_starts
from rltf.streams import RandomStreams

TRIAL_STEPS = 1000  # at the most, in each episode of the trial
TIMEOUT_SECONDS = 60.0  # for each stage of the trial
LARGEST_PICKLE = 100_000_000  # bytes


class PickledRecipe:
    """Pickles a recipe, with the script's variables that it uses, before it has made any environment.

    Later those variables may hold a running simulation, or a flag that says the process already has its simulator.
    """

    def __init__(self, recipe: Recipe) -> None:
        self._imports, self._specs, self._pickled = recipe.settings.imports, added_specs(), b""
        with contextlib.suppress(Exception), _BoundedBuffer() as file:
            cloudpickle.dump(recipe, file)
            self._pickled = file.getvalue()
        self.portable = bool(self._pickled) and os.name == "posix"

    def open(self) -> Recipe:
        """In a worker, unpickle the recipe, after loading the modules and ids that it may need."""
        register_specs(self._specs, self._imports)
        return pickle.loads(self._pickled)

    def make_alone(self, streams: RandomStreams, share: range) -> list[Any]:
        """In a worker, make the single environment whose index is in `share`."""
        return [dataclasses.replace(self.open(), streams=streams).member(share.start)]


class _BoundedBuffer(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > LARGEST_PICKLE:
            raise OverflowError
        return super().write(data)


def try_copies(pickled: PickledRecipe) -> tuple[bool, str]:
    """Run the test. Return whether each copy needs a process of its own, and a message for the user."""
    tried = "To see whether copies share a world, two played a few episodes at random in another process."
    with contextlib.ExitStack() as stack, contextlib.suppress(Exception, SystemExit):
        if pickled.portable:
            worker = Worker("the process that tries two copies", quiet=True)
            stack.callback(worker.join)
            stack.callback(worker.request_exit)
            if not worker.answer(worker.ask(_play_alone, pickled), TIMEOUT_SECONDS):
                return False, ""
            with contextlib.suppress(Exception, SystemExit):
                return worker.answer(worker.ask(_is_disturbed), TIMEOUT_SECONDS), tried
            return True, tried
    return False, "The environment could not be tried in another process, so its copies are taken to be independent."


# These run in the worker.


def _play_alone(state: dict[str, Any], pickled: PickledRecipe) -> bool:
    """Record an episode of the first copy. Return False, without a step, if it has no state to share."""
    state["recipe"], state["made"] = dataclasses.replace(pickled.open(), render_mode=""), []
    state["first"] = _add_copy(state)
    if ReachableState(layers_of(state["made"][0])).private:
        return False
    state["alone"] = _episode(state["first"], seed=0)
    return True


def _is_disturbed(state: dict[str, Any]) -> bool:
    """Return whether a second copy may change the first's state, and the first then fails to repeat its episode."""
    reachable = ReachableState(layers_of(state["made"][0]))
    second = _add_copy(state)
    _episode(second, seed=1, steps=3)
    moved = reachable.has_changed()
    _episode(second, seed=2)
    second.restart(RandomStreams(1))
    suspect = moved or bool(reachable.simulators) or reachable.has_changed()
    return suspect and _episode(state["first"], seed=0, beside=second) != state["alone"]


def _add_copy(state: dict[str, Any]) -> SerialEnvs:
    recipe = state["recipe"]
    state["made"].append(recipe.member(len(state["made"])))
    return SerialEnvs(state["made"][-1:], RandomStreams(0), recipe.settings, owned=True)


def _episode(envs: SerialEnvs, seed: int, steps: int = TRIAL_STEPS, beside: SerialEnvs | None = None) -> list[Any]:
    """Play one episode of random actions, and return its rewards, end flags and observation hashes."""
    history: list[Any] = []
    with envs.using_wrapper_states({}):
        envs.restart(RandomStreams(seed))
        while not history or (envs.lengths[0] and len(history) < steps):
            envs.observe()
            if beside:
                _step_at_random(beside, seed=TRIAL_STEPS + len(history))
            history.append(_step_at_random(envs, seed=len(history)))
    return history


def _step_at_random(envs: SerialEnvs, seed: int) -> tuple[Any, ...]:
    space: Any = envs.action_space
    space.seed(seed)
    action, frames = space.sample(), envs.observe()
    if MASK in frames:
        rng, masks = space.np_random, np.split(frames[MASK][0], choice_starts(choice_counts(space))[1:])
        action = np.reshape([rng.choice(np.flatnonzero(mask)) for mask in masks], space.shape)
        action = action if isinstance(space, spaces.MultiBinary) else action + space.start
    (result,) = envs.step(np.array([action], space.dtype))
    return result and result[:3], *(hash(frame.tobytes()) for frame in frames.values())
