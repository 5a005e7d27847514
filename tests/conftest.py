import pytest
from hypothesis import settings

from rltf.agents import AGENTS
from tests.support import AgentContinuousACER

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=[*AGENTS, "acer-continuous"])
def agent_type(request):
    """Every agent. A new one joins the conformance suite by joining AGENTS."""
    return AGENTS.get(request.param, AgentContinuousACER)
