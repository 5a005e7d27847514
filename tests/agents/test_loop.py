"""The rounds, with a model that learns nothing."""

import os
import signal
import threading
import time
import traceback

import numpy as np
import pytest

import rltf
from rltf import UsageError
from rltf.agents import AgentDDPG
from rltf.backend import tf
from tests.support import (
    AgentFake,
    FakeModel,
    Recorder,
    Walk,
    assert_same_logs,
    assert_same_run,
    make,
    newest_checkpoint,
    record,
    reload,
)


def model_calling(function):
    class Calling(FakeModel):
        def train_op(self, batch):
            super().train_op(batch)
            tf.numpy_function(function, [], [], stateful=True)

    return Calling


def walk_calling(function, at):
    """An environment that calls `function` in its step number `at`."""

    class Calling(Walk):
        calls = 0

        def step(self, action):
            self.calls += 1
            if self.calls == at:
                function()
            return super().step(action)

    return Calling


def fail():
    raise ZeroDivisionError("the user's own")


def test_the_two_threads_work_at_the_same_time():
    """Each waits inside its own work until the other is inside its own."""
    meeting, updates = threading.Barrier(2, timeout=20), iter(range(1000))
    model_type = model_calling(lambda: [meeting.wait()][1:] if next(updates) == 0 else [])
    agent = make(AgentFake, walk_calling(meeting.wait, at=65), model_type=model_type).train(100)
    assert agent.updates == 30 and not meeting.broken


def test_a_slow_environment_changes_nothing():
    class Slow(Walk):
        def step(self, action):
            time.sleep(0.002)
            return super().step(action)

    assert_same_run(make(AgentDDPG, Slow).train(), make(AgentDDPG, Walk).train())


class Failing(rltf.Callback):
    def on_steps(self, agent, steps):
        if agent.step == 140:
            fail()


class FailingModel(FakeModel):
    def train_op(self, batch):
        super().train_op(batch)
        if self.updates >= 60:
            fail()


@pytest.mark.parametrize(
    ("settings", "callbacks", "saved"),
    [
        ({"env": walk_calling(fail, at=130)}, [], 129),
        ({}, [Failing()], 100),
        ({"model_type": FailingModel, "engine": "eager"}, [], 100),
    ],
    ids=["environment", "callback", "model"],
)
def test_an_error_ends_both_threads_with_its_traceback_and_leaves_a_checkpoint(settings, callbacks, saved):
    agent = make(AgentFake, model_dir="run", save_freq=100, **settings)
    with pytest.raises(ZeroDivisionError, match="user's own") as caught:
        agent.train(callbacks=callbacks)
    assert traceback.extract_tb(caught.tb)[-1].name == "fail"
    assert "rltf-train" not in [thread.name for thread in threading.enumerate()]
    assert newest_checkpoint("run").name.endswith(f"step_{saved}")


def test_a_run_whose_last_callback_failed_is_saved_by_the_next_train():
    agent = make(AgentFake, model_dir="run", max_steps=140, save_freq=0, log_freq=20)
    with pytest.raises(ZeroDivisionError):
        agent.train(callbacks=[Failing()])
    agent.train()
    assert newest_checkpoint("run").name.endswith("step_140")


def test_a_keyboard_interrupt_leaves_an_agent_that_trains_on_exactly():
    env = walk_calling(lambda: os.kill(os.getpid(), signal.SIGINT), at=130)
    agent, handler = make(AgentDDPG, env, model_dir="run"), signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            agent.train()
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, handler)
    assert agent.step == 140 and newest_checkpoint("run").name.endswith("step_140")
    assert_same_run(agent.train(), make(AgentDDPG).train())


@pytest.mark.parametrize("then", [bool, fail], ids=["the environment lives", "it dies too"])
def test_an_evaluation_that_a_signal_cuts_short_is_made_on_resuming(then):
    settings = {"eval_freq": 100, "eval_env": Walk}
    interrupting = walk_calling(lambda: signal.raise_signal(signal.SIGTERM) or then(), at=3)
    handler = signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        with make(AgentFake, model_dir="run", **(settings | {"eval_env": interrupting})) as agent:
            assert record(agent).evaluations == [] and agent.step == 100
    finally:
        signal.signal(signal.SIGTERM, handler)
    reload(AgentFake, "run", model_dir="run", eval_env=Walk).train()
    make(AgentFake, model_dir="unbroken", **settings).train()
    assert_same_logs("run", "unbroken")


def test_after_an_interrupt_inside_a_step_no_transition_joins_two_episodes():
    def interrupt():
        raise KeyboardInterrupt

    agent = make(AgentFake, walk_calling(interrupt, at=65), n_envs=2)
    for _ in range(2):  # once for each environment
        with pytest.raises(KeyboardInterrupt):
            agent.train()
    batch = agent.train().memory.sample(5000, np.random.default_rng(0))
    assert agent.step >= 300 and ((batch.next_obs["obs"] - batch.obs["obs"])[batch.discount > 0, 0, 1] == 1).all()


def test_an_instance_that_the_user_has_stepped_meanwhile_starts_a_new_episode():
    env = Walk(wall=100)
    agent = make(AgentFake, env).train(20)
    env.reset()
    batch = agent.train(20).memory.sample(1000, np.random.default_rng(0))
    assert ((batch.next_obs["obs"] - batch.obs["obs"])[:, 0, 1] == 1).all()
    assert "used since the last train()" in agent.console.notes[-1]


def test_callbacks_see_every_step_and_can_stop_the_run():
    class Stopping(Recorder):
        def on_log(self, agent, row):
            agent.stop()

    seen, agent = Stopping(), make(AgentFake, model_dir="run", eval_freq=40)
    agent.train(callbacks=[seen])
    assert (agent.step, sum(map(len, seen.steps)), len(seen.evaluations)) == (100, 100, 2)
    assert seen.checkpoints == [newest_checkpoint("run").resolve()]
    assert len(seen.episodes) == (seen.column("terminated") | seen.column("truncated")).sum() > 0
    assert [info["distance"] for steps in seen.steps for info in steps.infos] == (-seen.column("reward")).tolist()
    assert agent.train(40).step == 140


def test_something_that_is_no_callback_is_refused():
    with pytest.raises(UsageError, match="not a callback"):
        make(AgentFake).train(callbacks=[print])


def test_realtime_never_waits_for_the_train_thread_inside_an_episode():
    """The updates block until the environment has finished the episode that runs beside them."""
    finished = threading.Event()

    class Hardware(Walk):
        def reset(self, **keywords):
            finished.clear()
            return super().reset(**keywords)

        def step(self, action):
            result = super().step(action)
            if result[3]:
                finished.set()
            return result

    waits = []
    model_type = model_calling(lambda: [waits.append(finished.wait(10))][1:])
    env = Hardware(limit=120, wall=np.inf)
    agent = make(AgentFake, env, realtime=True, round_steps=0, memory_size=1000, model_type=model_type)
    assert [len(steps) for steps in record(agent, 360).steps] == [120] * 3
    assert waits == [True] * (240 - 50)


def test_realtime_opens_one_environment_and_replays_no_action():
    made = []

    def hardware():
        made.append(walk_calling(fail, at=1)() if made else Walk())
        return made[-1]

    agent = make(AgentFake, hardware, realtime=True, round_steps=7, eval_freq=None).train(60)
    agent.save("run")
    restored = reload(AgentFake, "run", hardware, model_dir="run")
    assert len(made) == 2 and made[1].calls == 0 and "realtime" in restored.console.notes[-1]
