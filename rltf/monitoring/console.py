"""What the user sees: notes, tables and a progress bar."""

import contextlib
import os
import sys
from collections.abc import Mapping
from typing import Any, TextIO

from tabulate import tabulate
from tqdm import tqdm

from rltf.distributed import world

BRIEF = -1  # as `verbose`: a line in the place of each table
_BRIEF_COLUMNS = ("step", "return_mean", "eval_return_mean")


def format_number(value: float) -> str:
    if float(value).is_integer() and abs(value) < 1e12:
        return f"{int(value):,}"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"


class Console:
    """Tables go to standard output; notes and the bar to standard error. `notes` keeps them even when silent."""

    def __init__(self, verbose: int) -> None:
        """Under MPI only the first rank speaks, but for `note_own`."""
        self._verbose, self._speaks_alone = verbose * world().leads, verbose and not world().leads
        self.brief = verbose == BRIEF
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        """Say something that the user should know, once."""
        if text not in self.notes:
            self.notes.append(text)
            self._write(text, sys.stderr)

    def note_own(self, text: str) -> None:
        """A note about something that the other ranks do not know."""
        if world().size > 1:
            text = f"Rank {world().rank}: {text}"
        if self._speaks_alone and text not in self.notes:
            print(text, file=sys.stderr)
        self.note(text)

    def interject(self, text: str) -> None:
        """For a signal handler, which may have interrupted a buffered write."""
        if self._verbose and not self.brief:
            with contextlib.suppress(OSError):
                os.write(2, f"\n{text}\n".encode())

    def say(self, text: str) -> None:
        self._write(text, sys.stdout)

    def detail(self, text: str) -> None:
        if not self.brief:
            self.say(text)

    def table(self, row: Mapping[str, float]) -> None:
        """Two statistics to a line, which fits 80 columns."""
        if not self._verbose:
            return
        if self.brief:
            return self.say(", ".join(f"{name} {format_number(row[name])}" for name in _BRIEF_COLUMNS if name in row))
        cells = [[name, format_number(value)] for name, value in row.items()] + [["", ""]] * (len(row) % 2)
        half = len(cells) // 2
        lines = [left + right for left, right in zip(cells[:half], cells[half:], strict=True)]
        self.say(tabulate(lines, tablefmt="psql", disable_numparse=True, colalign=("left", "right") * 2))

    def bar(self, step: int, target: int) -> Any:
        """A progress bar, shown only on a terminal."""
        shown = self._verbose and step < target
        return tqdm(
            initial=step,
            total=target,
            unit="step",
            unit_scale=True,
            leave=False,
            dynamic_ncols=True,
            disable=None if shown else True,
        )

    def _write(self, text: str, stream: TextIO) -> None:
        try:
            if self._verbose:
                tqdm.write(text, file=stream)
                stream.flush()
        except OSError:  # The reader has gone, which is no reason to lose the run. Python flushes again at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
