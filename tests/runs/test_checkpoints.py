import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from rltf import RunError, UsageError
from rltf.agents import AgentDDPG
from rltf.runs import buffer_files
from rltf.runs.directory import RunDirectory
from tests.support import (
    AgentFake,
    Cue,
    assert_same_logs,
    assert_same_run,
    files_in,
    make,
    newest_checkpoint,
    read_csv,
    record,
    reload,
)


def trained(path="run", **settings):
    with make(AgentFake, model_dir=path, **({"save_freq": 100} | settings)) as agent:
        return agent.train()


def restore(**overrides):
    return reload(AgentFake, "run", model_dir="run", **overrides)


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-20])


def test_the_first_checkpoint_is_at_step_zero_and_old_ones_are_pruned():
    agent = make(AgentFake, model_dir="run", save_freq=60, keep_checkpoints=2, eval_freq=100)
    assert newest_checkpoint("run").name == "000000_step_0"
    agent.train()
    names = sorted(path.name for path in Path("run/checkpoints").iterdir())
    assert names[:2] == ["000004_step_240", "000005_step_300"] and len(names) == 4  # with the best and the buffer


def test_the_best_checkpoint_is_the_best_by_evaluation_and_has_no_buffer():
    agent = make(AgentDDPG, model_dir="run", eval_freq=40, actor_lr=0.02)
    scores = [evaluation.return_mean for evaluation in record(agent).evaluations]
    best = reload(AgentDDPG, "run", best=True)
    assert len(set(scores)) > 2 and best.evaluate(2).return_mean == max(scores)
    assert "buffer" not in json.loads(next(Path("run/checkpoints").glob("best_*/state.json")).read_text())
    updates = best.updates
    assert best.train(100).updates > updates and "empty buffer" in best.console.notes[0]


@pytest.mark.parametrize("name", ["arrays.npz", "state.json", "manifest.json"])
@pytest.mark.parametrize("damage", [flip_a_byte, cut_short, Path.unlink])
def test_a_damaged_checkpoint_is_noticed_and_the_one_before_is_used(name, damage):
    trained("unbroken")
    shutil.copytree("unbroken", "run")
    damage(newest_checkpoint("run") / name)
    agent = restore()
    assert agent.step == 200 and "damaged" in agent.console.notes[0]
    agent.train()
    assert_same_logs("run", "unbroken")


def test_a_damaged_shared_segment_brings_the_offer_of_an_empty_buffer(monkeypatch):
    monkeypatch.setattr(buffer_files, "SMALLEST_BYTES", 0)
    trained(keep_checkpoints=5)
    first = json.loads((newest_checkpoint("run") / "state.json").read_text())["buffer"]["segments"][0]
    flip_a_byte(Path("run/checkpoints/buffer", f"{first['sha256']}.npz"))
    before = files_in("run")
    with pytest.raises(UsageError, match=r"segment .* altered.*--empty-buffer"):
        restore()
    assert files_in("run") == before
    assert reload(AgentFake, "run").predict(np.zeros(2))[0].shape == (2,)  # Acting reads no buffer.
    agent = restore(empty_buffer=True, max_steps=500).train()
    assert (len(agent.memory), agent.updates) == (200, 230 + 130)
    agent.close()
    assert len(restore().memory) == 200


def test_a_checkpoint_writes_only_the_new_frames_and_drops_the_overwritten():
    space = spaces.Box(0, 255, (30, 30, 3), np.uint8)
    env = Cue(spaces.Box(-1, 1, (1,)), space, lambda cue: space.sample())
    agent = make(AgentFake, env, model_dir="run", memory_size=300, save_freq=100, keep_checkpoints=1).train(600)
    before = files_in("run/checkpoints/buffer")
    agent.train(100)
    after = files_in("run/checkpoints/buffer")
    assert sum(len(data) for path, data in after.items() if path not in before) == pytest.approx(100 * 2700, rel=0.03)
    assert sum(map(len, after.values())) < 450 * 2700


