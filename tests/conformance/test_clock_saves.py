"""Checkpoints by the clock."""

import shutil
import threading
from pathlib import Path

import numpy as np
import pytest

from rltf.memory.store import RUNNING, TRUNCATED
from tests.support import Recorder, Walk, assert_same_logs, assert_same_run, make, own, record, reload, walk_for

ALWAYS = 1e-12  # minutes


def checkpoint_names(run):
    return sorted(path.name for path in Path(run, "checkpoints").glob("*_step_*"))


@pytest.mark.slow
def test_saves_by_the_clock_change_nothing_and_resume_exactly(agent_type):
    class Copying(Recorder):
        def on_steps(self, agent, steps):
            if agent.step == 180:
                shutil.copytree("clock", "killed")

    plain = make(agent_type, model_dir="plain", save_freq=100, save_minutes=0)
    clock, seen = make(agent_type, model_dir="clock", save_freq=100, save_minutes=ALWAYS), Copying()
    expected = [path.name for path in record(plain).checkpoints]
    assert_same_run(plain, clock.train(callbacks=seen))
    assert_same_logs("plain", "clock")
    assert [path.name for path in seen.checkpoints] == expected
    assert checkpoint_names("clock") == checkpoint_names("plain")
    killed = reload(agent_type, "killed", model_dir="killed")
    assert killed.step == 160
    assert_same_run(plain, killed.train())
    assert_same_logs("plain", "killed")


@pytest.mark.slow
def test_a_long_episode_on_hardware_is_saved_while_it_runs(agent_type):
    saving, stepped_on, saved = threading.Event(), threading.Event(), threading.Event()

    class Rig(Walk):
        calls = 0

        def step(self, action):
            self.calls += 1
            if self.calls == 170:
                vars(agent.config)["save_minutes"] = ALWAYS
            if self.calls == 175:
                assert saving.wait(20)
                vars(agent.config)["save_minutes"] = 1000
                stepped_on.set()
                assert saved.wait(20)
                shutil.copytree("run", "killed")
            return super().step(action)

    env = walk_for(agent_type, Rig, limit=100, wall=np.inf)
    settings = {"realtime": True, "max_steps": 200, **own(agent_type, round_steps=0)}
    agent = make(agent_type, env, model_dir="run", **settings)
    write = agent.archive.write_interim

    def slow_write(*arguments):
        saving.set()
        assert stepped_on.wait(20)
        write(*arguments)
        saved.set()

    agent.archive.write_interim = slow_write
    assert_same_run(agent.train(), make(agent_type, walk_for(agent_type, limit=100, wall=np.inf), **settings).train())
    killed = reload(agent_type, "killed", walk_for(agent_type, limit=10, wall=np.inf), model_dir="killed")
    rows = killed.memory.store.export_rows(168, 170)
    assert killed.step == killed.memory.store.head == 170 and rows["end"].tolist() == [RUNNING, TRUNCATED]
    assert rows["last/obs/obs"][0, 1] == 70
    assert killed.train().step == 200 and killed.updates >= agent.updates
