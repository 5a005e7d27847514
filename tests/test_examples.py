import runpy

import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

from examples.a2c import A2C, A2CConfig, AgentA2C
from rltf import UsageError
from tests.support import ROOT, SMALL_FLAGS, Walk, make, read_csv, record, run_python


@pytest.mark.quick_for("custom_network", "custom_environment")
@pytest.mark.parametrize(
    ("name", "least"),
    [
        ("custom_environment", 0.8),
        ("custom_network", 100),
        ("custom_loss", -400),
        pytest.param("a2c", 400, marks=pytest.mark.slow),
    ],
)
def test_example_learns(name, least):
    assert runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"]() >= least


def test_a_users_agent_gets_flags_and_needs_an_import_to_load(tmp_path):
    def rltf(*arguments):
        return run_python("-m", "rltf", *arguments, cwd=ROOT / "examples")

    flags = ["--env", "Pendulum-v1", "--effort-cost", 5, "--max-steps", 100, "--model-dir", tmp_path, *SMALL_FLAGS]
    trained = rltf("train", "custom_loss:AgentFrugal", *flags)
    assert "--import custom_loss" in trained.stdout, trained.stderr
    assert trained.stderr == ""
    assert float(read_csv(tmp_path / "progress.csv")[-1]["effort"]) > 0
    refused = rltf("eval", tmp_path)
    assert refused.returncode == 2 and "--import custom_loss" in refused.stderr
    assert rltf("eval", tmp_path, "--import", "custom_loss", "--episodes", 1).returncode == 0


def test_a2c_makes_one_update_on_a_rollouts_n_step_returns():
    batches = []

    class Watched(A2C):
        def loss(self, batch):
            batches.append(batch)
            return super().loss(batch)

    plain = {"normalize_rewards": False, "normalize_observations": False, "engine": "eager"}
    agent = make(AgentA2C, lambda: Walk(wall=100), model_type=Watched, n_envs=3, n_steps=5, gamma=0.5, lr=0, **plain)
    steps = record(agent, 15).steps[0]
    returns = [agent.value(steps.next_obs[-3:])]
    for reward in steps.reward.reshape(5, 3)[::-1]:
        returns.insert(0, reward + 0.5 * returns[0])
    returns, (batch,) = np.concatenate(returns[:-1]), batches
    assert np.sort(batch.returns[:, 0]) == pytest.approx(np.sort(returns), abs=1e-5)
    assert np.sort(batch.advantage) == pytest.approx(np.sort(returns - agent.value(steps.obs)), abs=1e-5)


def test_a_constant_is_no_setting_and_a_setting_cannot_be_declared_again():
    with pytest.raises(UsageError, match="no setting 'n_epochs'"):
        AgentA2C(Walk, n_epochs=2)
    with pytest.raises(UsageError, match=r"with_defaults\(n_envs="):

        class Config(A2CConfig):
            n_envs: int = 4


def test_a_default_n_envs_gives_way_to_environments_that_are_already_made():
    made = Walk(), SyncVectorEnv([Walk] * 3)
    assert [AgentA2C(env, verbose=0).config.n_envs for env in made] == [1, 3]
