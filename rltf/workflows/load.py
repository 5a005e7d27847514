"""Loads an agent from a run's directory."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rltf.agents import AGENTS, Agent
from rltf.agents.core.environments import Environments
from rltf.agents.core.evaluation import Evaluator
from rltf.agents.core.setup import Setup, agent_name, import_refusal
from rltf.envs.names import import_object, module_of
from rltf.errors import UsageError, did_you_mean
from rltf.monitoring.console import Console
from rltf.policies.stored import restore_policy
from rltf.runs.directory import CONFIG
from rltf.runs.saved_run import SavedRun


def load(
    path: str | Path,
    env: Any = None,
    *,
    best: bool = False,
    model_dir: str | Path | None = None,
    agent_type: type[Agent] | None = None,
    empty_buffer: bool = False,
    **overrides: Any,
) -> Any:
    """Return the agent of a saved run, to predict with or to train on.

    Args:
        env: the environment, if the run cannot make its own or should use another. Predicting needs no environment.
        best: take the best checkpoint by evaluation, and not the newest.
        model_dir: where to go on logging and checkpointing; `path` itself continues the run in place.
            Without it, nothing is written.
        agent_type: your own agent class, if the run was made by one.
        empty_buffer: go on without the replay buffer, if that is damaged.
        overrides: settings to change, the Python objects that the run was made with, and `imports`: the modules
            that the run may import.
    """
    in_place = model_dir is not None and Path(model_dir).expanduser().resolve() == Path(path).expanduser().resolve()
    saved = SavedRun(path, best=best, in_place=in_place, empty_buffer=empty_buffer, together=model_dir is not None)
    return open_agent(saved, agent_type, env=env, model_dir=None if in_place else model_dir, **overrides)


def open_agent(saved: SavedRun, agent_type: type[Agent] | None = None, **keywords: Any) -> Agent:
    try:
        return _agent_type_of(saved, agent_type, keywords.get("imports") or ())(saved=saved, **keywords)
    except BaseException:
        saved.directory.unlock()
        raise


@contextlib.contextmanager
def open_evaluator(saved: SavedRun, verbose: int = 1, **settings: Any) -> Iterator[Evaluator]:
    """Open a run to play episodes with. As in `load_policy`, no model is built if the stored policy is enough."""
    assert saved.checkpoint
    if not saved.has_plain_policy:
        with open_agent(saved, verbose=verbose, **settings) as agent:
            yield agent.evaluator
        return
    agent_type, console = _agent_type_of(saved, None, settings.get("imports") or ()), Console(verbose)
    setup, state = Setup(agent_type, settings, None, True, saved, console.note), saved.checkpoint.state
    with contextlib.closing(Environments(setup)) as environments:
        yield Evaluator(restore_policy(state, setup.config), setup, environments, console, state["envs"]["wrappers"])


def _agent_type_of(saved: SavedRun, given: type[Agent] | None, imports: str | Sequence[str]) -> type[Agent]:
    name = saved.config.agent
    if given is None and not name:
        raise UsageError(f'{saved.directory.given / CONFIG} names no agent; add a line such as agent = "ppo"')
    if given is None:
        _require_import(saved, module_of(name), [imports] if isinstance(imports, str) else imports)
        return find_agent(name)
    if name and name.rpartition(":")[2] not in (given.name, given.__qualname__):
        raise UsageError(f"the run in {saved.directory.given} is of the agent {name}, not {agent_name(given)}")
    return given


def find_agent(name: str) -> type[Agent]:
    """Return the built-in agent of this name, or import the user's class that module:Class names."""
    if name in AGENTS:
        return AGENTS[name]
    if not module_of(name):
        raise UsageError(
            f"there is no agent {name!r}; there are {', '.join(AGENTS)} and module:Class.{did_you_mean(name, AGENTS)}"
        )
    found = import_object(name)
    if not (isinstance(found, type) and issubclass(found, Agent)):
        raise UsageError(f"{name} is not a subclass of rltf.agents.Agent")
    return found


def _require_import(saved: SavedRun, module: str | None, imports: Sequence[str]) -> None:
    if module == "__main__" or "<locals>" in saved.config.agent:
        raise UsageError(
            f"the run in {saved.directory.given} was made by your class {saved.config.agent}; pass it as agent_type="
        )
    if module and module not in imports:
        raise import_refusal(saved.directory.given, [module])
