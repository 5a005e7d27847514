"""Run directories that an interrupted or selective copy has left incomplete."""

import shutil
from pathlib import Path

import pytest

import rltf
from rltf import UsageError
from rltf.agents import AgentDDPG
from rltf.runs.saved_run import SavedRun
from tests.support import ROOT, AgentFake, files_in, make, reload


def cut_config(before):
    path = Path("run/config.toml")
    text = path.read_text()
    path.write_text(text[: text.index(before)])
    return text


@pytest.mark.parametrize("before", ["agent", "objects", '"env",', "gamma", "75\n", "    16,\n]"])
def test_a_cut_config_keeps_the_checkpoints_values(before):
    make(AgentFake, model_dir="run", gamma=0.875, tau=0.25).close()
    whole = cut_config(before)
    with pytest.raises(UsageError, match="Python object as env"):
        rltf.load("run", model_dir="run", agent_type=AgentFake, verbose=0)
    agent = reload(AgentFake, "run", model_dir="run")
    assert (agent.config.gamma, agent.config.tau, agent.config.hidden) == (0.875, 0.25, (16, 16))
    assert Path("run/config.toml").read_text() == whole and "config.toml lacks" in agent.console.notes[0]


def test_a_config_cut_at_any_byte_gives_the_same_run():
    make(AgentFake, model_dir="run", gamma=0.875, imports=["json"]).close()
    whole, path = SavedRun("run").config, Path("run/config.toml")
    text = path.read_text()
    for length in [*range(80), *range(80, len(text), 7)]:
        path.write_text(text[:length])
        saved = SavedRun("run")
        assert (saved.config.agent, saved.config.objects) == (whole.agent, whole.objects)
        assert saved.recorded | saved.config.settings == whole.settings


def test_an_edited_config_still_overrules_the_checkpoint():
    make(AgentFake, model_dir="run", tau=0.25).close()
    path = Path("run/config.toml")
    path.write_text(path.read_text().replace("tau = 0.25", "tau = 0.2").rstrip())
    agent = reload(AgentFake, "run")
    assert (agent.config.tau, agent.console.notes) == (0.2, [])


def test_a_cut_config_of_format_1_keeps_the_checkpoints_values():
    shutil.copytree(ROOT / "tests/runs/format_1/td3", "run")
    whole = rltf.load("run", verbose=0).config
    cut_config("    8,")
    assert rltf.load("run", verbose=0).config == whole
    cut_config("agent")
    with pytest.raises(UsageError, match="names no agent"):
        rltf.load("run", verbose=0)


def test_a_copy_with_only_the_best_checkpoint_is_never_overwritten():
    with make(AgentDDPG, model_dir="whole", eval_freq=100) as agent:
        agent.train(100)
    shutil.copytree("whole", "run", ignore=shutil.ignore_patterns("*.csv", "0*", "buffer"))
    before = files_in("run")
    with pytest.raises(UsageError, match=r"only its best checkpoint.*--model-dir"):
        reload(AgentDDPG, "run", model_dir="run")
    assert reload(AgentDDPG, "run", model_dir="further").step == 100
    assert files_in("run") == before
