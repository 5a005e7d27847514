"""Settings and spaces that are too large for the address space that `ulimit -v` leaves."""

import contextlib
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from gymnasium import spaces

from rltf import RunError, UsageError
from rltf.agents import AgentACER, AgentDDPG
from rltf.agents.families.off_policy import OffPolicyAgent
from rltf.backend import tf
from tests.support import AgentFake, Cue, actions_for, is_discrete, make, own, reload

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")


@contextlib.contextmanager
def ulimit(spare=2_000_000_000):
    tf.__version__  # noqa: B018
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + spare, before[1]))
    try:
        yield
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)


def assert_refused(agent_type, name, env=None, **settings):
    with ulimit(), pytest.raises(UsageError, match=rf"needs [\d,.]+ GB.*{name}"):
        make(agent_type, env, model_dir="run", **settings)
    assert not Path("run").exists()


def test_a_setting_that_is_too_large_is_refused_by_name(agent_type):
    cases = [
        ("--hidden", {"hidden": (20_000, 20_000)}),
        ("--critic-hidden", {"critic_hidden": (20_000, 20_000)}),
        ("--recurrent-size", {"recurrent": "lstm", "recurrent_size": 10**6}),
        ("--rnd-features", {"rnd_features": 10**6}),
        ("--memory-size", {"memory_size": 3 * 10**8, "max_steps": 10**9}),
        ("--round-steps", {"round_steps": 10**9}),
        ("--n-epochs", {"n_epochs": 10_000, "n_steps": 100_000}),
        ("--quantiles", {"quantiles": 1000, "batch_size": 512}),
    ]
    if issubclass(agent_type, OffPolicyAgent):
        cases.append(("--batch-size", {"batch_size": 10**6, "hidden": (256, 256)}))
    elif issubclass(agent_type, AgentACER):
        cases.append(("--n-steps", {"n_steps": 10**5, "memory_size": 10**5, "hidden": (2048, 2048)}))
    else:
        cases.append(("--n-steps", {"batch_size": 0, "n_steps": 10**6, "hidden": (256, 256)}))
        cases.append(("--batch-size", {"batch_size": 10**6, "n_steps": 10**6, "hidden": (256, 256)}))
    for name, settings in cases:
        if own(agent_type, **settings) == settings:
            assert_refused(agent_type, name, **settings)


def test_a_space_that_is_too_large_is_refused_by_name(agent_type):
    huge, actions = spaces.Discrete(10**9), actions_for(agent_type)
    assert_refused(agent_type, r"observation space Discrete\(1000000000\)", lambda: Cue(actions, huge, int))
    if is_discrete(agent_type):
        for mask in ({}, own(agent_type, action_mask=True)):
            env = lambda: Cue(huge, spaces.Discrete(2), int)  # noqa: E731
            assert_refused(agent_type, r"action space Discrete\(1000000000\)", env, **mask)


@pytest.mark.parametrize("side", [3_000, 200_000])
def test_images_that_are_too_large_are_refused_by_name(agent_type, side):
    def env():
        space = spaces.Box(0, 255, (36, 36, 3), np.uint8)
        return Cue(actions_for(agent_type), space, lambda _: space.sample())

    assert_refused(agent_type, "--image-size", env, image_size=(side, side))


def test_a_loaded_agent_whose_batch_is_too_large_predicts_and_refuses_to_train():
    make(AgentDDPG, hidden=(256, 256)).save("run")
    agent = reload(AgentDDPG, "run", batch_size=10**6)
    with ulimit():
        agent.predict([0, 0])
        with pytest.raises(UsageError, match="--batch-size"):
            agent.train()


def test_running_out_of_memory_later_names_the_largest_settings(monkeypatch):
    agent = make(AgentFake)
    monkeypatch.setattr(agent.learner, "learn", lambda _: np.zeros(10**10))
    with ulimit(), pytest.raises(RunError, match=r"out of memory.*--memory-size"):
        agent.train()
