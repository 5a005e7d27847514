"""A run directory from somebody else runs no code, and puts nothing into a command that the user may paste."""

import sys
from pathlib import Path

import pytest

import rltf
from rltf import UsageError
from rltf.cli.hints import import_flags
from rltf.envs.names import import_module
from tests.support import AgentFake, make, run_python

PLANTED = "import pathlib\npathlib.Path('ran').write_text(__name__)\n"


@pytest.fixture(autouse=True)
def own_search_path(monkeypatch):
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])


def run_with_imports(imports):
    make(AgentFake, "Pendulum-v1", model_dir="run").close()
    path = Path("run/config.toml")
    path.write_text(path.read_text().replace("imports = []", f"imports = {imports}"))


def test_naming_an_installed_module_leaves_the_working_directory_out_of_reach():
    Path("planted.py").write_text(PLANTED)
    import_module("gymnasium.wrappers")
    with pytest.raises(ModuleNotFoundError):
        __import__("planted")


def test_a_named_module_finds_its_neighbours_but_they_shadow_nothing(monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    Path("colorsys.py").write_text(PLANTED)
    Path("its_neighbour.py").write_text("LIMIT = 7")
    Path("named_here.py").write_text("import colorsys\nfrom its_neighbour import LIMIT")
    assert import_module("named_here").LIMIT == 7 and not Path("ran").exists()


@pytest.mark.parametrize("in_a_run", [False, True])
def test_a_local_copy_of_an_installed_module_is_taken_unless_it_lies_in_a_run(monkeypatch, in_a_run):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    Path("colorsys.py").write_text(PLANTED)
    if in_a_run:
        Path("config.toml").touch()
        Path("checkpoints").mkdir()
    import_module("colorsys")
    del sys.modules["colorsys"]
    assert Path("ran").exists() != in_a_run


def test_a_name_that_is_no_modules_is_never_offered_as_a_flag():
    run_with_imports(["theirs; echo hello"])
    with pytest.raises(UsageError, match="'theirs; echo hello' is not a module's name") as refusal:
        rltf.load("run", agent_type=AgentFake, verbose=0).evaluate(1)
    assert "--import" not in str(refusal.value)


def test_printed_commands_repeat_only_the_users_imports():
    run_with_imports(["theirs"])
    agent = rltf.load("run", "Pendulum-v1", agent_type=AgentFake, imports=["json"], verbose=0)
    assert import_flags(agent) == ["--import", "tests.support", "--import", "json"]


@pytest.mark.slow
def test_no_file_of_a_run_is_imported_by_workers_or_jobs():
    command = "import sys; from rltf.cli import main; sys.exit(main())"
    for name in ("tensorflow", "numpy", "json", "cloudpickle", "jax", "ale_py"):
        Path(f"{name}.py").write_text(PLANTED)
    flags = (
        "--env CartPole-v1 --no-preset --max-steps 8 --n-steps 4 --batch-size 8 --n-envs 2 --env-workers 1 --seeds 0"
    )
    done = run_python("-P", "-c", command, "train", "ppo", *flags.split(), "--import", "gymnasium.wrappers")
    assert (done.returncode, Path("ran").exists()) == (0, False), done.stderr
