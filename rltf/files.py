"""Writing files so that a crash leaves the old contents or the new, never a mixture."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from rltf.errors import RunError, UsageError

TEMPORARY = ".tmp-"


def sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def is_at(descriptor: int, path: Path) -> bool:
    """Whether `path` still names this open file or folder."""
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except (FileNotFoundError, NotADirectoryError):
        return False


def locate(descriptor: int) -> Path | None:
    """Return an open folder's current path. Return None if it was deleted, or on any system but Linux."""
    path = Path(os.path.realpath(f"/proc/self/fd/{descriptor}"))
    return path if is_at(descriptor, path) else None


@contextlib.contextmanager
def replacing(path: Path, mode: str = "wb", **options: Any) -> Iterator[IO[Any]]:
    """Open a temporary file that atomically replaces `path` once it is complete and synced to the disk."""
    temporary = path.with_name(TEMPORARY + path.name)
    try:
        temporary.unlink(missing_ok=True)
        with temporary.open(mode, **options) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def require_new_file(path: Path, overwrite: bool = False) -> None:
    if path.is_dir() or (path.exists() and not overwrite):
        raise UsageError(f"{path} exists already; choose another name")
    if not path.parent.is_dir():
        raise UsageError(f"cannot write {path}: there is no directory {path.parent}")


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror or error}") from None


@contextlib.contextmanager
def output_file(path: Path, overwrite: bool = False) -> Iterator[IO[bytes]]:
    """Open a file that the user has named for an atomic write, with errors that the command line can show."""
    require_new_file(path, overwrite)
    with writing(path), replacing(path) as file:
        yield file
