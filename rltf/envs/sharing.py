"""Finds out whether two copies of an environment can live in one process, by trying it in a process of its own.

They cannot if the second is refused, as by stable-retro, or moves the first, as in PyBullet's default client. What
copies only read or only log to, such as a curriculum's level or a list of results, does not count.
"""

import contextlib
import dataclasses
import enum
import io
import os
import pickle
from collections.abc import Iterator
from typing import Any

import cloudpickle
import numpy as np
from gymnasium import spaces

from rltf.envs.names import added_specs, import_module, register_specs
from rltf.envs.recipe import Recipe
from rltf.envs.serial import SerialEnvs
from rltf.envs.worker_process import Worker
from rltf.errors import RunError
from rltf.spaces.observations import MASK
from rltf.spaces.structure import choice_counts, choice_starts
from rltf.streams import RandomStreams

TRIAL_STEPS = 8
NOISE_FACTOR = 5  # A second copy must change a trial this many times as much as repeating the trial does.
PATIENCE_SECONDS = 60.0  # for each stage of the test
LARGEST_PICKLE = 100_000_000  # bytes


class Verdict(enum.Enum):
    INDEPENDENT, SHARED, UNKNOWN = range(3)


class Blueprint:
    """A recipe, pickled before it has made anything, since the script's variables that it uses go with it.

    Later they may hold a world in mid-episode, or a flag that says the process already has its one simulator.
    """

    def __init__(self, recipe: Recipe) -> None:
        self._imports, self._specs, self._pickled = recipe.settings.imports, added_specs(), b""
        with contextlib.suppress(Exception), _Bounded() as file:
            cloudpickle.dump(recipe, file)
            self._pickled = file.getvalue()

    @property
    def portable(self) -> bool:
        return bool(self._pickled) and os.name == "posix"

    def open(self) -> Recipe:
        """In a worker: the recipe, with the modules and ids that it may need."""
        for module in self._imports:
            import_module(module)
        register_specs(self._specs)
        return pickle.loads(self._pickled)


class _Bounded(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > LARGEST_PICKLE:
            raise OverflowError
        return super().write(data)


def probe_sharing(blueprint: Blueprint) -> Verdict:
    """Play one short trial several times alone, and then beside a second copy."""
    if not blueprint.portable:
        return Verdict.UNKNOWN
    try:
        changed = _changes(blueprint, second_copy=True).all(axis=0)
        # It may only be counting the steps of all copies, which the same steps on one copy then change as well.
        if changed.any():
            changed = changed & ~_changes(blueprint, second_copy=False).any(axis=0)
    except Exception:  # Not even one copy works there, or not in time.
        return Verdict.UNKNOWN
    return Verdict.SHARED if changed.any() else Verdict.INDEPENDENT


def _changes(blueprint: Blueprint, second_copy: bool) -> np.ndarray:
    """[trial, feature]: what other steps, of a second copy or of the same one, have changed. An error changes all."""
    with _quiet_worker() as worker:
        alone = worker.answer(worker.ask(_play_alone, blueprint), PATIENCE_SECONDS)
        try:
            disturbed = worker.answer(worker.ask(_play_disturbed, second_copy), PATIENCE_SECONDS)
        except TimeoutError:
            raise
        except (Exception, SystemExit):
            return np.ones((1, alone.shape[-1]), bool)
    noise = np.ptp(alone, axis=0).max(axis=0)
    change = np.abs(disturbed - alone[-1]).max(axis=1)
    return change > NOISE_FACTOR * noise + 1e-6 * np.abs(alone).max(axis=(0, 1))


@contextlib.contextmanager
def _quiet_worker() -> Iterator[Worker]:
    worker = Worker("the process that tries two copies", quiet=True)
    try:
        yield worker
    finally:
        worker.dismiss()
        worker.join(PATIENCE_SECONDS)


# These run in the worker.


def _play_alone(held: dict[str, Any], blueprint: Blueprint) -> np.ndarray:
    held["recipe"], held["made"] = dataclasses.replace(blueprint.open(), render_mode=""), []
    try:
        held["first"] = _add_copy(held)
        return np.array([_trial(held["first"], None) for _ in range(4)])
    except SystemExit:
        raise RunError("the environment called sys.exit") from None


def _play_disturbed(held: dict[str, Any], second_copy: bool) -> np.ndarray:
    first, trials = held["first"], []
    other = _add_copy(held) if second_copy else None
    for _ in range(2):
        for time in range(0 if second_copy else TRIAL_STEPS):
            _disturb(first, time)
        trials.append(_trial(first, other))
    return np.array(trials)


def _add_copy(held: dict[str, Any]) -> SerialEnvs:
    recipe = held["recipe"]
    held["made"].append(recipe.wrap(recipe.build(len(held["made"]))))
    return SerialEnvs(held["made"][-1:], RandomStreams(0), recipe.settings, owned=True)


def _trial(envs: SerialEnvs, other: SerialEnvs | None) -> np.ndarray:
    """[time, feature]: the observations and rewards, and their changes, which repeat even if the start is unseeded."""
    rows = []
    with envs.visiting({}):
        envs.restart(RandomStreams(0))
        for time in range(TRIAL_STEPS):
            envs.observe()
            if other:
                _disturb(other, time)
            reward = _step_at_random(envs, seed=time)
            rows.append(np.concatenate([[reward], *(frame.ravel() for frame in envs.frames.values())]))
    return np.concatenate([rows[1:], np.diff(rows, axis=0)], axis=1)


def _disturb(envs: SerialEnvs, time: int) -> None:
    if time % (TRIAL_STEPS // 2) == 0:
        envs.restart(RandomStreams(1 + time))
    envs.observe()
    _step_at_random(envs, seed=TRIAL_STEPS + time)


def _step_at_random(envs: SerialEnvs, seed: int) -> float:
    space: Any = envs.action_space
    space.seed(seed)
    action = space.sample()
    if MASK in envs.frames:
        rng, masks = space.np_random, np.split(envs.frames[MASK][0], choice_starts(choice_counts(space))[1:])
        action = np.reshape([rng.choice(np.flatnonzero(mask)) for mask in masks], space.shape)
        action = action if isinstance(space, spaces.MultiBinary) else action + space.start
    effect = envs.step(np.array([action], space.dtype))[0]
    return effect.reward if effect else 0.0
