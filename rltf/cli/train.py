"""Train an agent, or continue a run."""

import math
from collections.abc import Sequence
from typing import Any

from rltf.agents import Agent
from rltf.agents.core.setup import agent_name
from rltf.agents.core.signals import exit_is_failure
from rltf.cli import seeds
from rltf.cli.episodes import describe
from rltf.cli.flags import Parser, add_preset_flags, split_agent
from rltf.cli.hints import command_line, describe_preset, import_flags
from rltf.errors import UsageError, flag
from rltf.monitoring.console import BRIEF
from rltf.runs.directory import RunDirectory
from rltf.workflows.load import find_agent, load


def run(arguments: Sequence[str]) -> None:
    if not (split := split_agent("train", arguments)):
        return
    agent_type = find_agent(split[0])
    flags = _parser(split[0], agent_type).typed(split[1])
    _check_flag_combinations(flags)
    if "seeds" in flags:
        seeds.start(agent_type, flags)
    elif "restore" in flags and RunDirectory(flags["restore"]).seed_runs():
        seeds.restore(agent_type, flags)
    else:
        with _open(agent_type, flags) as agent:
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
    parser.add_argument("--seeds", nargs="+", metavar="N", help="train a run for each seed, in seed_N subdirectories")
    parser.add_argument("--jobs", metavar="N", help="how many of those runs train at a time (default: 1)")
    add_preset_flags(parser)
    parser.add_argument("--verbose", type=int, choices=(0, 1), help="0 prints nothing but errors")
    parser.add_argument("--brief", dest="verbose", action="store_const", const=BRIEF, help="print lines, not tables")
    parser.add_settings(agent_type.config_type)
    return parser


def _check_flag_combinations(flags: dict[str, Any]) -> None:
    for name in flags if "pretrain" not in flags and "config" not in flags else ():
        if name.startswith("pretrain_"):
            raise UsageError(f"{flag(name)} goes with --pretrain")
    if flags.get("render") == "film":
        raise UsageError("--render film shows nothing; rltf play --video films a run")
    if "restore" not in flags and "empty_buffer" in flags:
        raise UsageError("--empty-buffer goes with --restore")
    if "restore" in flags and ("preset" in flags or "seeds" in flags):
        raise UsageError("--restore continues a run with its own settings, so it takes no preset and no seeds")


def _open(agent_type: type[Agent], flags: dict[str, Any]) -> Agent:
    if "jobs" in flags:
        raise UsageError("--jobs goes with --seeds, or with --restore of the directory that --seeds made")
    if "restore" not in flags:
        return agent_type(**{"model_dir": True, **flags})
    path = flags.pop("restore")
    return load(path, agent_type=agent_type, **{"model_dir": path, **flags})


def _train(agent: Agent) -> None:
    config, plan, say, detail = agent.config, agent.model.plan, agent.console.say, agent.console.detail
    start = f"from step {agent.step:,}" if agent.setup.continues else f"with {describe_preset(agent)}"
    say(f"Training {agent.name} on {agent.env_name} {start}, seed {config.seed}, to step {config.max_steps:,}")
    detail(f"Run directory: {agent.model_dir} ({plan.engine}, {plan.precision})")
    if agent.ranks.size > 1:
        say(f"{agent.ranks.size} ranks, each with {config.n_envs} of the environments, average their gradients.")
    try:
        with exit_is_failure("between rounds"):
            agent.train()
        if config.final_episodes and not agent.setup.single_env and agent.ranks.leads:
            say(f"Final score at step {agent.step:,}: {describe(agent.training.score(config.final_episodes))}")
        else:
            score = agent.monitor.statistics.return_mean
            scored = "" if math.isnan(score) else f": mean return {score:.4g} in the last training episodes"
            say(f"Finished at step {agent.step:,}{scored}")
    except KeyboardInterrupt:
        stopped = f"Stopped; the newest checkpoint is at step {agent.archive.saved_step:,}."
        resume = _resume_command(agent)
        agent.console.note(stopped if agent.console.brief else f"{stopped} Continue with:\n  {resume}")
        raise
    except Exception as error:
        if isinstance(error, UsageError) and agent.archive.discard():
            raise
        resume = _resume_command(agent)
        error.add_note(
            f"The newest checkpoint is at step {agent.archive.saved_step:,}. Continue from it with:\n  {resume}"
            + f"\nTo start over with other settings, delete {agent.model_dir}." * (not agent.step)
        )
        raise
    evaluate = command_line("eval", str(agent.model_dir), "--episodes", "100", *import_flags(agent))
    detail(f"Evaluate it:\n  {evaluate}")
    detail(f"Train it further:\n  {_resume_command(agent)} --max-steps {2 * agent.step or config.schedule_steps}")


def _resume_command(agent: Agent) -> str:
    """Return the command that resumes the run. Call this late, since the run's directory may be renamed."""
    command = command_line("train", agent_name(type(agent)), "--restore", str(agent.model_dir), *import_flags(agent))
    return f"mpiexec -n {agent.ranks.size} {command}" if agent.ranks.size > 1 else command
