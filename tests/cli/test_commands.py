import json
import os
import shlex
import signal
import time
from pathlib import Path

import pytest

from rltf.agents import AGENTS
from rltf.cli import main
from tests.support import ROOT, SMALL_FLAGS, newest_checkpoint, read_csv, run_python, start_python

WALK = ["--env", "tests.support:Walk", *SMALL_FLAGS]


def printed_commands(text):
    """The rltf commands in some output, as arguments."""
    lines = [shlex.split(line) for line in text.splitlines() if line.startswith("  ") and "rltf " in line]
    return [words[words.index("rltf") + 1 :] for words in lines]


def test_the_script_trains_quietly_and_its_printed_commands_work(capsys):
    done = run_python(
        ROOT / "run/ddpg.py", "--env", "Reacher-v2", "--max-steps", "2e2", "--final-episodes", 2, "--log-freq", 100
    )
    assert done.stderr == "Using Reacher-v4, the nearest version of Reacher-v2 that Gymnasium maintains.\n"
    assert "preset Reacher-v4" in done.stdout and "Final score at step 200" in done.stdout
    (run,) = Path("trained_models/ddpg").glob("Reacher-v4_*")
    names = {"config.toml", "meta.json", "progress.csv", "episodes.csv", "eval.csv", "checkpoints"}
    assert {path.name for path in run.iterdir()} - {".lock"} == names
    assert {"command", "tensorflow", "cpu", "threads"} <= set(json.loads((run / "meta.json").read_text()))
    assert [main(command) for command in printed_commands(done.stdout)] == [0, 0]
    assert "over 100 episodes" in capsys.readouterr().out and read_csv(run / "progress.csv")[-1]["step"] == "400"


@pytest.mark.parametrize("name", AGENTS)
def test_each_agent_has_a_script_with_help(name):
    done = run_python(ROOT / f"run/{name}.py", "--help")
    assert done.returncode == 0 and f"rltf train {name}" in done.stdout and "--no-normalize-observations" in done.stdout


def test_eval_prints_json_and_takes_its_flags(capsys):
    folder = "a run; $(with) 'quotes'"
    assert main(["train", "ddpg", *WALK, "--max-steps", "200", "--eval-freq", "100", "--model-dir", folder]) == 0
    evaluate = printed_commands(capsys.readouterr().out)[0]
    assert evaluate[:2] == ["eval", folder] and evaluate[-2:] == ["--import", "tests.support"]

    def scores(*flags):
        assert main([*evaluate, "--episodes", "3", "--json", *flags]) == 0
        return json.loads(capsys.readouterr().out)

    plain = scores()
    assert set(plain) == {"return_mean", "return_std", "length_mean", "returns", "success_rate"}
    assert len(plain["returns"]) == 3
    assert scores() == plain and "info_distance" in scores("--info-keys", "distance") and scores("--best")["returns"]
    for flags in (["--seed", "1"], ["--stochastic"], ["--env-kwargs", '{"limit": 2}'], ["--max-episode-steps", "2"]):
        assert scores(*flags) != plain
    assert main([*evaluate, "--env", "Reacher-v4"]) == 2


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "name a command"),
        ("trian", "Did you mean train"),
        ("train", "AGENT"),
        ("train dpg --env Pendulum-v1", "Did you mean ddpg"),
        ("train ddpg", "--env"),
        ("train ddpg --env Reachr-v4", "Did you mean Reacher-v4"),
        ("train ddpg --env CartPole-v1", "continuous actions"),
        ("train ddpg --env Pendulum-v1 --gama 0.9", "Did you mean --gamma"),
        ("train ddpg --env Pendulum-v1 --gamma 2", "--gamma"),
        ("train ddpg --env Pendulum-v1 --max-steps -5", "--max-steps"),
        ("train ddpg --env Pendulum-v1 --n-envs 1.5", "whole number"),
        ("train ddpg --env Pendulum-v1 --memory-size 1e12 --max-steps 1e12", "memory_size"),
        ("train ddpg --env Pendulum-v1 --hidden 1e7 1e7", "hidden"),
        ("train ddpg --env Pendulum-v1 --preset papr", "Did you mean paper"),
        ("train ddpg --env Pendulum-v1 --config nowhere.toml", "nowhere.toml"),
        ("train ddpg --env Pendulum-v1 --load-model nowhere", "no such directory"),
        ("train ddpg --env Pendulum-v1 --wrapper gymnasium.wrappers:ClipActoin", "Did you mean ClipAction"),
        ("train ddpg --env Pendulum-v1 --eval-env CartPole-v1", "evaluation environment"),
        ("train ddpg --env Pendulum-v1 --actor-lr linear:1e-3 --schedule-steps 50", "fallen to zero"),
        ("train ddpg --env Pendulum-v1 --model-dir=", "empty"),
        ("train ddpg --env Pendulum-v1 --wrapper builtins:callable", "not a Gymnasium environment"),
        ("train ddpg --env GymV26Environment-v0", "cannot be made"),
        ("train ddpg --restore nowhere", "no such directory"),
        ("eval nowhere", "no such directory"),
        ("eval . --episodes 0", "--episodes"),
    ],
)
def test_bad_input_gets_one_message_and_status_2_and_writes_nothing(command, message, capsys):
    assert main(command.split()) == 2
    out, errors = capsys.readouterr()
    assert out == "" and message in errors and errors.count("rltf: error:") == 1
    assert list(Path().iterdir()) == []


