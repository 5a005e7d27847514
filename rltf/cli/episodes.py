"""What the commands that play whole episodes share."""

from collections.abc import Sequence
from typing import Any

from rltf.agents.core.evaluation import DEFAULT_STEP_LIMIT, Evaluation
from rltf.cli.flags import Parser, add_run_flags, take_run
from rltf.envs.settings import EnvSettings
from rltf.monitoring.console import format_number
from rltf.runs.saved_run import SavedRun
from rltf.settings import check_count


def add_episode_flags(parser: Parser, episodes: int, without: Sequence[str] = ()) -> None:
    add_run_flags(parser)
    parser.add_argument("--episodes", metavar="N", default=episodes, help=f"how many to play (default: {episodes})")
    parser.add_argument("--seed", metavar="N", default=0, help="seed of the episodes' starts (default: 0)")
    parser.add_argument("--stochastic", action="store_true", default=False, help="act with noise, as in training")
    parser.add_argument(
        "--eval-step-limit",
        metavar="N",
        help=f"end an episode after N steps (default: the run's; else the time limit, or {DEFAULT_STEP_LIMIT:,})",
    )
    parser.add_settings(
        EnvSettings,
        without=(
            "n_envs",
            "env_workers",
            "env_groups",
            "eval_env",
            "eval_env_kwargs",
            *EnvSettings.fixed_by("network"),
            *without,
        ),
    )


def take_episode_flags(flags: dict[str, Any]) -> tuple[SavedRun, dict[str, Any]]:
    """The run, and the keywords of `evaluate`. What is left in `flags` are settings."""
    options = {
        "episodes": check_count("--episodes", flags.pop("episodes"), least=1),
        "seed": check_count("--seed", flags.pop("seed"), least=0),
        "deterministic": not flags.pop("stochastic"),
    }
    if "env" in flags or "env_kwargs" in flags:  # These say where to play, in place of what the run says.
        flags |= {"eval_env": "", "eval_env_kwargs": {}}
    return take_run(flags), options


def describe(evaluation: Evaluation) -> str:
    mean, std = (format_number(score) for score in (evaluation.return_mean, evaluation.return_std))
    info = "".join(f", {name} {format_number(value)}" for name, value in evaluation.info.items())
    cut = f" ({evaluation.cut_short:,} cut short at {evaluation.step_limit:,} steps)" if evaluation.cut_short else ""
    return f"mean return {mean} (std {std}) over {len(evaluation.returns):,} episodes{cut}{info}"
