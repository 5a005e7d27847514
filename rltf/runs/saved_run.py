"""A run on disk, opened to act with or to go on from."""

from pathlib import Path

from rltf.errors import UsageError
from rltf.monitoring import LOG_FILES
from rltf.runs.checkpoints import Checkpoint
from rltf.runs.config_file import ConfigFile
from rltf.runs.directory import CONFIG, RunDirectory
from rltf.runs.migrations import FORMAT_VERSION


class SavedRun:
    """`in_place` takes the directory's lock and checks the buffer too. Otherwise nothing there is touched.

    `checkpoint` is None only for a run in place that died before its first one, and so starts over.
    `recorded` holds the checkpoint's settings, which stand in for any that `config` lacks.
    `acting_only` says that it will not train, and so does without the user's optimizer configs and noise.
    `together` says that all ranks open it, and must take the same checkpoint.
    """

    def __init__(
        self,
        path: str | Path,
        *,
        best: bool = False,
        in_place: bool = False,
        empty_buffer: bool = False,
        acting_only: bool = False,
        together: bool = False,
    ) -> None:
        self.directory = RunDirectory(path)
        self.best, self.in_place, self.empty_buffer, self.acting_only = best, in_place, empty_buffer, acting_only
        self._together = together or in_place
        self.notes: list[str] = []
        self.directory.require_run()
        if best and in_place:
            raise UsageError(
                "the best checkpoint cannot be continued in place, over what came after it; choose another model_dir"
            )
        if in_place:
            self.directory.lock()
        try:
            with self.directory.usable():
                self.identity = None if best else self.directory.checkpoints.identity()
                self.checkpoint = self._find()
            self.recorded = self.checkpoint.state["config"] if self.checkpoint else {}
            self.config = self._read_config()
        except BaseException:
            self.directory.unlock()
            raise

    @property
    def has_plain_policy(self) -> bool:
        """Whether `restore_policy` can build the run's policy, which then needs none of the user's code."""
        assert self.checkpoint
        users_own = ":" in self.config.agent or {"model_type", "network"} & set(self.config.objects)
        return bool(self.checkpoint.state["policy"]) and not (self.checkpoint.version == 1 and users_own)

    def pin(self, path: Path) -> None:
        """Copy what `load_model` takes, as it was when opened, for several runs to start from while this trains on."""
        assert self.checkpoint
        copy = RunDirectory(path)
        with copy.writing():
            copy.path.mkdir(exist_ok=True)
            copy.checkpoints.write_without_buffer(self.checkpoint.state)
            copy.write_config(self.config)

    def _find(self) -> Checkpoint | None:
        with_buffer = self.in_place and not self.empty_buffer
        options = {"best": self.best, "with_buffer": with_buffer, "together": self._together}
        run, newest = self.directory.given, self.directory.checkpoints.newest
        if checkpoint := newest(self.notes.append, **options):
            return checkpoint
        if self.best:
            raise UsageError(f"{run} has no best checkpoint: the run has made no periodic evaluation")
        if checkpoint := newest(self.notes.append, best=True, together=self._together):
            if self.in_place:
                raise UsageError(
                    f"{run} holds only its best checkpoint, which cannot be continued in place; "
                    "to go on from it, name a new model_dir (--model-dir)"
                )
            self.notes.append(f"Using the best checkpoint, since {run} holds no other.")
            self.best = True
        elif not self.in_place or any((self.directory.path / name).exists() for name in LOG_FILES):
            raise UsageError(f"{run} has no checkpoint")
        return checkpoint

    def _read_config(self) -> ConfigFile:
        path, origin = self.directory.given / CONFIG, self.checkpoint.origin if self.checkpoint else {}
        file = ConfigFile.read(path, self.recorded | origin)
        lacking = [name for name in self.recorded if name not in file.settings]
        if lacking and self.checkpoint and self.checkpoint.version == FORMAT_VERSION:  # An older run had fewer.
            more = f" and {len(lacking) - 1} more settings" * (len(lacking) > 1)
            self.notes.append(f"{path} lacks {lacking[0]}{more}; the checkpoint's values are used.")
        imports = {name: value for name, value in (self.recorded | origin).items() if name == "imports"}
        # `objects` comes before the settings, and is left out when empty, so it can be lost only along with them all.
        objects = file.objects if file.settings else origin.get("objects", file.objects)
        return ConfigFile(imports | file.settings, file.agent or origin.get("agent", ""), objects)
