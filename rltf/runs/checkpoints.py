"""Writes, finds and prunes the checkpoints of one run. docs/checkpoints.md describes the format."""

from __future__ import annotations

import itertools
import json
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rltf.distributed import world
from rltf.errors import UsageError
from rltf.files import TEMPORARY, replacing, sync_folder
from rltf.runs.buffer_files import BufferFile, BufferFolder, Damaged, digest, read_verified
from rltf.runs.migrations import FORMAT_VERSION, migrate
from rltf.runs.serialize import pack, unpack
from rltf.state import State

if TYPE_CHECKING:  # Loading a policy should not import the memory package.
    from rltf.memory.store import Store

MANIFEST, STATE, ARRAYS = "manifest.json", "state.json", "arrays.npz"
INTERIM = "_interim"
RANK_ZERO_KEYS = ("config", "spaces", "encoder")  # These parts of the state are the same on all ranks.
EMPTY_BUFFER_OFFER = "To go on with an empty replay buffer, add --empty-buffer (in Python, empty_buffer=True)."


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    state: State
    version: int = FORMAT_VERSION  # the format that it was written in

    @property
    def origin(self) -> State:
        """The `agent`, `objects` and `imports` entries of config.toml; empty if the checkpoint did not record them."""
        return self.state.get("origin", {})

    @property
    def segments(self) -> list[BufferFile]:
        return self.state["buffer"]["segments"] if "buffer" in self.state else []


class CheckpointManager:
    """Keeps checkpoints in folders named `[best_]<number>_step_<step>`. The highest number is the newest.

    A checkpoint whose name ends in `_interim` is replaced by the next one, which takes its number.

    Under MPI these folders belong to rank 0, and each other rank has folders of the same names in `rank_<rank>`.
    Rank 0 writes last, so a checkpoint appears only once every rank's part is complete.
    """

    def __init__(self, folder: Path) -> None:
        self.move_to(folder)
        self.written: list[BufferFile] = []  # the buffer segments that the next checkpoint can reuse
        self._hashes: dict[str, set[str]] = {}  # caches each checkpoint's segment hashes, by its name

    def move_to(self, folder: Path) -> None:
        """Use `folder` from now on. This moves no files."""
        self.folder = folder
        self._own = folder if world().leads else folder / f"rank_{world().rank}"
        self._segments = BufferFolder(self._own / "buffer")

    def write(self, state: State, store: Store, sampler: State, keep: int, interim: bool = False) -> Path:
        """Add a checkpoint, and then prune all but the newest `keep`. An `interim` one does not count among them."""
        name = self._next_name("", state) + INTERIM * interim
        # The newest row stays out of the shared segments: a restore may yet close its episode as truncated.
        tail_start = max(store.head - 1, 0)
        segments = self._segments.write(store, tail_start, self.written)
        tail = store.export_rows(tail_start, store.head)
        buffer = {"segments": segments, "tail_start": tail_start, "tail": tail, "sampler": sampler}
        kept = self._write("", name, state | {"buffer": buffer}, keep)
        self.written, self._hashes[name] = segments, {segment["sha256"] for segment in segments}
        newest_first = [*kept[-1:], *kept]  # The newest needs most of the segments, and its hashes are cached.
        self._segments.prune(lambda sha256: any(sha256 in self._hashes_of(name) for name in newest_first))
        return self.folder / name

    def write_best(self, state: State, keep_former: bool = False) -> None:
        """Replace the best checkpoint. With `keep_former`, the one before stays as `former_best_...`."""
        self._write("best_", self._next_name("best_", state), state, keep=1, keep_former=keep_former)

    def write_without_buffer(self, state: State) -> None:
        rest = {key: part for key, part in state.items() if key != "buffer"}
        self._write("", self._next_name("", state), rest, keep=1)

    def newest(
        self, note: Callable[[str], None], *, best: bool = False, with_buffer: bool = False, together: bool = False
    ) -> Checkpoint | None:
        """Return the newest undamaged checkpoint, or None if there are no checkpoints.

        With `together`, every rank must call this, and they take the newest one that is undamaged on all of them.
        """
        problems: list[str] = []
        offer = ""
        folders = [self.folder / name for name in _names(self.folder, "best_" if best else "")]
        for folder in reversed(world().broadcast(folders) if together else folders):
            checkpoint, own_damage = None, None
            try:
                checkpoint = self._read_own(folder)
                if with_buffer and checkpoint.state.get("ranks", 1) == world().size:
                    self._segments.verify(checkpoint.segments)
            except Damaged as damage:
                own_damage = str(damage), checkpoint is not None
            if damages := list(filter(None, world().gather(own_damage) if together else [own_damage])):
                problems.append(f"Checkpoint {folder.name} is damaged: {damages[0][0]}.")
                if all(only_buffer for _, only_buffer in damages):
                    offer = f" {EMPTY_BUFFER_OFFER}"
                continue
            assert checkpoint
            if offer and not checkpoint.state["step"]:
                break  # Going back to step 0 would throw away undamaged networks.
            for problem in problems:
                note(f"{problem} Using {folder.name} instead.")
            return checkpoint
        if problems:
            raise UsageError(f"{self.folder} has no whole checkpoint to go on from. {problems[0]}{offer}")
        return None

    def load_buffer(self, checkpoint: Checkpoint, store: Store) -> None:
        try:
            self._segments.load(checkpoint.segments, store)
        except Damaged as damage:
            raise UsageError(f"cannot go on from {checkpoint.folder}: {damage}. {EMPTY_BUFFER_OFFER}") from None
        buffer = checkpoint.state["buffer"]
        if len(buffer["tail"]["end"]):
            store.import_rows(buffer["tail_start"], buffer["tail"])

    def identity(self) -> str | None:
        """Return a fingerprint of the newest checkpoint, which changes whenever one is added."""
        manifests = [self.folder / name / MANIFEST for name in _names(self.folder, "")[-1:]]
        return next((f"{path.parent.name} {digest(path.read_bytes())}" for path in manifests if path.exists()), None)

    def _read_own(self, folder: Path) -> Checkpoint:
        """Read rank 0's part, updated with this rank's own if the run had as many ranks as there are now."""
        first = _read(folder)
        if world().leads or first.state.get("ranks", 1) != world().size:
            return first
        try:
            return Checkpoint(folder, first.state | _read(self._own / folder.name).state, first.version)
        except Damaged as damage:
            raise Damaged(f"in the part of rank {world().rank}, {damage}") from None

    def _next_name(self, prefix: str, state: State) -> str:
        """Agree on the next name. The broadcast also keeps the other ranks waiting until rank 0 has the directory."""
        older = _names(self.folder, prefix)
        number = _sort_key(older[-1])[0] + (not older[-1].endswith(INTERIM)) if older else 0
        name = world().broadcast(f"{prefix}{number:06}_step_{state['step']}")
        self.folder.mkdir(exist_ok=True)
        self._own.mkdir(exist_ok=True)
        return name

    def _write(self, prefix: str, name: str, state: State, keep: int, keep_former: bool = False) -> list[str]:
        """Write a checkpoint and prune the others with this prefix. Returns the names of those that are left."""
        ranks, kept = world(), []
        for leftover in self._own.glob(f"{TEMPORARY}*_step_*"):
            _delete(leftover)
        if not ranks.leads:
            _write_folder(self._own / name, {key: part for key, part in state.items() if key not in RANK_ZERO_KEYS})
        ranks.gather(None)  # a barrier
        if ranks.leads:
            _write_folder(self.folder / name, state)
            kept = [old for old in _names(self.folder, prefix) if not old.endswith(INTERIM)][-keep:]
            kept += [name] * name.endswith(INTERIM)
        kept = ranks.broadcast(kept)
        for old in sorted(set(_names(self._own, prefix)).difference(kept)):
            if keep_former:
                (self._own / old).rename(self._own / f"former_{old}")
                continue
            if not prefix:
                self._segments.release(self._hashes_of(old))
                del self._hashes[old]
            _remove(self._own / old)
        return kept

    def _hashes_of(self, name: str) -> set[str]:
        if name not in self._hashes:
            try:
                segments = json.loads((self._own / name / STATE).read_bytes())["buffer"]["segments"]
                self._hashes[name] = {str(segment["sha256"]) for segment in segments}
            except (OSError, ValueError, LookupError, TypeError):
                self._hashes[name] = set()  # A damaged checkpoint needs no segments.
        return self._hashes[name]


