"""Two ranks under a real mpiexec."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rltf
from rltf import UsageError
from rltf.agents import AGENTS, AgentDDPG
from rltf.cli import main
from tests.support import ROOT, SMALL_FLAGS, Walk, assert_same_logs, files_in, make, read_csv, run_python

NAMES = [*AGENTS, "acer-continuous"]
PROGRAMS = Path(__file__).with_name("programs.py")


def on_two_ranks(*arguments, search_path=(ROOT,)):
    command = [Path(sys.executable).with_name("mpiexec"), "-n", "2", sys.executable, *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, search_path)), "MPIEXEC_TIMEOUT": "280"}
    return subprocess.run(command, env=environment, capture_output=True, text=True, stdin=subprocess.DEVNULL)


def succeed(*programs):
    done = on_two_ranks(PROGRAMS, *programs)
    assert done.returncode == 0, done.stderr


@pytest.mark.quick_for("td3")
@pytest.mark.parametrize("name", NAMES)
def test_ranks_stay_identical_resume_exactly_and_update_as_one(name):
    succeed(f"conformance:{name}")
    assert_same_logs("run", "unbroken")
    episodes = read_csv("run/episodes.csv")
    steps = [int(episode["step"]) for episode in episodes]
    assert steps == sorted(set(steps)) and {episode["env"] for episode in episodes} == set("0123")
    own, others = (
        {path.name for path in folder.glob("*_step_*")}
        for folder in map(Path, ("run/checkpoints", "run/checkpoints/rank_1"))
    )
    assert own == others and len(own) >= 3


@pytest.mark.quick_for("ppo")
@pytest.mark.parametrize("name", NAMES)
def test_test_ranks_are_logged_and_contribute_nothing(name):
    succeed(f"test_ranks:{name}")


@pytest.mark.quick_for("sac")
@pytest.mark.parametrize("name", NAMES)
def test_one_ranks_error_ends_all_and_leaves_a_checkpoint(name):
    done = on_two_ranks(PROGRAMS, f"fail:{name}:raise")
    assert done.returncode == 1 and 'KeyError: "the environment\'s own"' in done.stderr
    assert rltf.load("run", imports="tests.support", verbose=0).step == 100 + 94


@pytest.mark.slow
def test_a_killed_rank_ends_all():
    assert on_two_ranks(PROGRAMS, "fail:ddpg:kill").returncode and rltf.load("run", verbose=0).step == 160


def test_a_rank_that_exits_early_ends_the_others():
    done = on_two_ranks(PROGRAMS, "leave_early")
    assert done.returncode and "rank 1 has exited" in done.stderr


def test_stops_signals_and_settings_are_agreed():
    succeed("control")


@pytest.mark.slow
def test_a_checkpoint_counts_only_if_every_part_is_whole():
    succeed("damaged_part")


def test_the_command_has_one_table_and_one_directory_which_one_process_can_act_from_but_not_continue(capsys):
    done = on_two_ranks("-m", "rltf", "train", "ddpg", "--env", "Pendulum-v1", "--max-steps", 200, *SMALL_FLAGS)
    assert (done.returncode, done.stderr, done.stdout.count("steps_per_s"), done.stdout.count("Final")) == (0, "", 2, 1)
    (run,) = Path("trained_models/ddpg").iterdir()
    assert shlex.split(done.stdout.splitlines()[-1])[:3] == ["mpiexec", "-n", "2"]
    before = files_in(run)
    assert main(["train", "ddpg", "--restore", str(run), "--max-steps", "300"]) == 2 and files_in(run) == before
    assert "under mpiexec -n 2, or start a new run from its networks with --load-model" in capsys.readouterr().err
    assert main(["eval", str(run), "--episodes", "1"]) == 0
    obs = np.ones(3)
    assert make(AgentDDPG, "Pendulum-v1", load_model=run).predict(obs)[0] == rltf.load(run).predict(obs)[0]


@pytest.mark.slow
def test_a_run_of_one_process_is_not_continued_on_two():
    make(AgentDDPG, "Pendulum-v1").save("run")
    done = on_two_ranks("-m", "rltf", "train", "ddpg", "--restore", "run")
    assert done.returncode == 2 and "made by 1 rank, and this is 2. Go on with it without mpiexec" in done.stderr


def test_several_ranks_without_mpi4py_are_refused():
    (stand_ins := Path("stand_ins").resolve()).mkdir()
    (stand_ins / "mpi4py.py").write_text("raise ImportError('No module named mpi4py')")
    command = shlex.split("-m rltf train ddpg --env Pendulum-v1 --model-dir run")
    done = on_two_ranks(*command, search_path=(stand_ins, ROOT))
    assert done.returncode == 2 and 'pip install ".[mpi]"' in done.stderr and not Path("run").exists()


def test_a_launcher_of_another_mpi_is_refused_unless_the_ranks_are_to_stay_apart(monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    code = "from rltf.distributed import world; print(world().size)"
    assert "started 4 ranks, but mpi4py sees 1" in run_python("-c", code).stderr
    monkeypatch.setenv("RLTF_NO_MPI", "1")
    assert run_python("-c", code).stdout == "1\n"


def test_one_process_imports_no_mpi_and_has_no_test_rank():
    with pytest.raises(UsageError, match=r"test_ranks .* less than the number of ranks, 1"):
        make(AgentDDPG, Walk, test_ranks=1)
    assert "mpi4py" not in sys.modules


def test_an_mpi_that_only_one_thread_may_call_is_refused(monkeypatch):
    monkeypatch.setenv("MPI4PY_RC_THREAD_LEVEL", "funneled")
    assert "MPI_THREAD_SERIALIZED" in on_two_ranks("-c", "from rltf.distributed import world; world()").stderr
