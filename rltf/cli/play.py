"""Show a run's policy in a window, make a video of it, or record its episodes."""

import contextlib
from collections.abc import Sequence

from rltf.cli.episodes import add_episode_flags, describe, take_episode_flags
from rltf.cli.flags import Parser, user_path
from rltf.errors import UsageError
from rltf.files import require_new_file
from rltf.workflows import film
from rltf.workflows.load import open_agent, open_evaluator
from rltf.workflows.overlays import OVERLAYS, Overlays
from rltf.workflows.record import record


def run(arguments: Sequence[str]) -> None:
    parser = Parser("rltf play", "DIR [flags]", __doc__)
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--video", type=user_path, metavar="FILE", help="write a new .mp4, .webm or .gif")
    instead.add_argument(
        "--record", type=user_path, metavar="FILE.npz", help="keep the observations and actions, for --pretrain"
    )
    parser.add_argument("--overlay", nargs="+", choices=OVERLAYS, help="draw these over an rnd agent's images")
    add_episode_flags(parser, episodes=3, without=["render"])
    flags = parser.typed(arguments)
    video, recording, overlays = flags.pop("video", None), flags.pop("record", None), flags.pop("overlay", ())
    if recording and overlays:
        raise UsageError("--overlay draws on a window or a video, and --record makes neither")
    saved, options = take_episode_flags(flags)
    if recording:
        require_new_file(recording)
    elif video:
        film.check_video_path(video)
        film.choose_renderer()
    elif not film.has_display():
        raise UsageError("there is no display to open a window on; --video FILE.mp4 films the policy instead")
    render = "none" if recording else "film"
    if not (recording or video or overlays):
        with open_evaluator(saved, render="none", verbose=0, **flags) as evaluator:
            if "human" in evaluator.environments.evaluation.get_attr("metadata")[0].get("render_modes", ()):
                render = "eval"  # The environment opens a window of its own.
    with contextlib.ExitStack() as stack:
        painter = None
        if overlays:  # Overlays need the whole model, not only the policy.
            agent = stack.enter_context(open_agent(saved, render=render, **flags))
            evaluator, painter = agent.evaluator, Overlays(agent, overlays)
        else:
            evaluator = stack.enter_context(open_evaluator(saved, render=render, **flags))
        if recording:
            evaluation = record(evaluator, recording, **options)
        elif render == "film":
            show = stack.enter_context(film.video(video) if video else film.window())
            evaluation = film.film(evaluator, show, painter, **options)
        else:
            evaluation = evaluator.evaluate(**options)
    path = recording or video
    print(describe(evaluation) + (f"; their {sum(evaluation.lengths):,} steps are in {path}" if path else ""))
