"""Train an agent, or continue a run."""

import math
import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rltf.agents import AGENTS, Agent
from rltf.agents.setup import agent_name
from rltf.cli.episodes import describe
from rltf.cli.flags import Parser
from rltf.envs.names import module_of
from rltf.errors import UsageError
from rltf.settings import flag
from rltf.workflows.load import find_agent, load


def run(arguments: Sequence[str]) -> None:
    name, *rest = arguments or [""]
    agents = f"AGENT is {', '.join(AGENTS)}, or your own module:Class"
    if name in ("-h", "--help"):
        return print(f"usage: rltf train AGENT --env ID [flags]\n\n{agents}.\nrltf train AGENT --help lists the flags.")
    if not name or name.startswith("-"):
        raise UsageError(f"write rltf train AGENT --env ID, where {agents}")
    agent_type = find_agent(name)
    with _open(agent_type, _parser(name, agent_type).typed(rest)) as agent:
        _train(agent)


def _parser(name: str, agent_type: type[Agent]) -> Parser:
    order = "A setting comes from, in rising order: its default, the environment's preset, --config, a flag."
    parser = Parser(
        f"rltf train {name}", "(--env ID | --restore DIR) [flags]", f"{(agent_type.__doc__ or '').strip()} {order}"
    )
    parser.add_argument(
        "--model-dir", metavar="DIR", help="where to write the run (default: trained_models/AGENT/ENV_DATE)"
    )
    parser.add_argument("--restore", metavar="DIR", help="continue that run in place, with its own settings")
    parser.add_argument("--empty-buffer", action="store_true", help="with --restore: go on without the replay buffer")
    parser.add_argument("--config", metavar="FILE", help="a TOML file of settings, such as a run's config.toml")
    parser.add_argument("--preset", metavar="NAME", help="start from this preset instead of the environment's")
    parser.add_argument("--no-preset", dest="preset", action="store_false", help="start from the defaults alone")
    parser.add_argument("--verbose", type=int, choices=(0, 1), help="0 prints nothing but errors")
    parser.add_settings(agent_type.config_type)
    return parser


def _open(agent_type: type[Agent], flags: dict[str, Any]) -> Agent:
    for name in flags if "pretrain" not in flags and "config" not in flags else ():
        if name.startswith("pretrain_"):
            raise UsageError(f"{flag(name)} goes with --pretrain")
    if "restore" not in flags:
        if "empty_buffer" in flags:
            raise UsageError("--empty-buffer goes with --restore")
        return agent_type(**{"model_dir": True, **flags})
    if "preset" in flags:
        raise UsageError("--restore continues a run with its own settings, so it takes no preset")
    path = flags.pop("restore")
    return load(path, agent_type=agent_type, **{"model_dir": path, **flags})


def _train(agent: Agent) -> None:
    config, plan, say = agent.config, agent.model.plan, agent.console.say
    preset = f"preset {agent.setup.preset}" if agent.setup.preset else "no preset"
    start = f"from step {agent.step:,}" if agent.step else f"with {preset}"
    say(f"Training {agent.name} on {agent.env_name} {start}, seed {config.seed}, to step {config.max_steps:,}")
    say(f"Run directory: {agent.model_dir} ({plan.engine}, {plan.precision})")
    resume = _command(agent, "train", agent_name(type(agent)), "--restore", str(agent.model_dir))
    if agent.ranks.size > 1:
        resume = f"mpiexec -n {agent.ranks.size} {resume}"
        say(f"{agent.ranks.size} ranks, each with {config.n_envs} of the environments, average their gradients.")
    try:
        agent.train()
        if config.final_episodes and not agent.setup.single_env and agent.ranks.leads:
            say(f"Final score at step {agent.step:,}: {describe(agent.evaluate(config.final_episodes))}")
        else:
            score = agent.monitor.statistics.return_mean
            scored = "" if math.isnan(score) else f": mean return {score:.4g} in the last training episodes"
            say(f"Finished at step {agent.step:,}{scored}")
    except KeyboardInterrupt:
        agent.console.note(
            f"Stopped; the newest checkpoint is at step {agent.archive.saved_step:,}. Continue with:\n  {resume}"
        )
        raise
    except Exception as error:
        if isinstance(error, UsageError) and agent.archive.discard():
            raise
        error.add_note(
            f"The newest checkpoint is at step {agent.archive.saved_step:,}. Continue from it with:\n  {resume}"
        )
        raise
    say(f"Evaluate it:\n  {_command(agent, 'eval', str(agent.model_dir), '--episodes', '100')}")
    say(f"Train it further:\n  {resume} --max-steps {2 * agent.step or config.schedule_steps}")


def _command(agent: Agent, *words: str) -> str:
    """A command that works in the user's shell, whether or not the virtual environment is active there."""
    found = shutil.which("rltf")
    on_path = found is not None and Path(found).parent == Path(sys.executable).parent
    program = ["rltf"] if on_path else [min(sys.executable, os.path.relpath(sys.executable), key=len), "-m", "rltf"]
    modules = dict.fromkeys(filter(None, [module_of(agent_name(type(agent))), *agent.setup.modules()]))
    return shlex.join([*program, *words, *(word for module in modules for word in ("--import", module))])
