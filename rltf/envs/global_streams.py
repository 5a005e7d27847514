"""Gives each environment its own state of the global generators, `np.random` and Python's `random` module."""

import random
from array import array
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import get_bit_generator, set_bit_generator  # type: ignore[attr-defined]  # The stubs omit them.

from rltf.state import State
from rltf.streams import GLOBAL_GENERATORS

# Classes in these modules never use the global generators, and run none of a user's code.
_KNOWN = ("gymnasium.envs.", "gymnasium.wrappers.common", "gymnasium.wrappers.atari", "ale_py.", "rltf.envs.atari")


def may_draw(layers: list[Any]) -> bool:
    return not all(type(layer).__module__.startswith(_KNOWN) for layer in layers)


class NumpyStream:
    """Holds an environment's generator for `np.random`: a Mersenne Twister, which `np.random.seed` requires.

    Until something draws from it, its state is saved as its seed, in place of 624 numbers.
    """

    def __init__(self) -> None:
        self.seed(0)

    def seed(self, seed: int, count: int = 0) -> list[int]:
        """Reseed the generator, and draw `count` seeds for other generators from it."""
        self.bits = np.random.MT19937(seed)
        seeds = np.random.Generator(self.bits).integers(2**31, size=count).tolist()
        self._origin, self._unused = {"seed": seed, "count": count}, self._read()
        return seeds

    def state_dict(self) -> State:
        return self._origin if (state := self._read()) == self._unused else state

    def load_state_dict(self, state: Any) -> None:
        if "seed" in state:
            self.seed(**state)
        else:
            key = np.frombuffer(state["state"]["key"], np.uint32)
            self.bits.state = state | {"state": state["state"] | {"key": key}}

    def _read(self) -> State:
        state: Any = self.bits.state
        state["state"]["key"] = state["state"]["key"].tobytes()
        return state


class GlobalStreams:
    """Swaps an environment's own generator states into `np.random` and `random` while it runs, under a lock.

    The caller's NumPy generator is restored, except for a cached normal value. Python's is not, so the caller must be
    inside `borrowed_random`. With `waits=False`, for hardware, a call that finds the lock taken runs without the swap.
    """

    def __init__(self, waits: bool = True) -> None:
        self.numpy, self._waits = NumpyStream(), waits
        self._set_python(random.Random(0).getstate(), seed=0, draws=False)

    def seed(self, seed: int, count: int = 0) -> list[int]:
        """Seed both generators, and return `count` seeds for other generators."""
        self.load_python_state({"random": seed})
        return self.numpy.seed(seed, count)

    def call(self, function: Callable[..., Any], **keywords: Any) -> Any:
        return self._run(lambda given: function(**given), keywords, probe=False)

    def step(self, step: Callable[..., Any], action: Any) -> Any:
        """Like `call`, but faster for an environment that never draws from Python's `random`."""
        return self._run(step, action, True)

    def python_state(self) -> State:
        """Return the state of Python's generator, which is only its seed until the environment draws from it."""
        if self._seed is not None and not self._draws:
            return {"random": self._seed}
        version, words, spare = self._state
        return {"random": (version, array("I", words).tobytes(), spare), "draws": self._draws}

    def load_python_state(self, state: State) -> None:
        if isinstance(saved := state["random"], int):
            self._set_python(random.Random(saved).getstate(), seed=saved, draws=False)
        else:
            version, words, spare = saved
            self._set_python((version, tuple(array("I", words)), spare), None, state.get("draws", self._draws))

    def _set_python(self, state: tuple[Any, ...], seed: int | None, draws: bool) -> None:
        twin = random.Random(0)
        twin.setstate(state)
        self._state, self._seed, self._next_draw = state, seed, twin.random()
        self._draws = draws  # whether the environment has been seen to draw from `random`

    def _run(self, function: Callable[..., Any], argument: Any, probe: bool) -> Any:
        if not (GLOBAL_GENERATORS.lock.acquire(False) or (self._waits and GLOBAL_GENERATORS.wait())):
            return function(argument)
        outer = get_bit_generator()
        try:
            set_bit_generator(self.numpy.bits)
            random.setstate(self._state)
            result = function(argument)
            # `getstate` takes as long as a small step, so one draw first probes whether the state has changed.
            if self._draws or not probe or random.random() != self._next_draw:
                before, self._state = self._state, random.getstate()
                self._draws = self._draws or self._state != before
            return result
        finally:
            set_bit_generator(outer)
            GLOBAL_GENERATORS.lock.release()
