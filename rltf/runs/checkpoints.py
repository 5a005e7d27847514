"""The checkpoints of one run. docs/checkpoints.md gives the format."""

import json
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rltf.errors import UsageError
from rltf.memory import PrioritizedReplayBuffer
from rltf.memory.store import StepStore
from rltf.monitoring.files import TEMPORARY, replacing, sync_folder
from rltf.runs.segments import Damaged, Segment, Segments, digest, read_verified
from rltf.runs.serialize import pack, unpack
from rltf.state import State

FORMAT_VERSION = 1
MANIFEST, STATE, ARRAYS = "manifest.json", "state.json", "arrays.npz"
EMPTY_BUFFER_OFFER = "To go on with an empty replay buffer, add --empty-buffer (in Python, empty_buffer=True)."


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    state: State

    @property
    def segments(self) -> list[Segment]:
        return self.state["buffer"]["segments"] if "buffer" in self.state else []


class Checkpoints:
    """Folders are named `[best_]<number>_step_<step>`. The highest number is the newest."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._segments = Segments(folder / "buffer")
        self.written: list[Segment] = []  # the segments of the checkpoint that the next one continues

    def write(self, state: State, store: StepStore, keep: int) -> Path:
        """Add a checkpoint, and then prune all but the newest `keep`."""
        self.folder.mkdir(exist_ok=True)
        # The newest row stays out of the shared segments: a restore may yet close its episode as truncated.
        sealed = max(store.head - 1, 0)
        segments = self._segments.write(store, sealed, self.written)
        buffer = {"segments": segments, "tail_start": sealed, "tail": store.export_rows(sealed, store.head)}
        if isinstance(store, PrioritizedReplayBuffer):
            buffer["priorities"] = store.state_dict()
        path = self._write("", state | {"buffer": buffer}, keep)
        self.written = segments
        self._segments.keep_only(segment for folder in self._folders("") for segment in _segments_of(folder))
        return path

    def write_best(self, state: State) -> None:
        self._write("best_", state, keep=1)

    def newest(
        self, note: Callable[[str], None], *, best: bool = False, with_buffer: bool = False
    ) -> Checkpoint | None:
        """The newest whole checkpoint, or None if there is none at all."""
        problems: list[str] = []
        offer = ""
        for folder in reversed(self._folders("best_" if best else "")):
            checkpoint = None
            try:
                checkpoint = _read(folder)
                if with_buffer:
                    self._segments.verify(checkpoint.segments)
            except Damaged as damage:
                problems.append(f"Checkpoint {folder.name} is damaged: {damage}.")
                offer = offer or (f" {EMPTY_BUFFER_OFFER}" if checkpoint else "")
                continue
            if offer and not checkpoint.state["step"]:
                break  # Starting over would throw away sound networks.
            for problem in problems:
                note(f"{problem} Using {folder.name} instead.")
            return checkpoint
        if problems:
            raise UsageError(f"{self.folder} has no whole checkpoint to go on from. {problems[0]}{offer}")
        return None

    def load_buffer(self, checkpoint: Checkpoint, store: StepStore) -> None:
        try:
            self._segments.load(checkpoint.segments, store)
        except Damaged as damage:
            raise UsageError(f"cannot go on from {checkpoint.folder}: {damage}. {EMPTY_BUFFER_OFFER}") from None
        buffer = checkpoint.state["buffer"]
        if len(buffer["tail"]["end"]):
            store.import_rows(buffer["tail_start"], buffer["tail"])
        if isinstance(store, PrioritizedReplayBuffer) and "priorities" in buffer:
            store.load_state_dict(buffer["priorities"])

    def identity(self) -> str | None:
        """Changes whenever a checkpoint is added."""
        manifests = [folder / MANIFEST for folder in self._folders("")[-1:]]
        return next((f"{path.parent.name} {digest(path.read_bytes())}" for path in manifests if path.exists()), None)

    def _write(self, prefix: str, state: State, keep: int) -> Path:
        self.folder.mkdir(exist_ok=True)
        for leftover in self.folder.glob(f"{TEMPORARY}*"):
            shutil.rmtree(leftover)
        older = self._folders(prefix)
        path = self.folder / f"{prefix}{_number(older[-1]) + 1 if older else 0:06}_step_{state['step']}"
        temporary = path.with_name(TEMPORARY + path.name)
        files = dict(zip((STATE, ARRAYS), pack(state), strict=True))
        manifest = {"format_version": FORMAT_VERSION, "sha256": {name: digest(data) for name, data in files.items()}}
        try:
            temporary.mkdir()
            for name, data in (files | {MANIFEST: json.dumps(manifest, indent=2).encode()}).items():
                with replacing(temporary / name) as file:
                    file.write(data)
            sync_folder(temporary)
            temporary.rename(path)
        finally:
            shutil.rmtree(temporary, ignore_errors=True)
        sync_folder(self.folder)
        for folder in older[: max(len(older) + 1 - keep, 0)]:
            shutil.rmtree(folder.rename(folder.with_name(TEMPORARY + folder.name)))  # never half there
        return path

    def _folders(self, prefix: str) -> list[Path]:
        found = [path for path in self.folder.glob("*_step_*") if re.fullmatch(rf"{prefix}\d+_step_\d+", path.name)]
        return sorted(found, key=_number)


def _number(folder: Path) -> int:
    return int(folder.name.split("_")[-3])


def _read(folder: Path) -> Checkpoint:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        version, hashes = int(manifest["format_version"]), [manifest["sha256"][name] for name in (STATE, ARRAYS)]
    except (OSError, ValueError, LookupError, TypeError):
        raise Damaged(f"{MANIFEST} is missing or unreadable") from None
    if version != FORMAT_VERSION:
        raise UsageError(
            f"{folder} has format version {version}, and this rltf reads version {FORMAT_VERSION}; upgrade rltf"
        )
    files = read_verified(folder / STATE, hashes[0]), read_verified(folder / ARRAYS, hashes[1])
    try:
        return Checkpoint(folder, unpack(*files))
    except (ValueError, LookupError) as error:
        raise Damaged(f"it does not follow the format ({error})") from None


def _segments_of(folder: Path) -> list[str]:
    try:
        return [segment["sha256"] for segment in json.loads((folder / STATE).read_bytes())["buffer"]["segments"]]
    except (OSError, ValueError, LookupError, TypeError):
        return []  # Damaged, so it needs none.
