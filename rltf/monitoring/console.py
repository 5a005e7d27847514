"""What the user sees: notes, tables and a progress bar."""

import contextlib
import os
import sys
from collections.abc import Mapping
from typing import Any, TextIO

from tabulate import tabulate
from tqdm import tqdm

from rltf.distributed import world

BRIEF = -1  # a value of `verbose` that prints one line in place of each table
_BRIEF_COLUMNS = ("step", "return_mean", "eval_return_mean")


def format_number(value: float) -> str:
    if float(value).is_integer() and abs(value) < 1e12:
        return f"{int(value):,}"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"


class Console:
    """Prints tables to standard output, and notes and the progress bar to standard error. Under MPI, rank 0 prints."""

    def __init__(self, verbose: int) -> None:
        self._verbose, self._prints_own_notes = verbose * world().leads, verbose and not world().leads
        self.brief = verbose == BRIEF
        self.notes: list[str] = []  # kept even if nothing is printed

    def note(self, text: str) -> None:
        """Say something that the user should know, once."""
        if text not in self.notes:
            self.notes.append(text)
            self._write(text, sys.stderr)

    def note_own(self, text: str) -> None:
        """Print a note from any rank, about something that the other ranks do not know."""
        if world().size > 1:
            text = f"Rank {world().rank}: {text}"
        if self._prints_own_notes and text not in self.notes:
            print(text, file=sys.stderr)
        self.note(text)

    def interject(self, text: str) -> None:
        """Print from a signal handler. This bypasses Python's buffers, since the signal may come during a write."""
        if self._verbose and not self.brief:
            with contextlib.suppress(OSError):
                os.write(2, f"\n{text}\n".encode())

    def say(self, text: str) -> None:
        self._write(text, sys.stdout)

    def detail(self, text: str) -> None:
        if not self.brief:
            self.say(text)

    def table(self, row: Mapping[str, float]) -> None:
        """Print the statistics two to a line, which fits 80 columns."""
        if not self._verbose:
            return
        if self.brief:
            return self.say(", ".join(f"{name} {format_number(row[name])}" for name in _BRIEF_COLUMNS if name in row))
        cells = [[name, format_number(value)] for name, value in row.items()] + [["", ""]] * (len(row) % 2)
        half = len(cells) // 2
        lines = [left + right for left, right in zip(cells[:half], cells[half:], strict=True)]
        self.say(tabulate(lines, tablefmt="psql", disable_numparse=True, colalign=("left", "right") * 2))

    def bar(self, step: int, target: int) -> Any:
        """Return a progress bar, which is shown only on a terminal."""
        disable = None if self._verbose and step < target else True
        return tqdm(
            initial=step, total=target, unit="step", unit_scale=True, leave=False, dynamic_ncols=True, disable=disable
        )

    def _write(self, text: str, stream: TextIO) -> None:
        try:
            if self._verbose:
                tqdm.write(text, file=stream)
                stream.flush()
        except OSError:  # A closed pipe must not end the run, nor fail again when Python flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
