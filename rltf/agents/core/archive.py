"""Saves an agent's state to checkpoints, restores it from them, and looks after the run's directory."""

import contextlib
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rltf.agents.core.collector import Collector
from rltf.agents.core.learner import Learner
from rltf.agents.core.setup import Setup
from rltf.backend import describe_runtime, tf
from rltf.distributed import SharedUsageError, world
from rltf.envs.layers import normalizers_among
from rltf.errors import RunError, UsageError
from rltf.memory import Store
from rltf.monitoring.monitor import Monitor
from rltf.monitoring.tensorboard import TensorBoard
from rltf.policies.stored import describe_policy
from rltf.runs.checkpoints import Checkpoint
from rltf.runs.directory import TENSORBOARD, RunDirectory
from rltf.runs.saved_run import SavedRun
from rltf.spaces import build_space
from rltf.state import State, Stateful

# Scores can be compared only while these stay the same.
_SCORE_SETTINGS = (
    *("env", "env_kwargs", "max_episode_steps"),
    *("eval_env", "eval_env_kwargs", "eval_episodes", "eval_step_limit"),
)


class Archive:
    """Writes and reads an agent's checkpoints. `directory` is where it logs, and is locked; None without one."""

    def __init__(self, setup: Setup, learner: Learner, collector: Collector, monitor: Monitor) -> None:
        self._setup, self._learner, self._collector, self._monitor = setup, learner, collector, monitor
        self._model, self._actor, self._memory = learner.model, learner.actor, learner.memory
        self._policy, self._progress, self._note = learner.run.policy, learner.run.progress, learner.run.note
        self._config, self._environments, self._ranks = setup.config, collector.environments, world()
        self._user_state = Stateful()
        self.directory: RunDirectory | None = None
        self.saved_step = 0  # of the newest checkpoint in the run's own directory
        self._tensorboard: TensorBoard | None = None
        self._fresh = False  # whether this agent started a new run in the directory
        self._loading: SavedRun | None = None  # a loaded run whose buffer and logs are not yet read
        self._best: State | None = None
        # Directories whose newest checkpoint this agent wrote or came from, and which it may therefore add to.
        self._known: dict[Path, tuple[str | None, RunDirectory]] = {}

    @contextlib.contextmanager
    def including(self, user_state: Stateful) -> Iterator[None]:
        """Within this context, also save and load `user_state`: the attributes that an agent names in its `saved`."""
        outer, self._user_state = self._user_state, user_state
        try:
            yield
        finally:
            self._user_state = outer

    def restore(self, saved: SavedRun | None) -> None:
        """Load a new agent's state from the `saved` run, or only its networks from the run that `load_model` names."""
        if saved and saved.checkpoint:
            self._load(saved)
        elif self._setup.source:
            self._start_from(self._setup.source)

    def open_directory(self, saved: SavedRun | None, directory: RunDirectory | None) -> None:
        """Open the run directory: the resumed run's, `directory`, or a new one. All checks come before any write."""
        self.finish_loading()
        self.require_same_on_all_ranks()
        if saved and saved.in_place and saved.checkpoint:
            self._collector.resume()
            self.directory = saved.directory
            with self.writing():
                saved.directory.write_config(self._setup.config_file())
                self._rewind_logs(saved)
                saved.directory.drop_recordings(after=self._progress.step)
        elif saved and saved.in_place:
            self._start_in(saved.directory, locked=True)
        else:
            self._start_in(directory or RunDirectory.create_default(self._setup.agent_type.name, self._setup.env_name))
        assert self.directory
        self.directory.on_move = self._note_move
        if self._config.tensorboard and self._ranks.leads:
            settings = {"agent": self._setup.agent_type.name} | self._config.model_dump(mode="json")
            with self.writing():
                folder = self.directory.path / TENSORBOARD
                self._tensorboard = TensorBoard(folder, self._progress.step, settings, continues=not self._fresh)

    def _note_move(self) -> None:
        assert self.directory
        self._note(f"The run's directory has been moved; the run goes on in {self.directory.path}.")
        for name, log in self._monitor.logs.items():
            log.path = self.directory.path / name

    def require_same_on_all_ranks(self, **more: Any) -> None:
        """Refuse ranks whose settings, steps or first weights differ. They would wait for each other, or drift apart.

        Weights are compared only at step 0, since different CPUs round differently and that should not end a run.
        """
        if self._ranks.size == 1:
            return
        own = self._config.model_dump(mode="json")
        own["the step (which damage to a checkpoint can cause)"] = self._progress.step
        first_weights = None if self._progress.step else zlib.crc32(self._actor.parameters.tobytes())
        everyone = self._ranks.gather(own | more | {"weights": first_weights})
        for rank, theirs in enumerate(everyone):
            for name in (name for name, value in everyone[0].items() if theirs.get(name) != value):
                if name == "weights":
                    raise SharedUsageError(f"rank {rank} has other weights than rank 0; give network= as a function")
                raise SharedUsageError(
                    f"{name} is {everyone[0][name]} on rank 0, but {theirs.get(name)} on rank {rank}"
                )
        if not all(self._ranks.gather(self._best is not None)):  # One rank's part of it was damaged.
            self._best = None

    def _start_from(self, source: SavedRun) -> None:
        """Start from another run's networks and normalisers."""
        assert source.checkpoint
        state = source.checkpoint.state
        observations, actions = (build_space(state["spaces"][name]) for name in ("observation", "action"))
        self._environments.require_compatible(observations, actions, f"the run in {source.directory.given}")
        self._setup.require_fit(state["config"], self._config.fixed_by("network"), source)
        try:
            self._load_model(source.checkpoint, networks_only=True)
        except UsageError as error:
            raise UsageError(
                f"the {source.config.agent} run in {source.directory.given} does not serve: {error}"
            ) from None
        if differences := self._setup.differences_from(source):
            self._note(f"These settings differ from those of the run in {source.directory.given}: {differences}.")
        self._environments.training.load_wrapper_states(normalizers_among(state["envs"]["wrappers"]))

    def _load(self, saved: SavedRun) -> None:
        """Load a checkpoint. The buffer, logs and environments are restored only when training or saving needs them."""
        assert saved.checkpoint
        state = saved.checkpoint.state
        self._load_model(saved.checkpoint, networks_only=saved.acting_only)
        self._progress.load_state_dict(state["training"])
        self._monitor.load_state_dict(state["monitor"])
        if not saved.acting_only:
            self._collector.explorer.load_state_dict(state["explorer"])
            self._learner.load_state_dict(state["learner"])
            self._user_state.load_state_dict(state["agent"])
        self._collector.pending, self._policy.step = state["envs"], state["step"]
        self._loading, self.saved_step = saved, state["step"]
        if not saved.best:
            self._known[saved.directory.path] = saved.identity, saved.directory

    def finish_loading(self) -> None:
        """Restore a loaded run's buffer, logs and best checkpoint, unless that has been done."""
        saved = self._loading
        if saved is None:
            return
        assert saved.checkpoint
        checkpoints, state = saved.directory.checkpoints, saved.checkpoint.state
        if (count := state.get("ranks", 1)) != self._ranks.size:
            launch = f"under mpiexec -n {count}" if count > 1 else "without mpiexec"
            raise UsageError(
                f"the run in {saved.directory.given} was made by {count} rank{'s' * (count > 1)}, and this is "
                f"{self._ranks.size}. Go on with it {launch}, or start a new run from its networks with --load-model."
            )
        self._memory.clear()  # An earlier try may have filled a part of it.
        rows_to_go = self._config.rows_to_go(self._progress.step)
        if saved.empty_buffer or "buffer" not in state:
            self._note("Going on with an empty buffer, so this resume is not exact.")
            self._memory.make_room(rows_to_go)
            self._learner.forget_experience()
            self._progress.rows_seen = 0
        else:
            self._memory.make_room(state["buffer"]["tail_start"] + 1 + rows_to_go)
            checkpoints.load_buffer(saved.checkpoint, self._memory.store)
            self._memory.load_state_dict(state["buffer"]["sampler"])
            checkpoints.written = saved.checkpoint.segments
        runtime = describe_runtime(self._model.plan)
        differences = "; ".join(
            name if name == "simd" else f"{name} was {state['runtime'][name]} and is {value}"
            for name, value in runtime.items()
            if state["runtime"].get(name, value) != value
        )
        if differences:
            self._note(f"This resume is not exact to the last bit, since the runtime differs: {differences}.")
        if not saved.in_place:
            with saved.directory.usable():
                self._rewind_logs(saved)
        try:
            best = checkpoints.newest(self._note, best=True)
        except UsageError:
            best = None
            self._note("The best checkpoint is damaged; the next evaluation will replace it.")
        self._best, self._loading = best.state if best else None, None

    def _start_in(self, directory: RunDirectory, locked: bool = False) -> None:
        """Lock `directory`, write a first checkpoint to it, and log there from now on."""
        if not locked:
            directory.lock()
            try:
                directory.require_unused()
            except UsageError:
                directory.unlock()
                raise
        self.directory, self._fresh = directory, not locked
        try:
            self._write_run(directory)
        except UsageError:
            self.discard()
            raise
        with self.writing():
            for name, log in self._monitor.logs.items():
                log.attach(directory.path / name)

    def save(self, path: str | Path) -> Path:
        directory = RunDirectory(path)
        self.finish_loading()
        self.require_same_on_all_ranks()
        if self.directory and self.directory.is_same(directory):
            return self._checkpoint(self.directory)
        identity, directory = self._known.get(directory.path, (None, directory))
        if identity is None or directory.checkpoints.identity() != identity:
            directory.require_unused()
        directory.lock()
        try:
            checkpoint = self._write_run(directory)
            with directory.writing():
                for name, log in self._monitor.logs.items():
                    log.copy_to(directory.path / name)
            self._known[directory.path] = directory.checkpoints.identity(), directory
        finally:
            directory.unlock()
        return checkpoint

    def checkpoint(self) -> Path | None:
        return self._checkpoint(self.directory) if self.directory else None

    def snapshot(self) -> State:
        """Return everything that a checkpoint holds besides the buffer."""
        return self._state() | {"envs": self._collector.state_dict()}

    def write_interim(self, state: State, store: Store) -> None:
        """Write a snapshot as a checkpoint that the next one replaces, and that displaces no regular one."""
        if self.directory:
            self._write(self.directory, state, store, interim=True)

    def keep_if_best(self, score: float, longest: int = 0, cut_short: bool = False) -> None:
        """Keep the current state as the best checkpoint if `score` beats the best, or cannot be compared with it.

        Two scores cannot be compared if one's episodes were `cut_short` at fewer steps than the other's `longest`.
        """
        best = self._best
        changed = best is not None and (
            self._evaluation_changed(best)
            or (best.get("cut_short", False) and longest > best["longest"])
            or (cut_short and best.get("longest", 0) > longest)
        )
        if changed:
            former = " The former one stays in checkpoints/." * bool(self.directory)
            self._note(f"Evaluation has changed, so the best checkpoint is chosen afresh.{former}")
        if best is None or changed or score > best["score"]:
            self._best = self._state() | {
                "score": score,
                "longest": longest,
                "cut_short": cut_short,
                "envs": {"steps": self._progress.step, "wrappers": self._collector.wrapper_states()},
            }
            if self.directory:
                with self.writing():
                    self.directory.checkpoints.write_best(self._best, keep_former=changed)

    def _evaluation_changed(self, state: State) -> bool:
        """Return whether a checkpoint was scored with other settings, or with Python objects for other keywords."""
        own = self._setup.config_file()
        objects = set(own.objects).symmetric_difference(state.get("origin", {}).get("objects", own.objects))
        names = *_SCORE_SETTINGS, *self._config.code_settings
        return any(name in objects or state["config"].get(name) != own.settings.get(name) for name in names)

    def write_tensorboard(self, row: dict[str, float]) -> None:
        """Write a row of statistics and the current weights to TensorBoard, if that is on."""
        if self._tensorboard:
            with self.writing():
                self._tensorboard.add(self._progress.step, row, self._model.trained_tensors())

    def write_recording(self, step: int, name: str, arrays: dict[str, np.ndarray]) -> None:
        """Write arrays for the user to look at to the run's recordings/ folder."""
        if self.directory:
            self.directory.write_recording(step, name, arrays)
        else:
            self._note("Recordings are not kept, since this agent has no model_dir.")

    def writing(self) -> contextlib.AbstractContextManager[None]:
        return self.directory.writing() if self.directory else contextlib.nullcontext()

    def discard(self) -> bool:
        """After a usage error, delete a new run that has not finished a round. Return whether it was deleted."""
        if not (self.directory and self._fresh and not self._progress.step) or self._ranks.size > 1:
            return False
        self.close()
        if self._tensorboard:
            self._tensorboard.path.unlink(missing_ok=True)
        self.directory.remove_run()
        self.directory = None
        return True

    def close(self) -> None:
        for log in self._monitor.logs.values():
            log.close()
        if self._tensorboard:
            with contextlib.suppress(OSError):  # Every event was flushed when it came.
                self._tensorboard.close()
        if self.directory:
            self.directory.unlock()

    def _write_run(self, directory: RunDirectory) -> Path:
        """Write the config and the checkpoints. Logs come after, since a run with a config and no logs can restart."""
        with directory.writing():
            directory.write_config(self._setup.config_file())
            directory.write_meta(describe_runtime(self._model.plan))
            if self._best:
                directory.checkpoints.write_best(self._best)
        return self._checkpoint(directory)

    def _checkpoint(self, directory: RunDirectory) -> Path:
        return self._write(directory, self.snapshot(), self._memory.store)

    def _write(self, directory: RunDirectory, state: State, store: Store, interim: bool = False) -> Path:
        with directory.writing():
            for log in self._monitor.logs.values():
                log.sync()
            path = directory.checkpoints.write(
                state, store, self._memory.state_dict(), self._config.keep_checkpoints, interim
            )
        if directory is self.directory:
            self.saved_step = state["step"]
        return path

    def _state(self) -> State:
        step, model = self._progress.step, self._model.state_dict()
        for name, part in model.items():
            if not all(np.isfinite(values).all() for values in tf.nest.flatten(part) if isinstance(values, np.ndarray)):
                raise RunError(f"at step {step}, the model's {name} holds a NaN or infinite number; it was not saved")
        file, policy = self._setup.config_file(), None
        if self._model.acts_as_its_policy_type and self._model.settings is self._config:
            weights = self._model.name_of(self._model.acting)
            policy = describe_policy(self._policy, weights, self._model.policy_architecture)
        return {
            "step": step,
            "ranks": self._ranks.size,
            "config": self._config.model_dump(mode="json"),
            "origin": {"agent": file.agent, "objects": file.objects, "imports": file.settings["imports"]},
            "spaces": self._environments.spaces,
            "runtime": describe_runtime(self._model.plan),
            "model": model,
            "encoder": self._actor.encoder.state_dict(),
            "policy": policy,
            "explorer": self._collector.explorer.state_dict(),
            "learner": self._learner.state_dict(),
            "agent": self._user_state.state_dict(),
            "training": self._progress.state_dict(),
            "monitor": self._monitor.state_dict(),
        }

    def _load_model(self, checkpoint: Checkpoint, networks_only: bool) -> None:
        state = checkpoint.state
        if unsaved := self._model.load_state_dict(state["model"], networks_only, format_1=checkpoint.version == 1):
            self._note(
                f"The checkpoint has nothing for these parts of the model, which start afresh: {', '.join(unsaved)}."
            )
        self._actor.encoder.load_state_dict(state["encoder"])
        self._model.after_loading(state["config"], self._setup.given if self._setup.source else ())
        self._progress.loaded_schedule_steps = state["config"]["schedule_steps"]
        self._actor.publish(self._model.acting.variable.numpy())

    def _rewind_logs(self, saved: SavedRun) -> None:
        for name, log in self._monitor.logs.items():
            if lacking := log.rewind(saved.directory.path / name, saved.in_place):
                kept = " What it held is kept as .bak." * saved.in_place
                self._note(f"{name} lacks {lacking} of its rows, or has another format.{kept}")
