"""Single environments in worker processes, which write their frames into shared memory.

Gymnasium's AsyncVectorEnv has one environment to a process, steps them all at once and cannot replay them.
"""

import contextlib
import itertools
import mmap
import pickle
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from rltf.envs.base import EnvBatch, ReplayFailure, StepResult, split_evenly
from rltf.envs.serial import SerialEnvs, require_same_spaces
from rltf.envs.settings import EnvSettings
from rltf.envs.worker_process import Worker
from rltf.errors import RunError
from rltf.spaces.observations import Frames
from rltf.state import State
from rltf.streams import RandomStreams

Held = dict[str, Any]
ALIGNMENT = 64


class WorkerEnvs(EnvBatch):
    """Each worker holds a `SerialEnvs` over its share. `make` gives the environments with some indices."""

    def __init__(self, make: Callable[[range], list[Any]], streams: RandomStreams, settings: EnvSettings) -> None:
        self.envs, self._workers = [], dict[Worker, range]()
        self._tickets: dict[int, list[tuple[Worker, int]]] = {}  # by the first environment of a group that is stepping
        try:
            with tempfile.TemporaryFile() as file:
                for share in split_evenly(settings.n_envs, settings.env_workers):
                    self._workers[Worker(f"the worker of {_describe(share)}", file.fileno())] = share
                spaces = list(itertools.chain(*self._everywhere(_make, lambda share: (make, share))))
                require_same_spaces(spaces)
                super().__init__(settings.n_envs, spaces[0][0], spaces[0][1], settings, owned=True)
                file.write(bytes(sum(frame.nbytes + ALIGNMENT for frame in self.frames.values())))
                file.flush()
                self.frames = _shared(self.frames, file.fileno())
                self.time_limit = self._everywhere(_host, lambda share: (settings, share, file.fileno()))[0]
            self.restart(streams)
        except BaseException:
            self.close()
            raise

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        return tuple(itertools.chain(*self._everywhere(_call, lambda _: (name, args, kwargs))))

    def set_attr(self, name: str, value: Any) -> None:
        self._everywhere(_method, lambda _: ("set_attr", name, value))

    def note_changes(self) -> None:
        self._everywhere(_method, lambda _: ("note_changes",))

    def wrapper_states(self) -> State:
        first = next(iter(self._workers))
        return first.answer(first.ask(_method, "wrapper_states"))

    def load_wrapper_states(self, states: State) -> None:
        self._everywhere(_method, lambda _: ("load_wrapper_states", states))

    @contextlib.contextmanager
    def using_wrapper_states(self, wrapper_states: State) -> Iterator[None]:
        self._everywhere(_enter_wrapper_states, lambda _: (wrapper_states,))
        try:
            yield
        finally:
            with contextlib.suppress(RunError):  # The step that found a worker dead has said so.
                self._everywhere(_exit_wrapper_states, lambda _: ())

    def close(self) -> None:
        for worker in self._workers:
            worker.request_exit()
        for worker in self._workers:
            worker.join()

    def _seed(self, seeds: dict[int, int]) -> None:
        self._everywhere(_method, lambda share: ("_seed", {i - share.start: seeds[i] for i in share if i in seeds}))

    def _reset(self, indices: list[int]) -> None:
        own = {worker: [i - share.start for i in indices if i in share] for worker, share in self._workers.items()}
        requests = {worker: pickle.dumps((_method, ("_reset", rows))) for worker, rows in own.items() if rows}
        for worker, ticket in [(worker, worker.send(request)) for worker, request in requests.items()]:
            worker.answer(ticket)

    def start(self, actions: np.ndarray, group: range) -> None:
        self._tickets[group.start] = []
        for worker, share in self._workers.items():
            if (start := max(group.start, share.start)) < (stop := min(group.stop, share.stop)):
                own = np.asarray(actions[start - group.start : stop - group.start], self.action_space.dtype).tobytes()
                request = _step, (own, range(start - share.start, stop - share.start), self.keeps_infos)
                self._tickets[group.start].append((worker, worker.send(pickle.dumps(request))))

    def _step(self, actions: np.ndarray, group: range) -> list[StepResult | None]:
        tickets = self._tickets.pop(group.start)
        return [StepResult(*result) for worker, ticket in tickets for result in worker.answer(ticket)]

    def _snapshot(self) -> Any:
        return list(itertools.chain(*self._everywhere(_method, lambda _: ("_snapshot",))))

    def _recover(self, snapshot: Any, replay: bool) -> dict[int, ReplayFailure]:
        def own(share: range) -> Any:
            return snapshot[share.start : share.stop] if isinstance(snapshot, list) else snapshot

        found = zip(
            self._workers.values(), self._everywhere(_method, lambda s: ("_recover", own(s), replay)), strict=True
        )
        return {share[index]: failure for share, failures in found for index, failure in failures.items()}

    def _everywhere(self, function: Callable[..., Any], arguments: Callable[[range], tuple[Any, ...]]) -> list[Any]:
        """Each worker's result of `function`, with the arguments for its share."""
        tickets = [worker.ask(function, *arguments(share)) for worker, share in self._workers.items()]
        return [worker.answer(ticket) for worker, ticket in zip(self._workers, tickets, strict=True)]


def _describe(share: range) -> str:
    return f"environment {share[0]}" if len(share) == 1 else f"environments {share[0]} to {share[-1]}"


def _shared(examples: Frames, file: int) -> Frames:
    memory, offset, frames = mmap.mmap(file, 0), 0, {}
    for name, example in examples.items():
        frames[name] = np.ndarray(example.shape, example.dtype, memory, offset)
        offset += example.nbytes + -example.nbytes % ALIGNMENT
    return frames


# These run in the workers.


def _make(state: Held, make: Callable[[range], list[Any]], share: range) -> list[tuple[Any, Any]]:
    state["made"] = make(share)
    return [(env.observation_space, env.action_space) for env in state["made"]]


def _host(state: Held, settings: EnvSettings, share: range, file: int) -> int | None:
    first = state["made"][0]
    frames = _shared(
        settings.observation_spec(first.observation_space, first.action_space).zeros(settings.n_envs), file
    )
    own = {name: frame[share.start : share.stop] for name, frame in frames.items()}
    state["envs"] = SerialEnvs(state["made"], RandomStreams(0), settings, owned=True, frames=own)
    threadpool_limits(1, "blas")  # as on the env thread, whose results it must repeat
    return state["envs"].time_limit


def _method(state: Held, name: str, *arguments: Any) -> Any:
    return getattr(state["envs"], name)(*arguments)


def _enter_wrapper_states(state: Held, wrapper_states: State) -> None:
    state["stack"] = contextlib.ExitStack()
    state["stack"].enter_context(state["envs"].using_wrapper_states(wrapper_states))


def _exit_wrapper_states(state: Held) -> None:
    state.pop("stack").close()


def _call(state: Held, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    return state["envs"].call(name, *args, **kwargs)


def _step(state: Held, actions: bytes, rows: range, keeps_infos: bool) -> list[tuple[Any, ...]]:
    space = state["envs"].action_space
    results = state["envs"]._step(np.frombuffer(actions, space.dtype).reshape(-1, *space.shape).copy(), rows)
    return [
        (*result[:3], result.info if keeps_infos or result.terminated or result.truncated else {}) for result in results
    ]
