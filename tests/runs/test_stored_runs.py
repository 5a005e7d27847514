"""Runs that a release wrote open whole in every later one."""

import json
import shutil

import numpy as np
import pytest

import rltf
from tests.runs.stored_envs import STORED_ENVS
from tests.support import ROOT, read_csv


def assert_predicts(agent, expected):
    obs = np.array(expected["obs"])
    assert agent.value(obs) == pytest.approx(expected["value"], abs=1e-4)
    if "action" in expected:
        assert agent.predict(obs)[0] == pytest.approx(np.array(expected["action"]), abs=1e-5)


@pytest.mark.parametrize("run", sorted((ROOT / "tests/runs/format_1").glob("*")), ids=lambda path: path.name)
def test_a_run_of_format_1_opens_whole(run):
    expected = json.loads((run / "expected.json").read_text())
    shutil.copytree(run, "run")
    if expected["best_step"] is not None:
        assert rltf.load("run", best=True, verbose=0).step == expected["best_step"]
    agent = rltf.load("run", STORED_ENVS.get(run.name), model_dir="run", verbose=0)
    assert_predicts(agent, expected)
    assert (agent.step, agent.updates, agent.memory.store.head * agent.config.n_envs) == (300, expected["updates"], 300)
    agent.save("again")
    assert_predicts(rltf.load("again", verbose=0), expected)
    agent.train(100)
    assert [row["step"] for row in read_csv("run/progress.csv")] == ["100", "200", "300", "400"]
