"""Environments in worker processes."""

import multiprocessing
import os
import random
import signal
import sys
import threading
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium import spaces

import rltf
from bench.envs import Tank
from rltf import RunError, UsageError
from rltf.agents import AgentPPO, AgentRND
from rltf.envs.worker_process import GRACE_SECONDS
from tests.support import AgentFake, Walk, assert_same_run, make, record, reload, run_python, start_python

TWO = {"n_envs": 3, "env_workers": 2}


class Probe(Walk):
    level = 0

    def report(self):
        return os.getpid(), "tensorflow" in sys.modules

    def reward(self):
        return self.level + (random.random() if self.level > 2 else 0) + np.random.rand()


def test_workers_are_processes_without_tensorflow_that_end_on_close():
    with make(AgentFake, Probe, **TWO) as agent:
        pids, loaded = zip(*agent.train(40).envs.call("report"), strict=True)
    assert pids[0] != pids[1] == pids[2] != os.getpid() and not any(loaded)
    assert not any(map(psutil.pid_exists, pids))


def test_global_generators_callbacks_and_curricula_give_the_same_run():
    class Curriculum(rltf.Callback):
        def on_steps(self, agent, steps):
            agent.log("distance", steps.infos[0]["distance"])
            agent.envs.set_attr("level", agent.envs.get_attr("level")[-1] + 1)

    with make(AgentFake, Probe, eval_freq=100, **TWO) as agent:
        agent.train(100, callbacks=[Curriculum()]).save("run")
        agent.train(callbacks=[Curriculum()])
        assert_same_run(agent, make(AgentFake, Probe, n_envs=3).train(callbacks=[Curriculum()]))
        assert_same_run(agent, reload(AgentFake, "run", Probe, env_workers=0).train(callbacks=[Curriculum()]))


@pytest.mark.parametrize(
    ("agent_type", "env", "settings"),
    [
        (AgentPPO, Tank, {}),
        pytest.param(
            AgentRND, "ALE/MontezumaRevenge-v5", {"ego": True, "max_episode_steps": 9}, marks=pytest.mark.slow
        ),
    ],
)
def test_dicts_and_pictures_come_through_shared_memory(agent_type, env, settings):
    settings |= {"n_envs": 3, "max_steps": 80, "env_groups": 3}
    with make(agent_type, env, env_workers=2, **settings) as agent:
        assert_same_run(agent.train(), make(agent_type, env, **settings).train())


def test_a_group_runs_while_the_policy_serves_another():
    class Signalling(Walk):
        def step(self, action):
            Path(f"stepped {self.time}").touch()
            return super().step(action)

    with make(AgentFake, Signalling, n_envs=2, env_workers=1, env_groups=2) as agent:
        explore, waited = agent.explorer.explore, []

        def wait_for_the_first_group(stacks, step, group):
            deadline = time.monotonic() + 20
            while group.start and not waited and time.monotonic() < deadline:
                waited.extend(Path().glob("stepped 0"))
            return explore(stacks, step, group)

        agent.explorer.explore = wait_for_the_first_group
        agent.train(20)
    assert waited


def test_an_error_keeps_its_type_and_traceback_and_training_can_go_on():
    class Failing(Walk):
        calls = 0

        def step(self, action):
            self.calls += 1
            if self.calls == 10:
                raise KeyError("the environment's own")
            return super().step(action)

    with make(AgentFake, Failing, n_envs=2, env_workers=2, env_groups=2) as agent:
        with pytest.raises(KeyError, match="the environment's own") as raised:
            agent.train()
        assert "worker of environment 0" in str(raised.value.__cause__) and "in step" in str(raised.value.__cause__)
        assert agent.train().step >= 300
        batch = agent.memory.sample(2000, np.random.default_rng(0))
    assert set((batch.next_obs["obs"] - batch.obs["obs"])[batch.discount > 0, 0, 1]) == {1}


def test_a_worker_that_dies_ends_the_run_and_its_good_steps_are_saved():
    class Killer(rltf.Callback):
        def on_log(self, agent, row):
            os.kill(agent.envs.call("report")[2][0], signal.SIGKILL)

    agent = make(AgentFake, Probe, model_dir="run", save_freq=60, **TWO)
    with agent, pytest.raises(RunError, match="worker of environments 1 to 2 has died of SIGKILL"):
        agent.train(callbacks=[Killer()])
    assert "rltf-train" not in [thread.name for thread in threading.enumerate()]
    assert reload(AgentFake, "run", Probe).step == 105


