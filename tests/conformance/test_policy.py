"""A policy acts without its agent, and no part of an agent holds the agent."""

import gc
import pickle
import types

import numpy as np
import pytest

import rltf
from tests.conformance.test_environments import Nested
from tests.runs.stored_envs import Camera
from tests.support import Recorder, make, own, reload, walk_for


def play(policy, observations, deterministic=True):
    state, actions = None, []
    for time, obs in enumerate(observations):
        action, state = policy.predict(obs, state, time == 4, deterministic)
        actions.append(np.asarray(action).tolist())
    return actions


def test_a_loaded_policy_and_its_pickle_predict_as_the_agent_does(agent_type):
    env = walk_for(agent_type, Nested)
    options = own(agent_type, recurrent="gru", dueling=True, pop_art=True, layer_norm=True)
    make(agent_type, env, obs_hist_len=3, eval_freq=100, **options).train().save("run")
    space = env().observation_space
    space.seed(0)
    observations = [space.sample() for _ in range(8)]
    for best, deterministic in ((False, True), (False, False), (True, True)):
        policy = rltf.load_policy("run", best=best)
        copy = pickle.loads(pickle.dumps(policy))
        expected = play(reload(agent_type, "run", env, best=best), observations, deterministic)
        assert play(policy, observations, deterministic) == play(copy, observations, deterministic) == expected


def test_no_part_holds_the_agent(agent_type):
    agent = make(agent_type, model_dir="run", eval_freq=100).train(100, callbacks=[Recorder()])
    agent.evaluate(1)
    seen, frontier = set(), list(vars(agent).values())
    while frontier:
        part = frontier.pop()
        assert part is not agent
        if id(part) not in seen and not isinstance(part, type | types.ModuleType):
            seen.add(id(part))
            is_function = isinstance(part, types.FunctionType)  # Its globals lead everywhere.
            is_foreign = type(part).__module__.startswith(("tensorflow", "threading", "logging"))
            frontier += [] if is_foreign else (part.__closure__ or ()) if is_function else gc.get_referents(part)
    assert id(agent.memory.store) in seen and len(seen) > 1000


@pytest.mark.slow
def test_a_policy_with_convolutions_loads_and_pickles(agent_type):
    agent = make(agent_type, walk_for(agent_type, Camera), obs_hist_len=2).train(80)
    agent.save("run")
    images = np.random.default_rng(0).integers(0, 255, (6, 42, 42), np.uint8)
    assert play(pickle.loads(pickle.dumps(rltf.load_policy("run"))), images) == play(agent, images)
