"""A short version of bench/kill.py."""

import random

import pytest

from bench import kill
from rltf.agents.core.setup import agent_name
from tests.support import is_discrete, needs_box2d


def check(scenario, folder, kills):
    seconds, rng = kill.unbroken(scenario, folder / "unbroken"), random.Random(0)
    for index in range(kills):
        run = folder / str(index)
        kill.kill_and_restore(scenario, run, 0.8 * rng.random() * seconds, in_save=index % 2 == 0)
        assert kill.differences(folder / "unbroken", run) == []


def test_a_killed_run_ends_as_an_unbroken_one(tmp_path):
    check(kill.SCENARIOS["Dict, 5 environments"], tmp_path, kills=2)


@pytest.mark.slow
def test_the_comparison_notices_another_seed(tmp_path):
    for seed in "01":
        kill.unbroken(f"dqn --env CartPole-v1 --seed {seed}", tmp_path / seed)
    assert {"model", "episodes.csv", "progress.csv"} <= set(kill.differences(tmp_path / "0", tmp_path / "1"))


@pytest.mark.slow
@needs_box2d
def test_every_agent_survives_sigkill(agent_type, tmp_path):
    env = "LunarLander-v3" if is_discrete(agent_type) else "Hopper-v4"
    check(f"{agent_name(agent_type)} --env {env} --n-envs 2", tmp_path, kills=2)
