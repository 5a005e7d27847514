"""The flags and the summary that `rltf eval` and `rltf play` share."""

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
    training_only = ("n_envs", "env_workers", "env_groups", "eval_env", "eval_env_kwargs")
    parser.add_settings(EnvSettings, without=(*training_only, *EnvSettings.fixed_by("network"), *without))


def take_episode_flags(flags: dict[str, Any]) -> tuple[SavedRun, dict[str, Any]]:
    """Pop the run and the keywords of `evaluate` from `flags`, which leaves only settings there."""
    options = {
        "episodes": check_count("--episodes", flags.pop("episodes"), least=1),
        "seed": check_count("--seed", flags.pop("seed"), least=0),
        "deterministic": not flags.pop("stochastic"),
    }
    if "env" in flags or "env_kwargs" in flags:  # These also replace the run's evaluation environment.
        flags |= {"eval_env": "", "eval_env_kwargs": {}}
    return take_run(flags), options


def describe(evaluation: Evaluation) -> str:
    mean, std = (format_number(score) for score in (evaluation.return_mean, evaluation.return_std))
    info = "".join(f", {name} {format_number(value)}" for name, value in evaluation.info.items())
    cut = f" ({evaluation.cut_short:,} cut short at {evaluation.step_limit:,} steps)" if evaluation.cut_short else ""
    return f"mean return {mean} (std {std}) over {len(evaluation.returns):,} episodes{cut}{info}"