def _write_folder(path: Path, state: State) -> None:
    temporary = path.with_name(TEMPORARY + path.name)
    files = dict(zip((STATE, ARRAYS), pack(state), strict=True))
    manifest = {"format_version": FORMAT_VERSION, "sha256": {name: digest(data) for name, data in files.items()}}
    if path.exists():  # A rank's part of a checkpoint that was never completed.
        _remove(path)
    try:
        temporary.mkdir()
        for name, data in (files | {MANIFEST: json.dumps(manifest, indent=2).encode()}).items():
            with replacing(temporary / name) as file:
                file.write(data)
        sync_folder(temporary)
        temporary.rename(path)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)
    sync_folder(path.parent)


def _remove(folder: Path) -> None:
    _delete(folder.rename(folder.with_name(TEMPORARY + folder.name)))  # A kill must not leave half a checkpoint.


def _delete(folder: Path) -> None:
    """Delete a temporary folder. If it also holds files that rltf did not write, they stay, in `pruned_...`."""
    if folder.is_symlink():
        return folder.unlink()
    for name in (MANIFEST, STATE, ARRAYS):
        (folder / name).unlink(missing_ok=True)
        (folder / (TEMPORARY + name)).unlink(missing_ok=True)
    if not any(folder.iterdir()):
        return folder.rmdir()
    name = folder.name.replace(TEMPORARY, "pruned_")
    paths = (folder.with_name(f"{name}_{count}" if count else name) for count in itertools.count())
    folder.rename(next(path for path in paths if not path.exists()))


def _names(parent: Path, prefix: str) -> list[str]:
    """The names of the checkpoints in `parent`, oldest first."""
    pattern = re.compile(rf"{prefix}\d+_step_\d+({INTERIM})?")
    names = [path.name for path in parent.iterdir()] if parent.is_dir() else []
    return sorted(filter(pattern.fullmatch, names), key=_sort_key)


def _sort_key(name: str) -> tuple[int, bool, int]:
    """Return a checkpoint's number, whether it is a regular (not interim) one, and its step."""
    *_, number, _, step = name.removesuffix(INTERIM).split("_")
    return int(number), not name.endswith(INTERIM), int(step)


def _read(folder: Path) -> Checkpoint:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        version, hashes = int(manifest["format_version"]), [manifest["sha256"][name] for name in (STATE, ARRAYS)]
    except (OSError, ValueError, LookupError, TypeError):
        raise Damaged(f"{MANIFEST} is missing or unreadable") from None
    if not 1 <= version <= FORMAT_VERSION:
        raise UsageError(
            f"{folder} has format version {version}, and this rltf reads up to {FORMAT_VERSION}; upgrade rltf"
        )
    files = read_verified(folder / STATE, hashes[0]), read_verified(folder / ARRAYS, hashes[1])
    try:
        return Checkpoint(folder, migrate(unpack(*files), version), version)
    except (ValueError, LookupError) as error:
        raise Damaged(f"it does not follow the format ({error})") from None
