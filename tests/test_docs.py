import re
import shlex
from pathlib import Path

import pytest

from rltf.agents import AGENTS, AgentDDPG
from rltf.cli import main
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    found = [re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL) for page in PAGES]
    return [block for page in found for block in page]


@pytest.mark.parametrize("code", blocks("python"), ids=range(len(blocks("python"))))
def test_the_python_runs_and_trains(code, capsys):
    exec(code, {})
    assert "critic_loss" in capsys.readouterr().out


def test_the_commands_run():
    commands = [shlex.split(line, comments=True) for block in blocks("sh") for line in block.splitlines()]
    assert [main(words[1:]) for words in commands if words[0] == "rltf"] == [0, 0, 0]


def test_the_config_file_loads():
    Path("settings.toml").write_text(*blocks("toml"))
    assert AgentDDPG(config="settings.toml", verbose=0).envs.get_attr("g") == (3.7,)


def test_every_link_leads_somewhere():
    links = [page.parent / link for page in PAGES for link in re.findall(r"\]\(([\w./]+)\)", page.read_text())]
    assert links and [link for link in links if not link.exists()] == []


def test_every_setting_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES).replace("-", "_")
    assert {name for agent in AGENTS.values() for name in agent.config_type.model_fields if name not in manual} == set()