SCRIPT = """
import os, pathlib, sys, time
import gymnasium, numpy as np
from rltf.agents import AgentPPO

class Own(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        pathlib.Path(f"{os.getpid()}.pid").touch()
        time.sleep(STEP_SECONDS)
        return np.zeros(1, np.float32), 0.0, False, False, {}

STEP_SECONDS = float(sys.argv[1])
gymnasium.register("Own-v0", "__main__:Own", max_episode_steps=5)
print("the script ran")
settings = dict(n_envs=2, env_workers=2, n_steps=5, max_steps=20, eval_freq=0, engine="eager", verbose=0)
AgentPPO(lambda: gymnasium.make("Own-v0"), **settings).train()
"""


def test_a_script_needs_no_main_guard_and_may_register_its_own_environment():
    Path("script.py").write_text(SCRIPT)
    done = run_python("script.py", 0)
    assert (done.returncode, done.stdout, done.stderr) == (0, "the script ran\n", "")


def test_workers_stuck_in_a_step_do_not_outlive_a_killed_run():
    Path("script.py").write_text(SCRIPT)
    with start_python("script.py", 1000) as process:
        while len(files := list(Path().glob("*.pid"))) < 2 and process.poll() is None:
            time.sleep(0.05)
        workers = [psutil.Process(int(file.stem)) for file in files]
        process.kill()
        process.communicate(timeout=10 * GRACE_SECONDS)  # They hold its pipes until they end.
    time.sleep(0.2)
    assert len(workers) == 2 and all(not worker.is_running() or worker.status() == "zombie" for worker in workers)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Walk(), {"env_workers": 1}, "needs an id or a function"),
        (Walk, {"env_workers": 2}, r"n_envs \(--n-envs\) is only 1"),
        (Walk, {"env_groups": 3, "n_envs": 2}, "env_groups .* cannot be 3"),
        (Walk, {"env_workers": 1, "realtime": True}, "realtime .* one process"),
        (Walk, {"n_envs": 2, "realtime": True}, "realtime .* one environment"),
        (lambda: gymnasium.make_vec("Pendulum-v1", 2), {"env_workers": 1}, "single environments"),
        (lambda lock=threading.Lock(): Walk(), {"env_workers": 1}, "picklable"),  # noqa: B008
        (lambda: Walk(spaces.Box(-1, os.getpid(), (1,))), TWO, "the same observation and action spaces"),
        ("Pendulum-v1", {"env_workers": 1, "env_kwargs": {"gravity": 1}}, "wrong arguments"),
    ],
)
def test_what_cannot_work_is_refused_and_leaves_no_process(env, settings, message):
    before = psutil.Process().children()
    with pytest.raises(UsageError, match=message):
        make(AgentFake, env, **settings)
    assert set(psutil.Process().children()) <= set(before)


def test_a_slow_close_is_waited_for_also_after_a_fork():
    class Flushing(Walk):
        def close(self):
            time.sleep(GRACE_SECONDS + 0.5)
            Path("flushed").touch()

    agent = make(AgentFake, Flushing, env_workers=1)
    forked = multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,), daemon=True)
    forked.start()
    agent.close()
    forked.kill()
    forked.join()
    assert Path("flushed").exists()


def test_large_actions_and_large_infos_do_not_block_each_other():
    class Wordy(Walk):
        def step(self, action):
            return *super().step(action)[:4], {"dump": np.zeros(200_000)}

    with make(AgentFake, lambda: Wordy(spaces.Box(-1, 1, (100_000,))), n_envs=2, env_workers=1, env_groups=2) as agent:
        assert len(record(agent, 20).steps[0]) == 20


def test_infos_reach_callbacks_and_logs():
    with make(AgentFake, Walk, info_keys=["distance"], **TWO) as agent:
        seen = record(agent)
    assert all("distance" in info for steps in seen.steps for info in steps.infos) and "info_distance" in seen.rows[-1]
