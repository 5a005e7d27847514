import pytest
from hypothesis import settings

from rltf.agents import AGENTS
from tests.support import AgentContinuousACER

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


SLOW_TIER = ("td3", "sac", "acer-continuous")  # They share all but their updates with an agent in the quick one.


@pytest.fixture(
    params=[pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW_TIER)) for name in (*AGENTS, "acer-continuous")]
)
def agent_type(request):
    """Every agent. A new one joins the conformance suite by joining AGENTS."""
    return AGENTS.get(request.param, AgentContinuousACER)
