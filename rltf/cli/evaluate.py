"""Play whole episodes with a run's policy, and print the score."""

import contextlib
import json
import sys
from collections.abc import Sequence

from rltf.agents.evaluation import Evaluation
from rltf.cli.flags import Parser
from rltf.envs.settings import EnvSettings
from rltf.monitoring.console import format_number
from rltf.runs.saved_run import SavedRun
from rltf.settings import check_count
from rltf.workflows.load import open_agent


def run(arguments: Sequence[str]) -> None:
    parser = Parser("rltf eval", "DIR [flags]", __doc__)
    parser.add_argument("directory", metavar="DIR", help="the run's directory")
    parser.add_argument("--episodes", metavar="N", default=100, help="how many to play (default: 100)")
    parser.add_argument("--seed", metavar="N", default=0, help="seed of the episodes' starts (default: 0)")
    parser.add_argument("--best", action="store_true", default=False, help="take the best checkpoint, not the newest")
    parser.add_argument("--stochastic", action="store_true", default=False, help="act with noise, as in training")
    parser.add_argument("--json", action="store_true", default=False, help="print only the scores, as JSON")
    parser.add_settings(
        EnvSettings, without=("n_envs", "eval_env", "eval_env_kwargs", *EnvSettings.fixed_by("network"))
    )
    flags = parser.typed(arguments)
    episodes, seed = (
        check_count("--episodes", flags.pop("episodes"), least=1),
        check_count("--seed", flags.pop("seed"), least=0),
    )
    deterministic, as_json = not flags.pop("stochastic"), flags.pop("json")
    saved = SavedRun(flags.pop("directory"), best=flags.pop("best"), acting_only=True)
    if "env" in flags or "env_kwargs" in flags:  # These say where to evaluate, in place of what the run says.
        flags |= {"eval_env": "", "eval_env_kwargs": {}}
    # Whatever an environment prints must not spoil the JSON.
    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout), open_agent(saved, **flags) as agent:
        evaluation = agent.evaluate(episodes, seed=seed, deterministic=deterministic)
    if as_json:
        print(json.dumps(evaluation.scores | {"returns": evaluation.returns}))
    else:
        print(
            f"{agent.name} at step {agent.step:,} on {agent.config.eval_env or agent.env_name}: {describe(evaluation)}"
        )


def describe(evaluation: Evaluation) -> str:
    mean, std = (format_number(score) for score in (evaluation.return_mean, evaluation.return_std))
    info = "".join(f", {name} {format_number(value)}" for name, value in evaluation.info.items())
    return f"mean return {mean} (std {std}) over {len(evaluation.returns):,} episodes{info}"
