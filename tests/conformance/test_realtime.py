"""Training on hardware."""

import threading

import numpy as np
import pytest

from rltf.agents import AgentPPO
from tests.support import Cue, Walk, actions_for, make, own, record, reload, walk_for


@pytest.mark.slow
def test_a_rig_is_opened_once_and_stepped_only_to_train(agent_type):
    rigs = []

    class Rig(Walk):
        steps = resets = 0

        def __init__(self):
            super().__init__(actions_for(agent_type), wall=np.inf)
            rigs.append(self)

        def reset(self, **keywords):
            self.resets += 1
            return super().reset(**keywords)

        def step(self, action):
            self.steps += 1
            return super().step(action)

    with make(agent_type, Rig, realtime=True, eval_freq=None, model_dir="run") as agent:
        assert [len(steps) for steps in record(agent).steps] == [13] * 24 and agent.updates
    assert [(rig.steps, rig.resets) for rig in rigs] == [(24 * 13, 24)]
    reload(agent_type, "run", Rig, model_dir="run")
    assert [(rig.steps, rig.resets) for rig in rigs[1:]] == [(0, 0)]


@pytest.mark.slow
def test_no_update_is_waited_for_inside_an_episode(agent_type):
    """Each update blocks until the rig is between episodes."""
    at_rest, waits = threading.Event(), []

    class Rig(Walk):
        def reset(self, **keywords):
            at_rest.clear()
            return super().reset(**keywords)

        def step(self, action):
            result = super().step(action)
            if result[3]:
                at_rest.set()
            return result

    env = walk_for(agent_type, Rig, limit=70, wall=np.inf)
    agent = make(agent_type, env, realtime=True, **own(agent_type, round_steps=0))
    learn = agent.learner.updater.update

    def blocking(batches, count, step, entering):
        entering()
        waits.append(at_rest.wait(10))
        return learn(batches, count, step, entering)

    agent.learner.updater.update = blocking
    agent.train()
    assert waits and all(waits)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "settings", "rollouts"),
    [(13, {}, 15), (20, {}, 15), (20, {"overlap": True}, 13), (10**6, {"longest_episode": 50}, 12)],
)
def test_on_policy_agents_learn_from_each_whole_rollout_once(limit, settings, rollouts):
    env = walk_for(AgentPPO, limit=limit, wall=np.inf)
    agent, again = (make(AgentPPO, env, realtime=True, threaded=on, **settings).train() for on in (True, False))
    assert agent.updates == rollouts * 2 * 2
    assert (agent.actor.parameters == again.actor.parameters).all()


@pytest.mark.slow
def test_ppo_learns_on_hardware():
    def env():
        return Cue(actions_for(AgentPPO), Walk().observation_space, lambda cue: np.float32([cue, 0]))

    agent = make(AgentPPO, env, realtime=True, n_steps=64, lr=3e-3, max_steps=3000, eval_env=env).train()
    assert agent.evaluate(20).return_mean > 0.8


def test_a_presets_rollout_keeps_its_size_on_one_rig():
    config = AgentPPO("CartPole-v1", realtime=True, verbose=0).config
    assert (config.n_envs, config.n_steps, config.eval_freq) == (1, 512, 0)


@pytest.mark.slow
def test_a_simulated_run_goes_on_on_hardware_and_back(agent_type):
    make(agent_type, model_dir="run").train(100).close()
    for realtime in (True, False):
        with reload(agent_type, "run", model_dir="run", realtime=realtime) as agent:
            updates = agent.updates
            assert agent.train(80).updates > updates
