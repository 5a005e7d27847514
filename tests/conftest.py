import pytest
from hypothesis import settings

from examples.a2c import AgentA2C
from rltf.agents import AGENTS
from rltf.workflows.load import find_agent
from tests.support import AgentContinuousACER

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

BUILT_IN = AGENTS | {"acer-continuous": AgentContinuousACER}
SLOW_TIER = ("td3", "sac", "acer-continuous", "a2c")  # They share all but their updates with an agent in the quick one.
QUICK_ANYWAY = ("test_a_restored_run_equals_one_that_never_stopped", "a2c")


def pytest_addoption(parser):
    parser.addoption("--agent", metavar="MODULE:CLASS", help="run only the tests that every agent takes, on this one")


def pytest_generate_tests(metafunc):
    """A test that takes `agent_type` and names no agents runs on all of AGENTS; in conformance/, on A2C too."""
    named = [mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")]
    if "agent_type" not in metafunc.fixturenames or any("agent_type" in names for names in named):
        return
    if own := metafunc.config.getoption("agent"):
        cases = [pytest.param(find_agent(own), id=own)]
    else:
        agents = BUILT_IN | ({"a2c": AgentA2C} if metafunc.definition.path.parent.name == "conformance" else {})
        slow = [name for name in SLOW_TIER if (metafunc.definition.name, name) != QUICK_ANYWAY]
        cases = [
            pytest.param(kind, id=name, marks=[pytest.mark.slow] * (name in slow)) for name, kind in agents.items()
        ]
    metafunc.parametrize("agent_type", cases)


@pytest.hookimpl(tryfirst=True)  # before -m chooses by marks
def pytest_collection_modifyitems(config, items):
    if own := config.getoption("agent"):
        items[:] = [item for item in items if own in item.name]
        return
    for item in items:
        quick = item.get_closest_marker("quick_for")
        if quick and not any(f"-{case}-" in f"-{item.callspec.id}-" for case in quick.args):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
