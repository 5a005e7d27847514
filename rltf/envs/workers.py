"""Steps single environments in worker processes, which write their observations to shared memory.

Gymnasium's AsyncVectorEnv has one environment to a process, steps them all at once and cannot replay them.
"""

import contextlib
import itertools
import mmap
import pickle
import tempfile
from collections.abc import Callable, Iterator, Sequence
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

ALIGNMENT = 64


class WorkerEnvs(EnvBatch):
    """Divides the environments among workers, each with a `SerialEnvs`. `make(indices)` makes a worker's share."""

    def __init__(self, make: Callable[[range], list[Any]], streams: RandomStreams, settings: EnvSettings) -> None:
        self.envs, self._workers = [], dict[Worker, range]()
        self._tickets: dict[int, list[tuple[Worker, int]]] = {}  # by the first environment of a group that is stepping
        try:
            with tempfile.TemporaryFile() as file:
                for share in split_evenly(settings.n_envs, settings.env_workers):
                    which = f"environment {share[0]}" if len(share) == 1 else f"environments {share[0]} to {share[-1]}"
                    self._workers[Worker(f"the worker of {which}", file.fileno())] = share
                spaces = list(itertools.chain(*self._ask_all(_make, lambda share: (make, share))))
                require_same_spaces(spaces)
                super().__init__(settings.n_envs, spaces[0][0], spaces[0][1], settings, owned=True)
                file.write(bytes(sum(frame.nbytes + ALIGNMENT for frame in self.frames.values())))
                file.flush()
                self.frames = _shared(self.frames, file.fileno())
                self.time_limit = self._ask_all(_host, lambda share: (settings, share, file.fileno()))[0]
            self.restart(streams)
        except BaseException:
            self.close()
            raise

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        return tuple(itertools.chain(*self._broadcast("call", name, *args, **kwargs)))

    def set_attr(self, name: str, value: Any) -> None:
        self._broadcast("set_attr", name, value)

    def note_changes(self) -> None:
        self._broadcast("note_changes")

    def wrapper_states(self) -> State:
        first = next(iter(self._workers))
        return first.answer(first.ask(_method, "wrapper_states"))

    def load_wrapper_states(self, states: State) -> None:
        self._broadcast("load_wrapper_states", states)

    @contextlib.contextmanager
    def using_wrapper_states(self, wrapper_states: State) -> Iterator[None]:
        self._ask_all(_enter_wrapper_states, lambda _: (wrapper_states,))
        try:
            yield
        finally:
            with contextlib.suppress(RunError):  # The step that found a worker dead has said so.
                self._ask_all(_exit_wrapper_states, lambda _: ())

    def close(self) -> None:
        for worker in self._workers:
            worker.request_exit()
        for worker in self._workers:
            worker.join()

    def _seed(self, seeds: dict[int, int]) -> None:
        self._ask_all(_method, lambda own: ("_seed", [{i - own.start: seeds[i] for i in own if i in seeds}]))

    def _reset(self, indices: list[int]) -> None:
        own = {worker: [i - share.start for i in indices if i in share] for worker, share in self._workers.items()}
        requests = {worker: pickle.dumps((_method, ("_reset", [rows]))) for worker, rows in own.items() if rows}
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
        return list(itertools.chain(*self._broadcast("_snapshot")))

    def _recover(self, snapshot: Any, replay: bool) -> dict[int, ReplayFailure]:
        def arguments(share: range) -> tuple[Any, ...]:
            return "_recover", [snapshot[share.start : share.stop] if isinstance(snapshot, list) else snapshot, replay]

        found = zip(self._workers.values(), self._ask_all(_method, arguments), strict=True)
        return {share[index]: failure for share, failures in found for index, failure in failures.items()}

    def _broadcast(self, method: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of every worker's `SerialEnvs`, and return the results."""
        return self._ask_all(_method, lambda _: (method, args, kwargs))

    def _ask_all(self, function: Callable[..., Any], arguments: Callable[[range], tuple[Any, ...]]) -> list[Any]:
        """Call `function` in every worker, with `arguments(share)` for that worker's indices. Return the results."""
        tickets = [worker.ask(function, *arguments(share)) for worker, share in self._workers.items()]
        return [worker.answer(ticket) for worker, ticket in zip(self._workers, tickets, strict=True)]


def _shared(examples: Frames, file: int) -> Frames:
    memory, offset, frames = mmap.mmap(file, 0), 0, {}
    for name, example in examples.items():
        frames[name] = np.ndarray(example.shape, example.dtype, memory, offset)
        offset += example.nbytes + -example.nbytes % ALIGNMENT
    return frames


# These run in the workers.


def _make(state: State, make: Callable[[range], list[Any]], share: range) -> list[tuple[Any, Any]]:
    state["made"] = make(share)
    return [(env.observation_space, env.action_space) for env in state["made"]]


def _host(state: State, settings: EnvSettings, share: range, file: int) -> int | None:
    first = state["made"][0]
    spec = settings.observation_spec(first.observation_space, first.action_space)
    frames = _shared(spec.zeros(settings.n_envs), file)
    own = {name: frame[share.start : share.stop] for name, frame in frames.items()}
    state["envs"] = SerialEnvs(state["made"], RandomStreams(0), settings, owned=True, frames=own)
    threadpool_limits(1, "blas")  # as on the env thread, so that results are the same to the bit
    return state["envs"].time_limit


def _method(state: State, name: str, args: Sequence[Any] = (), kwargs: State | None = None) -> Any:
    return getattr(state["envs"], name)(*args, **kwargs or {})


def _enter_wrapper_states(state: State, wrapper_states: State) -> None:
    state["stack"] = contextlib.ExitStack()
    state["stack"].enter_context(state["envs"].using_wrapper_states(wrapper_states))


def _exit_wrapper_states(state: State) -> None:
    state.pop("stack").close()


def _step(state: State, actions: bytes, rows: range, keeps_infos: bool) -> list[tuple[Any, ...]]:
    space = state["envs"].action_space
    results = state["envs"]._step(np.frombuffer(actions, space.dtype).reshape(-1, *space.shape).copy(), rows)
    return [
        (*result[:3], result.info if keeps_infos or result.terminated or result.truncated else {}) for result in results
    ]
