"""Environments whose copies share one world, or of which a process can hold only one."""

import ctypes
import threading

import gymnasium
import numpy as np
import pytest

from tests.support import AgentFake, Walk, actions_for, assert_same_run, make, record, reload, run_python, walk_for

slow = pytest.mark.slow


def one_world(agent_type, exclusive=False, picklable=True):
    """A maker of walks that all keep their position in one place. If `exclusive`, it refuses a second copy."""
    world = {"x": 0.0, "open": False, "lock": None if picklable else threading.Lock()}
    actions = actions_for(agent_type)

    class Shared(Walk):
        x = property(lambda _: world["x"], lambda _, x: world.update(x=x))

        def __init__(self):
            super().__init__(actions)
            if exclusive and world["open"]:
                raise RuntimeError("Cannot create multiple emulator instances per process")
            world["open"] = True

        def close(self):
            world["open"] = False

    return Shared


def assert_like_independent_copies(agent_type, env, **settings):
    with make(agent_type, env, eval_freq=100, **settings) as agent:
        independent = make(agent_type, eval_freq=100, **settings | {"env_workers": 0})
        scores = record(agent).evaluations
        assert scores == record(independent).evaluations and len(scores) == 3
        assert_same_run(agent, independent)
        return agent


@slow
@pytest.mark.parametrize("exclusive", [False, True])
def test_every_agent_trains_and_evaluates_as_on_independent_copies(agent_type, exclusive):
    assert_like_independent_copies(agent_type, one_world(agent_type, exclusive))


@pytest.mark.parametrize(
    "settings", [{"n_envs": 2}, pytest.param({"n_envs": 3, "env_workers": 2}, marks=slow)], ids=["here", "in workers"]
)
@pytest.mark.parametrize("exclusive", [False, pytest.param(True, marks=slow)])
def test_each_copy_gets_a_process_of_its_own(exclusive, settings):
    agent = assert_like_independent_copies(AgentFake, one_world(AgentFake, exclusive), **settings)
    assert any("at random" in note and "its own process" in note for note in agent.console.notes)


def test_two_instances_that_share_a_world_train_as_independent_ones():
    env = one_world(AgentFake)
    independent = make(AgentFake, Walk(), eval_env=Walk(), eval_freq=100).train()
    assert_same_run(make(AgentFake, env(), eval_env=env(), eval_freq=100).train(), independent)


def shared_clock(noise):
    """A maker of walks whose only common state is a clock that they do not show."""

    class Clocked(Walk):
        ticks = 0

        def reset(self, **keywords):
            Clocked.ticks = 0
            return super().reset(**keywords)

        def step(self, action):
            Clocked.ticks += 1
            return np.random.default_rng().normal(0, noise, 2), 0.0, False, Clocked.ticks >= 30, {}

    return Clocked


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("copies", ["one", pytest.param("two", marks=slow), pytest.param("vector", marks=slow)])
def test_a_shared_clock_never_changes_the_length_of_an_episode(noise, copies):
    single = shared_clock(noise)
    env = (lambda: gymnasium.vector.SyncVectorEnv([single] * 2)) if copies == "vector" else single
    with make(AgentFake, env, eval_freq=100, n_envs=1 if copies == "one" else 2) as agent:
        assert {episode.length for episode in record(agent).episodes} == {30}


@slow
def test_an_environment_with_a_compiled_simulator_is_evaluated_in_another_process():
    class Simulated(Walk):
        def step(self, action):
            return super().step(np.float32([ctypes.c_float(part).value for part in action]))

    with make(AgentFake, Simulated, eval_freq=100) as agent:
        assert_same_run(agent.train(), make(AgentFake).train())
        assert "evaluation environment has its own process" in agent.console.notes[0]


def test_one_training_environment_takes_no_step_beyond_the_runs_own(monkeypatch):
    monkeypatch.setattr("rltf.envs.worker_process.Worker.__init__", lambda *_, **__: pytest.fail("it started one"))
    log = []

    class Logging(Walk):
        def step(self, action):
            log.append(action)
            return super().step(action)

    evaluations = record(make(AgentFake, Logging, eval_freq=100)).evaluations
    assert len(log) == 300 + sum(sum(evaluation.lengths) for evaluation in evaluations)


@pytest.mark.parametrize("exclusive", [False, True])
def test_one_that_cannot_be_pickled_is_replayed_after_each_evaluation(exclusive):
    assert_like_independent_copies(AgentFake, one_world(AgentFake, exclusive, picklable=False))


@slow
@pytest.mark.parametrize("exclusive", [False, True])
def test_a_run_that_is_evaluated_before_it_trains_on_resumes_exactly(exclusive):
    env = one_world(AgentFake, exclusive)
    with make(AgentFake, env, eval_freq=100) as agent:
        agent.train(140).save("run")
    with reload(AgentFake, "run", env) as resumed:
        resumed.evaluate(1)
        assert_same_run(resumed.train(), make(AgentFake, eval_freq=100).train())


@slow
def test_two_open_agents_do_not_share_a_world():
    env = one_world(AgentFake)
    with make(AgentFake, env) as first, make(AgentFake, env, seed=1) as second:
        first.train(140), second.train(40)
        assert_same_run(first.train(), make(AgentFake).train())


@slow
def test_what_a_script_shares_on_purpose_stays_shared():
    level, log = {"now": 0}, []

    class Curriculum(Walk):
        def reward(self):
            log.append(self.time)
            return level["now"] + (len(log) > 40)

    agent = make(AgentFake, Curriculum, n_envs=2, max_episode_steps=1)
    assert log == [] and agent.evaluate(1).returns == [0]
    level["now"] = 5
    assert agent.evaluate(1).returns == [5] and len(log) == 2


@pytest.mark.parametrize("env", ["Pendulum-v1", walk_for(AgentFake)])
def test_plain_environments_start_no_process(env, monkeypatch):
    monkeypatch.setattr("rltf.envs.worker_process.Worker.__init__", lambda *_, **__: pytest.fail("it started one"))
    make(AgentFake, env, n_envs=2).evaluate(1)


SCRIPT = """
import gymnasium
from tests.support import AgentFake, Walk, assert_same_run, make

class Emulated(Walk):
    running = False

    def __init__(self):
        super().__init__()
        assert not Emulated.running, "one emulator to a process"
        Emulated.running = True

gymnasium.register("Emulated-v0", Emulated)
with make(AgentFake, "Emulated-v0", eval_freq=100) as agent:
    plain = make(AgentFake).train()
    assert_same_run(agent.train(), plain)
    assert agent.evaluate(3) == plain.evaluate(3)
"""


@slow
def test_an_id_that_a_script_defines_can_be_the_only_one_in_its_process():
    result = run_python("-c", SCRIPT)
    assert result.returncode == 0, result.stderr