def test_a_run_is_restored_only_as_its_own_agent(capsys):
    assert main(["train", "ddpg", *WALK, "--max-steps", "20", "--model-dir", "run"]) == 0
    assert main(["train", "td3", "--restore", "run"]) == 2 and "of the agent ddpg" in capsys.readouterr().err


def started(*flags, **options):
    process = start_python(
        "-m", "rltf", "train", "ddpg", *flags, "--model-dir", "run", "--save-freq", 0, "--verbose", 1, **options
    )
    while process.poll() is None and not (
        Path("run/progress.csv").exists() and Path("run/progress.csv").read_text().count("\n") > 1
    ):
        time.sleep(0.05)
    return process


@pytest.mark.quick_for("15")
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGHUP, 129)])
def test_a_signal_brings_a_checkpoint_and_the_command_to_continue(number, status):
    process = started(*WALK, "--log-freq", 1000)
    process.send_signal(number)
    errors = process.communicate(timeout=60)[1]
    step = int(newest_checkpoint("run").name.rpartition("_")[2])
    assert process.returncode == status and "Traceback" not in errors and step >= 1000
    assert main([*printed_commands(errors)[0], "--max-steps", str(step + 20)]) == 0


def test_a_ctrl_c_that_also_ends_an_environments_workers_still_brings_a_checkpoint():
    Path("workers.py").write_text(
        "import gymnasium\nfrom tests.support import Walk\n"
        "def make():\n    return gymnasium.vector.AsyncVectorEnv([Walk] * 2)\n"
    )
    process = started("--env", "workers:make", *SMALL_FLAGS, start_new_session=True)
    os.killpg(process.pid, signal.SIGINT)
    process.communicate(timeout=60)
    assert process.returncode == 130 and not newest_checkpoint("run").name.endswith("step_0")


def test_a_run_outlives_the_reader_of_its_output():
    process = started(*WALK, "--max-steps", 2000)
    process.stdout.close()
    assert process.wait(timeout=60) == 0 and newest_checkpoint("run").name.endswith("step_2000")


def test_a_wrong_first_observation_leaves_no_run(capsys):
    Path("misshapen.py").write_text(
        "from tests.support import Walk\nclass Env(Walk):\n    def observe(self): return [0] * 3\n"
    )
    assert main(["train", "ddpg", "--env", "misshapen:Env", *SMALL_FLAGS]) == 2
    assert "shape (3,)" in capsys.readouterr().err and not Path("trained_models").exists()


def test_a_second_ctrl_c_exits_at_once():
    Path("stuck.py").write_text(
        "import pathlib, time\nfrom tests.support import Walk\n"
        "class Stuck(Walk):\n    calls = 0\n    def step(self, action):\n        self.calls += 1\n"
        "        if self.calls > 100:\n            time.sleep(600)\n        return super().step(action)\n"
    )
    process = started("--env", "stuck:Stuck", *SMALL_FLAGS)
    for _ in range(2):
        time.sleep(0.5)
        assert process.poll() is None
        process.send_signal(signal.SIGINT)
    errors = process.communicate(timeout=60)[1]
    assert process.returncode == 130 and "Traceback" not in errors


def test_an_environments_error_is_status_1_with_its_traceback():
    done = run_python("-m", "rltf", "train", "ddpg", *WALK, "--env-kwargs", '{"wall": "far"}')
    assert done.returncode == 1 and "support.py" in done.stderr and "--restore" in done.stderr
