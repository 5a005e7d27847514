"""A run's directory, and the lock that allows only one process to write to it."""

import contextlib
import itertools
import json
import os
import platform
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import filelock

from rltf.distributed import world
from rltf.errors import RunError, UsageError
from rltf.files import is_at, locate, replacing
from rltf.monitoring import LOG_FILES
from rltf.runs.checkpoints import CheckpointManager
from rltf.runs.config_file import ConfigFile
from rltf.runs.serialize import pack_arrays
from rltf.state import State

CONFIG, META, CHECKPOINTS, RECORDINGS = "config.toml", "meta.json", "checkpoints", "recordings"
_RUN_FILES = (CONFIG, META, CHECKPOINTS, *LOG_FILES)
TENSORBOARD = "tensorboard"


def sort_naturally(names: Iterable[str]) -> list[str]:
    """Sort names so that seed_9 comes before seed_10."""
    return sorted(names, key=lambda name: (len(name), name))


class RunDirectory:
    """The files of one run. Under MPI, rank 0 checks, locks and writes them; other ranks only add checkpoint parts."""

    def __init__(self, path: str | Path) -> None:
        if path == "":
            raise UsageError("the run's directory is given as empty text")
        self.given = Path(path).expanduser()  # as the user wrote it, for messages
        self.path = self.given.resolve()  # stays right if the working directory changes
        self._made: list[Path] = []  # the folders that this object created
        self.checkpoints = CheckpointManager(self.path / CHECKPOINTS)
        self._lock = filelock.FileLock(self.path / ".lock", timeout=0, thread_local=False)
        self._descriptor: int | None = None  # the open folder, while it is locked; this finds it after a rename
        self.on_move: Callable[[], None] = lambda: None

    @classmethod
    def create_default(cls, agent: str, env: str) -> "RunDirectory":
        """Create trained_models/AGENT/ENV_DATE, with a counter if another run started in the same second."""
        name = re.sub(r"[^\w.-]+", "_", env).strip(".") + datetime.now().strftime("_%Y-%m-%d_%H-%M-%S")
        if not world().leads:
            return cls(world().broadcast(Path()))
        for attempt in itertools.count(1):
            directory = cls(Path("trained_models", agent, name if attempt == 1 else f"{name}_{attempt}"))
            with directory.usable(), contextlib.suppress(FileExistsError):
                directory._make(exist_ok=False)
                break
        world().broadcast(directory.given)
        return directory

    def is_same(self, other: "RunDirectory") -> bool:
        """Whether `other` is this folder, even if this one was renamed while it was locked."""
        return self.path == other.path if self._descriptor is None else is_at(self._descriptor, other.path)

    def of_seed(self, seed: int) -> "RunDirectory":
        return RunDirectory(self.given / f"seed_{seed}")

    def seed_runs(self) -> list[Path]:
        """Return the runs that `--seeds` made in this directory, or none if it is a run itself."""
        with self.usable():
            names = [config.parent.name for config in self.path.glob(f"seed_*/{CONFIG}")]
            return [] if (self.path / CONFIG).exists() else [self.given / name for name in sort_naturally(names)]

    def require_unused(self, of_seeds: bool = False) -> None:
        """Refuse a directory that holds a run. With `of_seeds`, it may hold `seed_N` runs."""
        world().run_on_rank_zero(lambda: self._require_unused(of_seeds))

    def _require_unused(self, of_seeds: bool) -> None:
        with self.usable():
            if self.path.exists() and not self.path.is_dir():
                raise UsageError(f"{self.given} is a file, not a directory")
            if not of_seeds and self.seed_runs():
                raise UsageError(f"{self.given} holds the runs of several seeds; choose another directory")
            if found := [name for name in _RUN_FILES if (self.path / name).exists()]:
                raise UsageError(
                    f"{self.given} already holds a run (it has {found[0]}); choose another directory, "
                    "or continue that run with --restore"
                )

    def require_run(self) -> None:
        with self.usable():
            if (self.path / CONFIG).is_file():
                return
            for parent in self.path.parents[:2]:
                if (parent / CONFIG).is_file() and self.path.exists():
                    raise UsageError(f"{self.given} is a part of a run; name the run's directory, {parent}")
            if inside := [config.parent.name for config in sorted(self.path.glob(f"*/{CONFIG}"))]:
                raise UsageError(f"{self.given} holds several runs; name one, such as {self.given / inside[0]}")
            problem = f"it has no {CONFIG}" if self.path.is_dir() else "there is no such directory"
            raise UsageError(f"{self.given} is not a run: {problem}")

    def lock(self) -> None:
        world().run_on_rank_zero(self._take_lock)
        if os.name == "posix" and self._descriptor is None:  # Windows lets nobody rename a folder with an open file.
            with self.usable():
                self._descriptor = os.open(self.path, os.O_RDONLY)

    def _take_lock(self) -> None:
        with self.usable():
            self._make(exist_ok=True)
            try:
                self._lock.acquire()
            except filelock.Timeout:
                raise UsageError(f"{self.given} is in use by a live run; stop that run, or close() its agent") from None

    def unlock(self) -> None:
        self._lock.release(force=True)
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Wrap writes to the directory: follow it if it was renamed, and turn an OSError into a RunError."""
        try:
            self._follow_rename()
            yield
        except OSError as error:
            raise RunError(
                f"cannot write to {self.given}: {error.strerror or error}. Its earlier checkpoints are intact."
            ) from None

    def _follow_rename(self) -> None:
        if self._descriptor is None or is_at(self._descriptor, self.path):
            return
        if not (found := locate(self._descriptor)):
            raise RunError(
                f"{self.given} was moved or deleted while the run was writing to it. "
                "If it was moved, continue the run from its new place with --restore."
            )
        self.path = self.given = found
        self._made = []
        self.checkpoints.move_to(found / CHECKPOINTS)
        self.on_move()

    def write_config(self, config: ConfigFile) -> None:
        if world().leads:
            config.write(self.path / CONFIG)

    def write_meta(self, runtime: State) -> None:
        if not world().leads:
            return
        modules: list[str] = [name for name in ("rltf", "mujoco", "ale_py") if name in sys.modules]
        versions = {name: getattr(sys.modules[name], "__version__", "") for name in modules}
        program: State = {"command": sys.orig_argv, "python": platform.python_version(), **versions}
        machine = {"platform": platform.platform(), "ranks": world().size}
        with replacing(self.path / META) as file:
            file.write(json.dumps(program | machine | runtime, indent=2).encode())

    def write_recording(self, step: int, name: str, arrays: Mapping[str, Any]) -> None:
        with self.writing():
            (self.path / RECORDINGS).mkdir(exist_ok=True)
            with replacing(self.path / RECORDINGS / f"step_{step}_{name}.npz") as file:
                file.write(pack_arrays(arrays))

    def drop_recordings(self, after: int) -> None:
        """Delete the recordings of steps later than `after`, which a restored run will make again."""
        folder = self.path / RECORDINGS  # A link may lead to other runs' recordings.
        for path in folder.glob("step_*.npz") if world().leads and not folder.is_symlink() else ():
            if (found := re.fullmatch(r"step_(\d+)_(attention|episode_\d+)", path.stem)) and int(found[1]) > after:
                path.unlink()

    def remove_run(self) -> None:
        """Remove the run's own files, and then the folders that were made for it, if nothing else is in them."""
        shutil.rmtree(self.path / CHECKPOINTS, ignore_errors=True)
        with contextlib.suppress(OSError):
            (self.path / TENSORBOARD).rmdir()
        for name in (*_RUN_FILES, ".lock"):
            (self.path / name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            for folder in self._made:
                folder.rmdir()

    def _make(self, exist_ok: bool) -> None:
        missing = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        self.path.mkdir(parents=True, exist_ok=exist_ok)
        self._made += missing

    @contextlib.contextmanager
    def usable(self) -> Iterator[None]:
        """Wrap the opening of the directory: an OSError here means a wrong path, and becomes a UsageError."""
        try:
            yield
        except OSError as error:
            part = f" ({error.filename})" if error.filename else ""
            raise UsageError(f"cannot use {self.given} as a run directory: {error.strerror}{part}") from None
