"""Play whole episodes with a run's policy, and print the score."""

import contextlib
import json
import math
import sys
from collections.abc import Sequence

from rltf.cli.episodes import add_episode_flags, describe, take_episode_flags
from rltf.cli.flags import Parser
from rltf.workflows.load import open_evaluator


def run(arguments: Sequence[str]) -> None:
    parser = Parser("rltf eval", "DIR [flags]", __doc__)
    parser.add_argument("--json", action="store_true", default=False, help="print only the scores, as JSON")
    add_episode_flags(parser, episodes=100)
    flags = parser.typed(arguments)
    as_json, (saved, options) = flags.pop("json"), take_episode_flags(flags)
    # Whatever an environment prints must not spoil the JSON.
    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout), open_evaluator(saved, **flags) as evaluator:
        evaluation = evaluator.evaluate(**options)
    if as_json:
        scores = {name: _json_number(score) for name, score in evaluation.scores.items()}
        print(json.dumps(scores | {"returns": list(map(_json_number, evaluation.returns))}))
    else:
        setup = evaluator.setup
        env = setup.config.eval_env or setup.env_name
        print(f"{setup.agent_type.name} at step {evaluator.policy.step:,} on {env}: {describe(evaluation)}")


def _json_number(value: float) -> float | None:
    """JSON has no NaN and no infinity, so they become null."""
    return value if math.isfinite(value) else None
