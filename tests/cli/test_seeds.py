import signal
import time
from pathlib import Path

import psutil
import pytest

from rltf.cli import main
from tests.support import SMALL_FLAGS, assert_same_logs, newest_checkpoint, read_csv, run_python, start_python

TRAIN = ["train", "ddpg", "--env", "tests.support:Walk", *SMALL_FLAGS, "--max-steps", "200"]


@pytest.mark.slow
def test_an_interrupted_group_goes_on_also_with_the_seed_that_never_started():
    with start_python("-m", "rltf", *TRAIN, "--seeds", 4, 7, "--model-dir", "group", "--log-freq", 20) as process:
        next(line for line in process.stdout if line.startswith("seed_4: step 20"))
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == 130 and not Path("group/seed_7/checkpoints").exists()
    words = errors.split()
    done = run_python("-m", "rltf", *words[words.index("train") :], "--jobs", 2, "--no-threaded")
    assert done.returncode == 0 and read_csv("group/seed_4/progress.csv")[-1]["step"] == "200"
    assert main([*TRAIN, "--seed", "7", "--model-dir", "alone", "--log-freq", "20"]) == 0
    assert_same_logs("group/seed_7", "alone")


@pytest.mark.slow
def test_a_job_stops_with_a_checkpoint_when_its_parent_is_killed():
    with start_python("-m", "rltf", *TRAIN, "--seeds", 4, "--model-dir", "group", "--max-steps", "1e9") as process:
        next(line for line in process.stdout if line.startswith("seed_4: step"))
        (job,) = psutil.Process(process.pid).children()
        process.kill()
    deadline = time.monotonic() + 30
    while job.is_running() and job.status() != "zombie":
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert 0 < int(newest_checkpoint("group/seed_4").name.rpartition("_")[2]) < 10_000


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--seeds 1 1", "each seed once"),
        ("--seeds 1 2 --seed 3", "without --seed"),
        ("--seeds 1 -2", "at least 0"),
        ("--seeds 1 2 --jobs 0", "at least 1"),
        ("--jobs 2", "goes with --seeds"),
        ("--seeds 1 2 --gamma 3", "gamma"),
        ("--seeds 1 2 --model-dir taken", "already holds a run"),
        ("--model-dir taken", "holds the runs of several seeds"),
    ],
)
def test_wrong_input_starts_nothing(flags, message, capsys):
    Path("taken/seed_2").mkdir(parents=True)
    Path("taken/seed_2/config.toml").touch()
    assert main([*TRAIN, *flags.split()]) == 2 and message in capsys.readouterr().err
    assert len(list(Path().rglob("*"))) == 3
