"""Every agent's run is a function of its settings and seed, through saves, loads and stops."""

import json

import numpy as np
import pytest
from gymnasium import spaces

import rltf
from rltf import UsageError
from rltf.state import same_state
from tests.support import (
    Walk,
    assert_same_logs,
    assert_same_run,
    files_in,
    is_discrete,
    make,
    own,
    read_csv,
    record,
    reload,
    run_python,
)


def rate_of(agent_type):
    return "lr" if "lr" in agent_type.config_type.model_fields else "critic_lr"


@pytest.mark.quick_for("graph", "dqn")
@pytest.mark.parametrize("engine", ["graph", "xla"])
def test_two_threads_equal_one(agent_type, engine):
    two, one = (
        make(agent_type, threaded=threaded, engine=engine, n_envs=2, **own(agent_type, memory_size=60))
        for threaded in (True, False)
    )
    assert_same_run(two.train(), one.train())


def test_seeds_and_environments_have_streams_of_their_own(agent_type):
    agents = [make(agent_type, seed=seed, n_envs=2) for seed in (0, 1)]
    starts = [x for agent in agents for x in record(agent, 20).column("obs")[:2, 0]]
    assert len(set(starts)) == 4 and not same_state(agents[0].actor.parameters, agents[1].actor.parameters)


@pytest.mark.quick_for("ddpg")
def test_watching_a_run_does_not_change_it(agent_type):
    class Meddling(rltf.Callback):
        def on_steps(self, agent, steps):
            agent.predict(steps.obs, deterministic=False)
            agent.value(steps.obs)
            agent.evaluate(1, deterministic=False)
            agent.save("copy")

    watched = make(agent_type, model_dir="run", eval_freq=40, log_freq=20, save_freq=60).train(callbacks=[Meddling()])
    assert_same_run(watched, make(agent_type, log_freq=10**6).train())


@pytest.mark.quick_for("dqn", "rnd")
def test_training_twice_equals_once(agent_type):
    twice = make(agent_type, model_dir="twice", **own(agent_type, train_freq=3)).train(steps=145).train(steps=145)
    assert_same_run(twice, make(agent_type, model_dir="once", **own(agent_type, train_freq=3)).train(steps=290))
    assert_same_logs("twice", "once")


@pytest.mark.quick_for("140", "ddpg")
@pytest.mark.parametrize("stop_at", [0, 40, 140])
def test_a_restored_run_equals_one_that_never_stopped(agent_type, stop_at):
    settings = own(agent_type, n_envs=2, eval_freq=100, memory_size=90, **{rate_of(agent_type): "linear:1e-2:1e-4"})
    with make(agent_type, model_dir="run", **settings) as first:
        first.train(stop_at)
    restored = reload(agent_type, "run", model_dir="run").train()
    assert restored.console.notes == []
    assert_same_run(restored, make(agent_type, model_dir="unbroken", **settings).train())
    assert_same_logs("run", "unbroken")


@pytest.mark.quick_for("ppo")
def test_a_new_process_goes_on_with_the_same_actions(agent_type):
    agent = make(agent_type, "CartPole-v1" if is_discrete(agent_type) else "Pendulum-v1", engine="auto").train(140)
    agent.save("run")
    loaded = f"rltf.load('run', verbose=0, imports={agent_type.__module__!r})"
    code = f"import rltf; print({loaded}.train().actor.parameters.tolist())"
    assert json.loads(run_python("-c", code).stdout) == agent.train().actor.parameters.tolist()


@pytest.mark.quick_for("dqn", "ppo")
def test_a_restore_takes_more_steps_and_a_new_rate_but_no_other_network(agent_type):
    rate = rate_of(agent_type)
    with make(agent_type, model_dir="run", schedule_steps=300, **{rate: "linear:1e-3"}) as agent:
        agent.train()
    before = files_in("run")
    other = Walk(spaces.Discrete(5) if is_discrete(agent_type) else spaces.Box(-2, 2, (2,)))
    for change, message in [
        ({"max_steps": 400}, f"{rate} has fallen to zero"),
        ({"hidden": (8,)}, "hidden"),
        ({"n_envs": 2}, "n_envs"),
        ({"env": lambda: other}, "action space"),
    ]:
        with pytest.raises(UsageError, match=message):
            reload(agent_type, "run", model_dir="run", **change)
    assert files_in("run") == before
    reload(
        agent_type, "run", model_dir="run", max_steps=400, **own(agent_type, memory_size=100, **{rate: 1e-4})
    ).train().close()
    assert [(row["step"], float(row[rate])) for row in read_csv("run/progress.csv")][-2:] == [("300", 0), ("400", 1e-4)]
    assert reload(agent_type, "run").config.schedule_steps == 300


def test_load_model_acts_with_the_networks_from_the_first_step(agent_type):
    source = make(agent_type, hidden=(12,)).train()
    source.save("source")
    wider = spaces.Discrete(3, start=5) if is_discrete(agent_type) else spaces.Box(-10, 10, (2,))
    agent = make(
        agent_type,
        lambda: Walk(wider),
        load_model="source",
        hidden=None,
        **own(agent_type, start_train=1000, epsilon=0, warmup_steps=1000),
    )
    obs = np.random.default_rng(0).normal(size=(20, 2))
    expected = source.predict(obs)[0] + 5 if is_discrete(agent_type) else source.predict(obs)[0] * 10
    assert agent.predict(obs)[0] == pytest.approx(expected, abs=1e-5) and (agent.value(obs) == source.value(obs)).all()
    assert (agent.step, agent.updates, int(agent.model.updates)) == (0, 0, 0)
    agent.environments.actions.uniform = lambda *_: pytest.fail("a random action was taken")
    agent.train(20)
    with pytest.raises(UsageError, match="hidden"):
        make(agent_type, load_model="source", hidden=(5,))


def test_another_runtime_is_said_to_be_inexact(agent_type):
    make(agent_type).train(40).save("run")
    assert "engine was graph and is eager" in reload(agent_type, "run", engine="eager").train(0).console.notes[0]
