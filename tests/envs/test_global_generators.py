"""Environments that draw from `np.random` or Python's `random`, of which a process has one each."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from rltf import streams
from tests.envs.test_gymnasium import envs_of, play
from tests.support import AgentFake, Walk, assert_same_logs, make, record, reload


class InStepAlone(Walk):
    def reward(self):
        return random.random()


def test_an_evaluation_with_a_seed_is_the_same_each_time():
    agent = make(AgentFake, InStepAlone)
    assert len({tuple(agent.evaluate(2, seed=0).returns) for _ in range(3)}) == 1


def test_a_resumed_run_logs_the_same_evaluations():
    make(AgentFake, InStepAlone, model_dir="whole", eval_freq=40).train(120).close()
    make(AgentFake, InStepAlone, model_dir="parts", eval_freq=40).train(60).close()
    reload(AgentFake, "parts", InStepAlone, model_dir="parts").train(60).close()
    assert_same_logs("whole", "parts")


def draw():
    first = np.random.rand() + random.random()
    time.sleep(0.0005)  # It lets another thread run.
    return first + np.random.rand() + random.random()


class Drawing(Walk):
    def __init__(self):
        super().__init__()
        self.offset = draw()

    def reward(self):
        return self.offset + draw()


def test_agents_in_threads_get_what_they_get_alone_and_leave_the_callers_generators():
    def run(seed):
        agent = make(AgentFake, Drawing, seed=seed, eval_freq=40, start_train=200)
        seen = record(agent, 80 + 40 * seed)
        return seen.column("reward").tolist(), seen.evaluations

    alone = [run(0), run(1)]
    np.random.seed(5)
    random.seed(5)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, (0, 1))) == alone
    assert (np.random.rand(), random.random()) == (np.random.RandomState(5).rand(), random.Random(5).random())


def test_environments_that_wait_for_each_other_do_not_deadlock(monkeypatch):
    monkeypatch.setattr(streams.GLOBAL_GENERATORS, "patience", 0.1)
    both = threading.Barrier(2, timeout=60)

    class Meeting(Walk):
        def reward(self):
            both.wait()
            return 1.0

    players = [envs_of(Meeting), envs_of(Meeting)]
    with pytest.warns(UserWarning, match="no longer take turns"), ThreadPoolExecutor(2) as pool:
        assert [len(seen) for seen in pool.map(play, players, (5, 5))] == [5, 5]
