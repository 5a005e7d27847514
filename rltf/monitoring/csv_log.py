"""Writes a CSV log that gains a column when a row first has it, and that keeps the user's edits."""

import contextlib
import csv
import io
import itertools
import os
import re
import shutil
import time
from collections.abc import Generator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from rltf.files import is_at, replacing
from rltf.state import Stateful

# What the user has typed into a log in another encoding is written back as it was.
_TEXT: dict[str, Any] = {"encoding": "utf-8", "errors": "surrogateescape", "newline": ""}
_NUMBER = re.compile(r"[-+.\de]*|nan|-?inf")


class CsvLog(Stateful):
    """Keeps rows in memory until it is attached to a file. A checkpoint holds only its row count and its columns.

    The file may have more columns than `columns`. The user added those, and they are kept.
    """

    saved = ("columns", "count")

    def __init__(self, columns: Sequence[str], kept: bool = True) -> None:
        """With `kept=False`, the log tracks its columns but stores no rows."""
        self.columns, self.count, self._kept = list(columns), 0, kept
        self._first_columns = tuple(columns)  # Every whole row has at least as many cells.
        self.path: Path | None = None
        self._header = list(columns)
        self._file: IO[str] = io.StringIO()
        self._write(self._file, [])

    def append(self, rows: Sequence[Mapping[str, float]]) -> None:
        self._reload_if_edited()
        self._add_columns(itertools.chain(*rows))
        rows = rows if self._kept else []
        csv.writer(self._file, lineterminator="\n").writerows(
            [row.get(name, "") for name in self._header] for row in rows
        )
        self._file.flush()
        self.count += len(rows)

    def move_cells(self, source: str, target: str) -> None:
        """Move the values in the column `source` to the column `target`."""
        self._add_columns([source, target])
        old, new = self._header.index(source), self._header.index(target)

        def moved(row: list[str]) -> list[str]:
            row[old], row[new] = "", row[old] or row[new]
            return row

        self._rewrite(map(moved, self._rows()), self.path)

    def attach(self, path: Path) -> None:
        """Write the log to a file, and append to that from now on."""
        self._rewrite(self._rows(), path)

    def copy_to(self, path: Path) -> None:
        with replacing(path, "w", **_TEXT) as file:
            self._write(file, self._rows())

    def rewind(self, source: Path, in_place: bool) -> int:
        """Load the first `count` complete rows of a file and drop the rest. Return how many rows were missing."""
        expected = self.count
        self._load(source, in_place, expected)
        return expected - self.count

    def sync(self) -> None:
        if self.path:
            os.fsync(self._file.fileno())

    def close(self) -> None:
        with contextlib.suppress(OSError):  # Every row was flushed when it came, so this error has been raised before.
            self._file.close()

    def _reload_if_edited(self) -> None:
        """Reload the file if another program has changed or replaced it, and write it again if it was deleted."""
        if not self.path:
            return
        if not self.path.exists():
            self.attach(self.path)
        elif not is_at(self._file.fileno(), self.path) or self.path.stat().st_size != self._file.tell():
            size = None
            while size != (size := self.path.stat().st_size):  # That program may still be writing.
                time.sleep(0.2)
            with self.path.open("ab") as file:
                file.write(b"\n")  # An editor may leave it out, and the last row would look partly written.
            self._load(self.path, in_place=True, limit=None)

    def _load(self, source: Path, in_place: bool, limit: int | None) -> None:
        """Replace the log's rows with the first `limit` of a file. Keep a .bak copy if the user's data may be lost."""
        with contextlib.closing(self._read(source)) as rows:
            header = next(rows, [])
            # Otherwise some other program has saved it in a dialect of its own.
            readable = self._first_columns[0] in header
            limit = limit if readable else 0
            filled, count = set[int](), 0
            for row in itertools.islice(rows, limit):
                filled.update(index for index, cell in enumerate(row) if cell)
                count += 1
            # The log's own columns from after its position are empty so far, and are left out.
            header += [""] * (max(filled, default=0) + 1 - len(header))
            kept = [index for index, name in enumerate(header) if name in self.columns or index in filled]
            users = {index for index in kept if header[index] not in self.columns}
            loses = any(
                cell and (index in users or not _NUMBER.fullmatch(cell))
                for row in rows
                for index, cell in enumerate(row)
            )
        if in_place and source.exists() and (loses or not readable or count < (limit or 0)):
            shutil.copyfile(source, source.with_name(f"{source.name}.{time.time_ns()}.bak"))
        self._header = [header[index] for index in kept]
        self._header += [name for name in self.columns if name not in self._header]

        def loaded() -> Iterable[list[str]]:
            with contextlib.closing(self._read(source)) as rows:
                for row in itertools.islice(rows, 1, None if limit is None else limit + 1):
                    yield [row[index] if index < len(row) else "" for index in kept]

        self._rewrite(loaded(), source if in_place else None)

    def _read(self, path: Path) -> Generator[list[str], None, None]:
        """Yield a file's header and rows, skipping empty and partly written ones."""
        if path.exists():
            with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
                least = len(self._first_columns)
                for number, row in enumerate(_parse(file)):
                    least = least if number else min(least, len(row))  # The user may have removed a column.
                    if len(row) >= least or not row[0].isdigit():
                        yield row

    def _add_columns(self, names: Iterable[str]) -> None:
        if new := [name for name in dict.fromkeys(names) if name not in self.columns]:
            self.columns += new
            self._header += [name for name in new if name not in self._header]
            self._rewrite(self._rows(), self.path)

    def _rows(self) -> Iterable[list[str]]:
        """Yield the rows so far. They are read through the open file, since its path may have been moved or deleted."""
        in_memory = isinstance(self._file, io.StringIO) and io.StringIO(self._file.getvalue())
        with in_memory or open(self._file.fileno(), closefd=False, **_TEXT) as file:
            file.seek(0)
            yield from map(self._padded, itertools.islice(_parse(file), 1, None))

    def _rewrite(self, rows: Iterable[list[str]], path: Path | None) -> None:
        try:
            with replacing(path, "w", **_TEXT) if path else contextlib.nullcontext(io.StringIO()) as file:
                self.count = self._write(file, rows)
                self.close()  # Windows cannot replace a file that is open.
            self._file, self.path = file, path
        finally:
            if self.path and self._file.closed:
                self._file = self.path.open("a+", **_TEXT)

    def _write(self, file: IO[str], rows: Iterable[list[str]]) -> int:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(self._header)
        return sum(1 for _ in map(writer.writerow, map(self._padded, rows)))

    def _padded(self, row: list[str]) -> list[str]:
        return row + [""] * (len(self._header) - len(row))


def _parse(file: IO[str]) -> Iterable[list[str]]:
    """Yield a file's non-empty rows. A last line without a line ending was only partly written, and is skipped."""
    rows = csv.reader((line for line in file if line.endswith(("\n", "\r"))), skipinitialspace=True)
    return filter(any, rows)
