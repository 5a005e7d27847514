"""Runs the chosen command, and turns its errors into a message and an exit status."""

import contextlib
import signal
import sys
from collections.abc import Sequence

from rltf import __version__
from rltf.agents.core.signals import STOP_SIGNALS, exit_is_failure
from rltf.cli import compare, evaluate, export, play, plot, train, tune
from rltf.distributed import SharedUsageError, started_ranks
from rltf.errors import RunError, UsageError, did_you_mean

COMMANDS = {
    "train": train,
    "eval": evaluate,
    "play": play,
    "plot": plot,
    "compare": compare,
    "export": export,
    "tune": tune,
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Return the exit status: 0 when done, 2 for wrong input, 1 for a failed run, and 128 + N after signal N."""
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or [""]
    received = [signal.SIGINT]

    def interrupt(number: int, frame: object) -> None:
        received.append(signal.Signals(number))
        raise KeyboardInterrupt

    # A shell starts background jobs with SIGINT ignored; handle it anyway. But respect nohup, which ignores SIGHUP.
    handled = [x for x in STOP_SIGNALS if x.name != "SIGHUP" or signal.getsignal(x) != signal.SIG_IGN]
    handlers = {number: signal.signal(number, interrupt) for number in handled}
    try:
        if name in COMMANDS:
            helping = not {"-h", "--help"}.isdisjoint(rest)  # argparse ends its help with sys.exit().
            with contextlib.nullcontext() if helping else exit_is_failure(f"in rltf {name}"):
                COMMANDS[name].run(rest)
        elif name in ("-h", "--help"):
            print(_usage())
        elif name == "--version":
            print("rltf", __version__)
        elif name:
            raise UsageError(f"there is no command {name!r}.{did_you_mean(name, COMMANDS)}")
        else:
            raise UsageError(f"name a command.\n\n{_usage()}")
    except (UsageError, RunError) as error:
        status, ranks = 2 if isinstance(error, UsageError) else 1, started_ranks()
        this_rank_only = ranks.size > 1 and not isinstance(error, SharedUsageError)
        if this_rank_only or ranks.leads:
            first_line = f"rltf: error{f' on rank {ranks.rank}' * this_rank_only}: {error}"
            sys.stderr.write("\n".join([first_line, *getattr(error, "__notes__", ()), ""]))
        if this_rank_only:
            ranks.abort_at_exit(status)
        return status
    except KeyboardInterrupt:
        return 128 + received[-1]
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return 0


def _usage() -> str:
    lines = [f"  {name:<9}{command.__doc__}" for name, command in COMMANDS.items()]
    return "\n".join(["usage: rltf COMMAND ...", "", *lines, "", "rltf COMMAND --help lists a command's flags."])
