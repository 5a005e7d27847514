"""A run on disk, opened to act with or to resume."""

from pathlib import Path

from rltf.errors import UsageError
from rltf.monitoring import LOG_FILES
from rltf.runs.checkpoints import Checkpoint
from rltf.runs.config_file import ConfigFile
from rltf.runs.directory import CONFIG, RunDirectory
from rltf.runs.migrations import FORMAT_VERSION

SAMPLING = {"noise_sigma", "epsilon", "initial_std"}  # An edit of config.toml changes a policy only by these settings.


class SavedRun:
    """A run's newest (or best) checkpoint and its config file.

    Args:
        in_place: lock the directory and verify the replay buffer, to train on there. Otherwise it is only read.
        acting_only: the run will not train, so the user's optimizer configs and noise objects are not needed.
        together: all MPI ranks are opening the run, and must take the same checkpoint.

    Attributes:
        checkpoint: None only for an `in_place` run that died before its first checkpoint, and so starts over.
        recorded: the checkpoint's settings, which stand in for any that `config` lacks.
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
                self.checkpoint = self._find_checkpoint()
            self.recorded = self.checkpoint.state["config"] if self.checkpoint else {}
            self.config = self._read_config()
        except BaseException:
            self.directory.unlock()
            raise

    @property
    def has_plain_policy(self) -> bool:
        """Whether `restore_policy` can build the run's policy, which then needs none of the user's code."""
        assert self.checkpoint
        custom = ":" in self.config.agent or {"model_type", "network"} & set(self.config.objects)
        edited = any(
            self.config.settings.get(name, was) != was for name, was in self.recorded.items() if name in SAMPLING
        )
        return bool(self.checkpoint.state["policy"]) and not edited and not (self.checkpoint.version == 1 and custom)

    def pin(self, path: Path) -> None:
        """Copy the checkpoint, without its buffer, so that several runs start from it even if this run trains on."""
        assert self.checkpoint
        copy = RunDirectory(path)
        with copy.writing():
            copy.path.mkdir(exist_ok=True)
            copy.checkpoints.write_without_buffer(self.checkpoint.state)
            copy.write_config(self.config)

    def _find_checkpoint(self) -> Checkpoint | None:
        with_buffer = self.in_place and not self.empty_buffer
        run, newest = self.directory.given, self.directory.checkpoints.newest
        if checkpoint := newest(self.notes.append, best=self.best, with_buffer=with_buffer, together=self._together):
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
        if lacking and self.checkpoint and self.checkpoint.version == FORMAT_VERSION:  # Older formats had fewer.
            more = f" and {len(lacking) - 1} more settings" * (len(lacking) > 1)
            self.notes.append(f"{path} lacks {lacking[0]}{more}; the checkpoint's values are used.")
        imports = {name: value for name, value in (self.recorded | origin).items() if name == "imports"}
        # `objects` is written before the settings, so a truncated file that still has a setting has not lost it.
        objects = file.objects if file.settings else origin.get("objects", file.objects)
        return ConfigFile(imports | file.settings, file.agent or origin.get("agent", ""), objects)
