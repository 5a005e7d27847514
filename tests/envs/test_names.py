import sys
from pathlib import Path

import gymnasium
import pytest

from rltf import UsageError
from rltf.envs.names import resolve_env
from tests.support import AgentFake, make


@pytest.mark.parametrize(
    ("typed", "used"),
    [
        ("Reacher-v2", "Reacher-v4"),
        ("Hopper-v3", "Hopper-v4"),
        ("Humanoid-v2", "Humanoid-v4"),
        ("Reacher-v5", "Reacher-v5"),
        ("Pendulum-v0", "Pendulum-v1"),
        ("Pendulum", "Pendulum-v1"),
        ("LunarLander-v2", "LunarLander-v3"),
        ("PongNoFrameskip-v4", "PongNoFrameskip-v4"),
    ],
)
def test_retired_ids_become_the_nearest_maintained_version(typed, used):
    assert resolve_env(typed) == used


@pytest.mark.parametrize("typed", ["Reacher-v2", "Pusher-v2"])
def test_the_run_says_which_version_it_took(typed):
    agent = make(AgentFake, typed)
    assert len(agent.console.notes) == 1 and f"Using {agent.config.env}" in agent.console.notes[0]


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("Pendulm-v1", "Did you mean Pendulum-v1"),
        ("pendulum-v1", "Did you mean Pendulum-v1"),
        ("Reacher-v9", "no environment"),
        ("no such thing", "no environment"),
        ("nowhere:Env", "no module 'nowhere'"),
        ("robot.py:Env", "not a module's name"),
        ("tests.support:Wlak", "Did you mean Walk"),
    ],
)
def test_mistakes_are_named(typed, message):
    with pytest.raises(UsageError, match=message):
        resolve_env(typed)


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    with pytest.raises(UsageError, match=r'pip install ".\[atari\]"'):
        resolve_env("ALE/NoSuchGame-v5")
    monkeypatch.setitem(sys.modules, "pygame", None)
    with pytest.raises(UsageError, match=r'pip install ".\[render\]"'):
        make(AgentFake, "Pendulum-v1", render="train").train()


@pytest.mark.parametrize(
    ("module", "env", "imports"),
    [("first", "first:Walk", ()), ("second", "second:second-v0", ()), ("third", "third-v0", ["third"])],
)
def test_modules_in_the_working_directory_give_environments(module, env, imports):
    source = "import gymnasium\nfrom tests.support import Walk\ngymnasium.register(__name__ + '-v0', Walk)\n"
    Path(f"{module}.py").write_text(source)
    agent = make(AgentFake, env, imports=imports, env_kwargs={"limit": 7})
    assert agent.envs.get_attr("limit") == (7,)


def test_wrappers_and_time_limits_apply_to_training_and_evaluation():
    wrapper = 'gymnasium.wrappers:ClipReward={"min_reward": -0.25, "max_reward": -0.25}'
    agent = make(AgentFake, "Pendulum-v1", wrapper=wrapper, max_episode_steps=8).train(40)
    assert (agent.monitor.statistics.return_mean, agent.evaluate(1).returns) == (-2, [-2])


def test_a_time_limit_can_be_longer_than_the_one_that_a_function_sets():
    assert make(AgentFake, lambda: gymnasium.make("Pendulum-v1"), max_episode_steps=230).evaluate(1).lengths == [230]


@pytest.mark.parametrize("env", ["Pendulum-v1", "tests.support:Walk"])
def test_keywords_that_the_environment_does_not_take_are_wrong_input(env):
    with pytest.raises(UsageError, match="gravity"):
        make(AgentFake, env, env_kwargs={"gravity": 1})
