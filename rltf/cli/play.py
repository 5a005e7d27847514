"""Show a run's policy in a window, or record its episodes."""

from collections.abc import Sequence
from pathlib import Path

from rltf.cli.episodes import add_episode_flags, describe, take_episode_flags
from rltf.cli.flags import Parser
from rltf.workflows.load import open_agent
from rltf.workflows.record import record, require_new_file


def run(arguments: Sequence[str]) -> None:
    parser = Parser("rltf play", "DIR [flags]", __doc__)
    parser.add_argument(
        "--record", metavar="FILE.npz", help="keep the observations and actions, for --pretrain, and open no window"
    )
    add_episode_flags(parser, episodes=10)
    flags = parser.typed(arguments)
    path = Path(flags.pop("record")).expanduser() if "record" in flags else None
    if path:
        require_new_file(path)
    saved, options = take_episode_flags(flags)
    with open_agent(saved, **{"render": "none" if path else "eval", **flags}) as agent:
        evaluation = record(agent, path, **options) if path else agent.evaluate(**options)
    print(describe(evaluation) + (f"; their {sum(evaluation.lengths):,} steps are in {path}" if path else ""))
