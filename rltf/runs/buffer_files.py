"""The replay buffer on disk: immutable segments of rows, in files named by SHA-256, which checkpoints share."""

from __future__ import annotations

import hashlib
import itertools
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from rltf.files import TEMPORARY, replacing, sync_folder
from rltf.runs.migrations import migrate_rows
from rltf.runs.serialize import pack_arrays, unpack_arrays

if TYPE_CHECKING:  # Loading a policy should not import the memory package.
    from rltf.memory.store import Store

LARGEST_BYTES = 64_000_000  # A segment is no larger, which bounds the memory that saving and loading take.
SMALLEST_BYTES = 128_000  # A smaller last segment is rewritten with the new rows, which bounds the number of files.
_SHA256 = re.compile("[0-9a-f]{64}")


class Damaged(Exception):
    """A checkpoint's file is missing, cut short or altered."""


class BufferFile(TypedDict):
    start: int
    stop: int
    sha256: str


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def read_verified(path: Path, sha256: str) -> bytes:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise Damaged(f"{path.name} cannot be read: {error.strerror}") from None
    if digest(data) != sha256:
        raise Damaged(f"{path.name} is cut short or altered")
    return data


class BufferFolder:
    """Writes, reads and deletes the segments in one folder.

    The folder may be a link to a shared one, so only segments that `release` has listed are ever deleted. The list is
    a file beside the folder, so that the next save can finish the clean-up of one that was killed.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._released = folder, folder.with_name("released.txt")

    def write(self, store: Store, stop: int, written: list[BufferFile]) -> list[BufferFile]:
        """Return segments that hold the store's rows before `stop`, reusing those in `written` and writing the rest."""
        segments = [segment for segment in written if segment["stop"] > store.first]
        self._folder.mkdir(exist_ok=True)
        if {f"{segment['sha256']}.npz" for segment in segments}.difference(x.name for x in self._folder.iterdir()):
            segments = []  # Some of their files are gone.
        if segments and segments[-1]["stop"] < stop:
            last = segments[-1]
            if (last["stop"] - last["start"]) * store.row_bytes < SMALLEST_BYTES:
                segments.pop()
        max_rows = max(LARGEST_BYTES // store.row_bytes, 1)
        for start in range(segments[-1]["stop"] if segments else store.first, stop, max_rows):
            data = pack_arrays(store.export_rows(start, min(start + max_rows, stop)))
            segments.append(BufferFile(start=start, stop=min(start + max_rows, stop), sha256=digest(data)))
            self.release([segments[-1]["sha256"]])  # in case its checkpoint is never completed
            with replacing(self._path(segments[-1])) as file:
                file.write(data)
        sync_folder(self._folder)
        return segments

    def verify(self, segments: list[BufferFile]) -> None:
        for segment in reversed(segments):
            self._read(segment)

    def load(self, segments: list[BufferFile], store: Store) -> None:
        for segment in segments:
            store.import_rows(segment["start"], migrate_rows(unpack_arrays(self._read(segment))))

    def release(self, hashes: Iterable[str]) -> None:
        """Mark these segments as candidates for `prune`."""
        with self._released.open("a", encoding="utf-8") as file:
            file.write("".join(f"\n{sha256}" for sha256 in hashes))

    def prune(self, needed: Callable[[str], bool]) -> None:
        """Delete the released segments that no checkpoint needs."""
        if not self._released.exists():
            return
        for sha256 in itertools.filterfalse(needed, _SHA256.findall(self._released.read_text("utf-8", "replace"))):
            for name in (f"{sha256}.npz", f"{TEMPORARY}{sha256}.npz"):
                (self._folder / name).unlink(missing_ok=True)
        self._released.unlink()

    def _read(self, segment: BufferFile) -> bytes:
        try:
            return read_verified(self._path(segment), segment["sha256"])
        except Damaged as damage:
            raise Damaged(f"the replay buffer's segment {damage}") from None

    def _path(self, segment: BufferFile) -> Path:
        if not _SHA256.fullmatch(segment["sha256"]):
            raise Damaged("has an invalid name")
        return self._folder / f"{segment['sha256']}.npz"
