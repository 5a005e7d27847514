"""Windows, emulated: an open file cannot be renamed, replaced or deleted, and drives have no path between them."""

import ntpath
import os
import sys
from pathlib import Path

import psutil
import pytest

from rltf.agents import AgentDQN
from rltf.cli.hints import command_line
from rltf.workflows.export import export
from tests.support import AgentFake, make, read_csv, reload


@pytest.fixture
def open_files_stay(monkeypatch):
    def guarded(function):
        def call(*paths, **keywords):
            process = psutil.Process()
            held = {Path(file.path) for file in process.open_files()}
            if Path("/proc/self/maps").exists():
                held |= {
                    Path(line.split()[-1])
                    for line in Path("/proc/self/maps").read_text().splitlines()
                    if "policy" in line
                }
            for path in (Path(path).resolve() for path in paths if not keywords):
                if any(file.is_relative_to(path) for file in held):
                    raise PermissionError(13, "The file is being used by another process", str(path))
            return function(*paths, **keywords)

        return call

    for name in ("rename", "replace", "unlink"):
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))


def test_a_run_with_tensorboard_trains_and_is_restored(open_files_stay):
    with make(AgentFake, model_dir="run", tensorboard=True) as agent:
        agent.train(100)
    with reload(AgentFake, "run", model_dir="run") as agent:
        agent.train(100)
    assert len(read_csv("run/progress.csv")) == 2 and len(list(Path("run/tensorboard").iterdir())) == 1


@pytest.mark.slow
def test_a_tflite_policy_is_exported(open_files_stay):
    export(make(AgentDQN), "tflite", "policy.tflite")
    assert Path("policy.tflite").stat().st_size


def test_a_command_is_printed_when_python_is_on_another_drive(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("shutil.which", lambda name: None)
        patch.setattr(sys, "executable", r"C:\venv\python.exe")
        patch.setattr(sys, "platform", "win32")
        patch.setattr(os.path, "relpath", lambda path: ntpath.relpath(path, r"D:\runs"))
        command = command_line("eval", r"D:\my runs\first")
    assert command == r'C:\venv\python.exe -m rltf eval "D:\my runs\first"'
