"""Picks the command, and turns its ending into an exit status."""

import contextlib
import signal
import sys
from collections.abc import Sequence

from rltf import __version__
from rltf.agents.core.signals import STOP_SIGNALS, exit_is_failure
from rltf.cli import compare, evaluate, export, play, plot, train, tune
from rltf.distributed import SharedRefusal, started_ranks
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
    """0 done, 2 wrong input, 1 a failed run, 128 plus its number after a signal."""
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or [""]
    received = [signal.SIGINT]

    def interrupt(number: int, frame: object) -> None:
        received.append(signal.Signals(number))
        raise KeyboardInterrupt

    # A shell starts background jobs with SIGINT ignored, which is overridden here; nohup's SIGHUP is not.
    heeded = [
        number for number in STOP_SIGNALS if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN
    ]
    handlers = {number: signal.signal(number, interrupt) for number in heeded}
    try:
        if name in COMMANDS:
            helping = not {"-h", "--help"}.isdisjoint(rest)  # argparse ends its help with sys.exit().
            with contextlib.nullcontext() if helping else exit_is_failure(f"in rltf {name}"):
                COMMANDS[name].run(rest)
        elif name in ("-h", "--help"):
            print(_usage())
        elif name == "--version":
            print("rltf", __version__)
        else:
            raise UsageError(
                f"there is no command {name!r}.{did_you_mean(name, COMMANDS)}"
                if name
                else f"name a command.\n\n{_usage()}"
            )
    except (UsageError, RunError) as error:
        status, ranks = 2 if isinstance(error, UsageError) else 1, started_ranks()
        own = ranks.size > 1 and not isinstance(error, SharedRefusal)
        if own or ranks.leads:
            first_line = f"rltf: error{f' on rank {ranks.rank}' * own}: {error}"
            sys.stderr.write("\n".join([first_line, *getattr(error, "__notes__", ()), ""]))
        if own:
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
