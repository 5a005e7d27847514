import os
import re
import runpy
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from rltf.agents import AGENTS, AgentDDPG
from rltf.cli import main
from rltf.workflows.search_space import SearchSpace
from tests.support import ROOT, read_csv

TUTORIAL = ROOT / "docs/tutorial.md"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language, *pages):
    texts = [page.read_text() for page in pages or PAGES if pages or page != TUTORIAL]
    return [block for text in texts for block in re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)]


def commands(*pages):
    lines = [shlex.split(line, comments=True) for block in blocks("sh", *pages) for line in block.splitlines()]
    return [words[1:] for words in lines if words[0] == "rltf"]


@pytest.mark.parametrize("code", blocks("python"), ids=range(len(blocks("python"))))
def test_the_python_runs_and_trains(code, capsys):
    exec(code, {})
    assert "critic_loss" in capsys.readouterr().out


def test_the_commands_run():
    assert list(map(main, commands())) == [0, 0, 0]


@pytest.mark.slow
def test_the_tutorial_works_as_typed():
    def start(*words):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen([sys.executable, *words], env=os.environ | {"PYTHONPATH": str(ROOT)}, **options)

    (environment, use), (first, *others) = blocks("python", TUTORIAL), commands(TUTORIAL)
    Path("puck.py").write_text(environment)
    with start("-m", "rltf", *first) as training:
        next(line for line in training.stdout if ": step" in line)
        training.send_signal(signal.SIGINT)
        assert training.communicate()[0].split()[-len(others[0]) :] == others[0] and training.returncode == 130
    for words in [*(["-m", "rltf", *command] for command in others), ["-c", use]]:
        with start(*words) as process:
            printed = process.communicate()[0]
        assert process.returncode == 0 and "Warning" not in printed, printed
    assert float(printed.split()[-2]) < -5 and len(read_csv("tuning/trials.csv")) == 8
    assert all(Path(name).stat().st_size > 5000 for name in ("curves.png", "puck.mp4"))


def test_the_config_file_and_the_search_space_load():
    Path("settings.toml").write_text(*blocks("toml", ROOT / "docs/commands.md"))
    Path("space.toml").write_text(*blocks("toml", ROOT / "docs/tuning.md"))
    agent = AgentDDPG(config="settings.toml", verbose=0)
    SearchSpace(AgentDDPG, "space.toml", given=()).require_valid(agent)
    assert agent.envs.get_attr("g") == (3.7,)


def test_every_link_leads_somewhere():
    links = [page.parent / link for page in PAGES for link in re.findall(r"\]\(([\w./-]+)\)", page.read_text())]
    assert links and [link for link in links if not link.exists()] == []


def test_the_settings_reference_is_current():
    assert runpy.run_path(ROOT / "docs/make_settings.py")["page"]() == (ROOT / "docs/settings.md").read_text()


def test_every_name_for_those_who_come_from_sb3_exists():
    options = (ROOT / "docs/from-sb3.md").read_text().partition("## Options")[2]
    ours = re.findall(r"`(\w+)", "".join(row.split("|")[2] for row in options.splitlines() if row.startswith("| `")))
    known = {name for agent in AGENTS.values() for name in (*agent.config_type.model_fields, *agent.object_names)}
    assert len(ours) > 20 and set(ours) - known == {"info"}
