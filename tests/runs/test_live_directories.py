"""What happens around a run's directory while it is written: renames, links, other people's files, many checkpoints."""

import errno
import os
import shutil
import sys
from pathlib import Path

import pytest

import rltf
from rltf import RunError, UsageError
from rltf.cli import main
from rltf.runs import buffer_files, checkpoints
from tests.support import ROOT, AgentFake, files_in, make, read_csv, reload


def names_in(folder="run/checkpoints"):
    return sorted(path.name for path in Path(folder).iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the run stops")
def test_a_run_follows_its_renamed_folder():
    agent = make(AgentFake, model_dir="all/run", save_freq=100, info_keys=["distance"]).train(100)
    Path("all").rename("renamed")
    Path("all/run").mkdir(parents=True)
    agent.log("late", 1)
    agent.train().close()
    assert not names_in("all/run") and agent.model_dir == Path("renamed/run").resolve()
    assert reload(AgentFake, "renamed/run").step == 300 and "moved" in agent.console.notes[-1]
    assert [row["step"] for row in read_csv("renamed/run/progress.csv")] == ["100", "200", "300"]


def test_a_run_whose_folder_has_left_the_disk_stops_and_can_be_saved_elsewhere():
    agent = make(AgentFake, model_dir="run").train(100)
    shutil.rmtree("run")
    with pytest.raises(RunError, match="moved or deleted"):
        agent.train()
    assert not Path("run").exists()
    agent.save("rescued")
    assert reload(AgentFake, "rescued").step > 100 and read_csv("rescued/progress.csv")[0]["step"] == "100"


def test_pruning_deletes_only_what_the_run_wrote():
    agent = make(AgentFake, model_dir="run", save_freq=100, keep_checkpoints=1)
    Path("run/checkpoints/buffer").rename("shared")
    Path("run/checkpoints/buffer").symlink_to(Path("shared").resolve())
    others = [Path("shared/data.npz"), Path("shared", "a" * 64 + ".npz"), Path("run/checkpoints/.tmp-notes")]
    for path in [*others, Path("run/checkpoints/000000_step_0/policy.onnx")]:
        path.write_text("mine")
    agent.train()
    assert [path.exists() for path in others] == [True] * 3 and len(names_in("shared")) == 3
    assert names_in("run/checkpoints/pruned_000000_step_0") == ["policy.onnx"]


def test_a_linked_tensorboard_folder_keeps_the_events_of_other_runs():
    make(AgentFake, model_dir="other", tensorboard=True).close()
    before = files_in("other/tensorboard")
    Path("run").mkdir()
    Path("run/tensorboard").symlink_to(Path("other/tensorboard").resolve())
    make(AgentFake, model_dir="run", tensorboard=True).close()
    assert reload(AgentFake, "run", model_dir="run").step == 0
    assert before.items() < files_in("other/tensorboard").items()


def test_the_segments_of_a_save_that_failed_are_pruned_by_a_later_one(monkeypatch):
    agent = make(AgentFake, model_dir="run", keep_checkpoints=1)
    with monkeypatch.context() as patch, pytest.raises(RunError):
        patch.setattr(checkpoints, "_write_folder", lambda *_: Path("no/such/folder").mkdir())
        agent.train(100)
    agent.close()
    reload(AgentFake, "run", model_dir="run").train(200)
    assert len(names_in("run/checkpoints/buffer")) == 1


def test_a_save_reads_none_of_the_kept_checkpoints(monkeypatch):
    monkeypatch.setattr(buffer_files, "SMALLEST_BYTES", 0)
    agent = make(AgentFake, model_dir="run", save_freq=20, keep_checkpoints=5, memory_size=100).train(200)
    read, read_bytes = [], Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read.append(path) or read_bytes(path))
    agent.train(40).close()
    assert read == []
    for newest in reversed(names_in()[:5]):  # Each still has all its segments.
        with reload(AgentFake, "run", model_dir="run") as agent:
            assert newest.endswith(f"_step_{agent.step}") and not agent.console.notes
        shutil.rmtree(Path("run/checkpoints", newest))


def test_many_environments_are_saved_less_often_unless_the_user_says_otherwise():
    many = {"n_envs": 100, "memory_size": 10_000, "round_steps": 100}
    agents = make(AgentFake), make(AgentFake, **many), make(AgentFake, **many, save_freq=500)
    assert [agent.config.save_freq for agent in agents] == [10_000, 20_000, 500]


def test_an_interim_checkpoint_displaces_no_other_and_goes_with_the_next():
    agent = make(AgentFake, model_dir="run", keep_checkpoints=2).train(20)
    agent.archive.write_interim(agent.archive.snapshot(), agent.memory.store)
    assert names_in() == ["000000_step_0", "000001_step_20", "000002_step_20_interim", "buffer"]
    agent.train(20)
    assert names_in() == ["000001_step_20", "000002_step_40", "buffer"]


@pytest.mark.parametrize("change", [{"eval_step_limit": 12}, {"eval_episodes": 1}, {"wrapper": lambda env: env}])
def test_scores_of_another_evaluation_are_not_compared_and_the_former_best_stays(change):
    with make(AgentFake, model_dir="run", eval_step_limit=2) as agent:
        agent.archive.keep_if_best(-1.0)
    with reload(AgentFake, "run", model_dir="run", **change) as agent:
        agent.train(20).archive.keep_if_best(-10.0)
    assert [name for name in names_in() if "best" in name] == ["best_000001_step_20", "former_best_000000_step_0"]


def test_another_choice_of_kernels_is_announced(monkeypatch):
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "1")
    make(AgentFake, model_dir="run").close()
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
    assert "TF_ENABLE_ONEDNN_OPTS was 1 and is 0" in reload(AgentFake, "run", model_dir="run").console.notes[0]


def test_what_a_run_of_format_1_did_not_record_is_not_announced():
    shutil.copytree(ROOT / "tests/runs/format_1/td3", "run")
    notes = rltf.load("run", model_dir="run", verbose=0).console.notes
    assert not [note for note in notes if "was None" in note or "lacks" in note]


def test_load_model_says_which_settings_differ_from_the_sources():
    make(AgentFake, "Pendulum-v1", model_dir="run", gamma=0.5, wrapper="gymnasium.wrappers:OrderEnforcing").close()
    (note,) = make(AgentFake, "Pendulum-v1", load_model="run", seed=1, max_steps=500).console.notes
    assert note.endswith("run: gamma is 0.99 (there 0.5); wrapper is none (there gymnasium.wrappers:OrderEnforcing).")


@pytest.mark.parametrize("part", ["run", "run/checkpoints", "run/episodes.csv"])
def test_an_unreadable_run_gets_a_message(monkeypatch, capsys, part):
    """Permissions are emulated, since they do not bind the superuser."""
    make(AgentFake, model_dir="run").close()
    closed = Path(part).resolve()

    def guarded(function, refuses_itself):
        def call(path, *arguments, **keywords):
            if not isinstance(path, int):
                full = Path.cwd() / path
                if closed in full.parents or (refuses_itself and full == closed):
                    raise PermissionError(errno.EACCES, "Permission denied", str(path))
            return function(path, *arguments, **keywords)

        return call

    for owner, name in [(os, "stat"), (os, "listdir"), (os, "scandir"), (Path, "open")]:
        monkeypatch.setattr(owner, name, guarded(getattr(owner, name), name != "stat"))
    with pytest.raises(UsageError, match="Permission denied"):
        reload(AgentFake, "run").train(20)
    if part != "run/checkpoints":
        assert main(["compare", "run", "--y", "return"]) == 2 and "Permission denied" in capsys.readouterr().err
