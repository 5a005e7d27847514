import runpy

import pytest

from tests.support import ROOT, SMALL_FLAGS, read_csv, run_python


@pytest.mark.parametrize(
    ("name", "least"), [("custom_environment", 0.8), ("custom_network", 100), ("custom_loss", -400)]
)
def test_example_learns(name, least):
    assert runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"]() >= least


def test_a_users_agent_gets_flags_and_needs_an_import_to_load(tmp_path):
    def rltf(*arguments):
        return run_python("-m", "rltf", *arguments, cwd=ROOT / "examples")

    flags = ["--env", "Pendulum-v1", "--effort-cost", 5, "--max-steps", 100, "--model-dir", tmp_path, *SMALL_FLAGS]
    trained = rltf("train", "custom_loss:AgentFrugal", *flags)
    assert "--import custom_loss" in trained.stdout, trained.stderr
    assert float(read_csv(tmp_path / "progress.csv")[-1]["effort"]) > 0
    refused = rltf("eval", tmp_path)
    assert refused.returncode == 2 and "--import custom_loss" in refused.stderr
    assert rltf("eval", tmp_path, "--import", "custom_loss", "--episodes", 1).returncode == 0
