import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest

import rltf
from rltf.agents import AgentDQN, AgentSAC
from rltf.models import DQN
from tests.support import ROOT, make, run_python

STORED = sorted((ROOT / "tests/runs/format_1").glob("*"))


def test_predicting_evaluating_and_recording_load_no_tensorflow():
    make(AgentSAC, "Pendulum-v1").train(60).save("run")
    program = """
import sys, rltf
rltf.load_policy("run").predict([1, 0, 0])
assert not {"tensorflow", "pydantic", "rltf.agents"} & set(sys.modules)
from rltf.cli import main
assert main(["eval", "run", "--episodes", "1", "--json", "--stochastic"]) == 0
assert main(["play", "run", "--episodes", "1", "--record", "steps.npz"]) == 0
assert "tensorflow" not in sys.modules
"""
    done = run_python("-c", program)
    assert done.returncode == 0, done.stderr
    expected = rltf.load("run", verbose=0).evaluate(1, seed=0, deterministic=False)
    assert json.loads(done.stdout.splitlines()[0])["returns"] == expected.returns


@pytest.mark.parametrize("run", STORED, ids=lambda path: path.name)
def test_the_policy_of_a_run_of_format_1_predicts_what_its_agent_does(run):
    obs = np.array(json.loads((run / "expected.json").read_text())["obs"])
    for deterministic in (True, False):
        ours, theirs = (
            load.predict(obs, deterministic=deterministic)[0]
            for load in (rltf.load_policy(run), rltf.load(run, verbose=0))
        )
        assert np.array_equal(ours, theirs)


class Contrary(DQN):
    def best_action(self, ops, outputs, obs):
        return super().best_action(ops, -outputs, obs)


def test_a_policy_made_of_the_users_code_needs_that_code():
    agent = make(AgentDQN, model_type=Contrary).train(100)
    agent.save("run")
    with pytest.raises(rltf.UsageError, match="model_type"):
        rltf.load_policy("run")
    obs = np.random.default_rng(0).normal(size=(20, 2))
    worst = np.argmin([agent.q_value(obs, np.full(20, action)) for action in range(3)], axis=0)
    assert rltf.load_policy("run", model_type=Contrary).predict(obs)[0].tolist() == worst.tolist()


@pytest.mark.parametrize("style", [{"batch_norm": True}, {"activation": "tanh"}], ids=str)
def test_a_models_own_style_of_layers_is_rebuilt(style):
    class Styled(DQN):
        def build(self):
            usual = self.architecture
            self.architecture = dataclasses.replace(usual, style=dataclasses.replace(usual.style, **style))
            super().build()
            self.architecture = usual

    agent = make(AgentDQN, model_type=Styled)
    agent.save("run")
    stacks = {"obs": np.random.default_rng(0).normal(size=(5, 1, 2)).astype(np.float32)}
    ours, theirs = (x.actor.act(stacks, lambda ops, q, obs: q) for x in (rltf.load_policy("run"), agent))
    assert np.array_equal(ours, theirs)


def test_an_edited_config_changes_the_policys_random_actions():
    make(AgentDQN, epsilon=1.0).save("run")
    config = Path("run/config.toml")
    config.write_text(config.read_text().replace("epsilon = 1.0", "epsilon = 0.0"))
    assert len(set(rltf.load_policy("run").predict(np.zeros((50, 2)), deterministic=False)[0])) == 1


class AgentMute(AgentDQN):
    def predict(self, *arguments, **keywords):
        return 0, None


def test_an_agent_with_its_own_predict_is_not_passed_off_as_its_policy():
    make(AgentMute).save("run")
    with pytest.raises(rltf.UsageError, match="import"):
        rltf.load_policy("run")
    with pytest.raises(rltf.UsageError, match="predict of its own"):
        rltf.load_policy("run", agent_type=AgentMute)