@pytest.mark.parametrize("failing_sync", range(0, 14))
def test_a_full_disk_leaves_the_previous_checkpoint(monkeypatch, failing_sync):
    trained("unbroken")
    agent, sync, calls = make(AgentFake, model_dir="run", save_freq=100).train(100), os.fsync, iter(range(1000))

    def filling(descriptor):
        if next(calls) >= failing_sync:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(RunError, match="No space left"):
        patch.setattr(os, "fsync", filling)
        agent.train()
    agent.close()
    assert not list(Path("run").rglob(".tmp-*"))
    restore().train()
    assert_same_logs("run", "unbroken")


def test_a_torn_row_is_dropped_on_restore():
    trained("unbroken")
    with make(AgentFake, model_dir="run", save_freq=100) as agent:
        agent.train(200)
    for name in ("progress.csv", "episodes.csv"):
        with Path("run", name).open("a") as file:
            file.write("220,0,-1.5,3\n240,0,-")
    restore().train()
    assert_same_logs("run", "unbroken")


def test_a_log_saved_in_another_dialect_is_kept():
    trained()
    path = Path("run/episodes.csv")
    path.write_text(text := path.read_text().replace(",", ";"))
    assert "episodes.csv" in restore().console.notes[0]
    assert [file.read_text() for file in Path("run").glob("episodes.csv.*.bak")] == [text]


def test_an_altered_checkpoint_does_not_hinder_later_ones():
    trained()
    path = newest_checkpoint("run") / "state.json"
    path.write_text(path.read_text().replace('"sha256"', '"sha257"'))
    assert restore().train().step == 300


def test_the_best_is_chosen_afresh_when_evaluation_changes():
    with make(AgentFake, "Pendulum-v1", model_dir="run", eval_freq=100, max_episode_steps=5) as agent:
        agent.train(100)
    restore(env="Pendulum-v1", max_episode_steps=100).train(100)
    assert reload(AgentFake, "run", "Pendulum-v1", best=True).step == 200


def test_a_run_that_died_before_its_first_checkpoint_starts_over():
    trained("unbroken")
    Path("run").mkdir()
    shutil.copy("unbroken/config.toml", "run")
    restore().train()
    assert_same_logs("run", "unbroken")


def test_a_run_whose_checkpoints_are_gone_keeps_its_logs():
    trained()
    shutil.rmtree("run/checkpoints")
    with pytest.raises(UsageError, match="no checkpoint"):
        restore()
    assert len(read_csv("run/progress.csv")) == 3


def test_a_newer_format_is_refused():
    trained()
    manifest = newest_checkpoint("run") / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"format_version": 2', '"format_version": 99'))
    with pytest.raises(UsageError, match="format version 99"):
        reload(AgentFake, "run")


def test_a_directory_in_use_or_with_another_run_is_left_alone():
    live = make(AgentFake, model_dir="run").train()
    before = files_in("run")
    with pytest.raises(UsageError, match="in use"):
        restore()
    live.close()
    with pytest.raises(UsageError, match="already holds a run"):
        make(AgentFake, model_dir="run")
    with pytest.raises(UsageError, match="already holds a run"):
        make(AgentFake).save("run")
    assert files_in("run") == before


def test_an_older_copy_cannot_be_saved_over_a_run_that_went_on():
    agent = make(AgentFake).train(100)
    agent.save("run")
    stale = reload(AgentFake, "run")
    agent.train(100).save("run")
    with pytest.raises(UsageError, match="already holds a run"):
        stale.save("run")
    reload(AgentFake, "run").train(100).save("run")
    assert [row["step"] for row in read_csv("run/progress.csv")] == ["100", "200", "300"]


def test_runs_started_in_the_same_second_get_different_directories():
    assert len({RunDirectory.create_default("ddpg", "ALE/../Pong:v5").path for _ in range(3)}) == 3
    assert len(list(Path("trained_models/ddpg").iterdir())) == 3


def test_a_run_forks_into_another_directory():
    agent = make(AgentDDPG, model_dir="run").train(200)
    fork = reload(AgentDDPG, "run", model_dir="fork").train()
    assert_same_run(agent.train(), fork)
    assert_same_logs("run", "fork")
