"""An environment's own streams behind `np.random.rand` and its kin, and behind Python's `random` module."""

import random
from array import array
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from rltf.state import State
from rltf.streams import GLOBAL_GENERATORS

# Their classes draw nothing from either, and run none of a user's code.
_KNOWN = ("gymnasium.envs.", "gymnasium.wrappers.common", "gymnasium.wrappers.atari", "ale_py.", "rltf.envs.atari")


def may_draw(layers: list[Any]) -> bool:
    return not all(type(layer).__module__.startswith(_KNOWN) for layer in layers)


class NumpyStream:
    """The generator behind `np.random`. It is a Mersenne Twister, which is what `np.random.seed` expects to find.

    Until something draws from it, its state is saved as its seed, in place of 624 numbers.
    """

    def __init__(self) -> None:
        self.seed(0)

    def seed(self, seed: int, count: int = 0) -> list[int]:
        """Start the stream again, and take `count` seeds for other generators from it."""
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


class PythonStream:
    """The state behind Python's `random`. Until something draws from it, it is saved as its seed."""

    _state: tuple[Any, ...]
    _draws: bool  # whether the environment has been seen to

    def __init__(self) -> None:
        self.seed(0)

    def seed(self, seed: int) -> None:
        self._seed: int | None = seed
        self._set(random.Random(seed).getstate(), draws=False)

    def state_dict(self) -> State:
        if self._seed is not None and not self._draws:
            return {"random": self._seed}
        version, words, spare = self._state
        return {"random": (version, array("I", words).tobytes(), spare), "draws": self._draws}

    def load_state_dict(self, state: State) -> None:
        if isinstance(state["random"], int):
            self.seed(state["random"])
        else:
            self._seed, (version, words, spare) = None, state["random"]
            self._set((version, tuple(array("I", words)), spare), state.get("draws", self._draws))

    def reset(self, reset: Callable[..., Any], keywords: dict[str, Any]) -> Any:
        random.setstate(self._state)
        result = reset(**keywords)
        before, self._state = self._state, random.getstate()
        self._draws = self._draws or self._state != before
        return result

    def step(self, step: Callable[..., Any], action: Any) -> Any:
        """Reading the module's state takes as long as a small step. Until that has changed, one draw shows as much."""
        random.setstate(self._state)
        result = step(action)
        if self._draws or random.random() != self._first:
            self._state, self._draws = random.getstate(), True
        return result

    def _set(self, state: tuple[Any, ...], draws: bool) -> None:
        twin = random.Random(0)
        twin.setstate(state)
        self._state, self._draws, self._first = state, draws, twin.random()


class GlobalStreams:
    """Calls an environment with its own streams in place of the process's, while other threads' environments wait.

    NumPy's generator keeps its place, but for a spare normal value. Python's is left in some state of the
    environment's, so the caller must be inside `borrowed_random`. Unless it `waits`, as hardware must not, a call
    that finds the generators in use goes ahead without its streams.
    """

    def __init__(self, waits: bool = True) -> None:
        self.numpy, self.python, self._waits = NumpyStream(), PythonStream(), waits

    def seed(self, seed: int, count: int = 0) -> list[int]:
        """Seed both streams, and return `count` seeds for other generators."""
        self.python.seed(seed)
        return self.numpy.seed(seed, count)

    def call(self, function: Callable[..., Any], **keywords: Any) -> Any:
        return self._serve(self.python.reset, function, keywords) if self._take() else function(**keywords)

    def step(self, step: Callable[..., Any], action: Any) -> Any:
        """As `call`, and faster for an environment that leaves Python's `random` alone."""
        return self._serve(self.python.step, step, action) if self._take() else step(action)

    def _take(self) -> bool:
        return GLOBAL_GENERATORS.lock.acquire(False) or (self._waits and GLOBAL_GENERATORS.wait())

    def _serve(self, call: Callable[..., Any], function: Callable[..., Any], argument: Any) -> Any:
        outer = get_bit_generator()
        try:
            set_bit_generator(self.numpy.bits)
            return call(function, argument)
        finally:
            set_bit_generator(outer)
            GLOBAL_GENERATORS.lock.release()
