"""What every agent offers its user, and the parts that it joins to do so."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np

from rltf.agents.core.algorithm import Algorithm
from rltf.agents.core.archive import Archive
from rltf.agents.core.callbacks import Callbacks
from rltf.agents.core.collector import Collector
from rltf.agents.core.environments import Environments
from rltf.agents.core.evaluation import DEFAULT_STEP_LIMIT, Evaluation, Moment, OnStep
from rltf.agents.core.evaluator import Evaluator
from rltf.agents.core.history import History, push, remember
from rltf.agents.core.pretraining import pretrain
from rltf.agents.core.progress import Progress
from rltf.agents.core.setup import Setup
from rltf.agents.core.training import Training
from rltf.backend import MOST_THREADS, make_plan, require_unforked, tf
from rltf.distributed import world
from rltf.envs.base import Envs
from rltf.envs.demonstrations import Demonstrations, read_demonstrations
from rltf.envs.observations import Frames, batch_size
from rltf.errors import RunError, UsageError
from rltf.machine import core_shortage
from rltf.models import Model
from rltf.models.actor import Actor
from rltf.models.cloning import Cloned, CloningSettings
from rltf.models.encoder import Encoder
from rltf.models.sizes import explaining_exhaustion, require_networks, require_updates
from rltf.monitoring.console import Console
from rltf.monitoring.monitor import Monitor
from rltf.networks import Architecture, Inputs
from rltf.networks.layers import Style
from rltf.runs.directory import RunDirectory
from rltf.runs.saved_run import SavedRun
from rltf.settings import check_count, label
from rltf.streams import Streams


class Agent(Algorithm):
    """An algorithm joined to its environments, the loop and a run directory.

    Args:
        env: an id, a function that makes an environment, an environment, or a vector environment.
        model_dir: where to log and checkpoint; True for a new directory under trained_models. Without it, nothing
            is written until `save`.
        config: a TOML file of settings.
        preset: False to skip the environment's preset, or the name of another.
        verbose: 0 is silent.
        saved: for `rltf.load`.
        keywords: settings, named as the flags are but with underscores, and the objects in `object_names`.
    """

    def __init__(
        self,
        env: Any = None,
        *,
        model_dir: str | Path | bool | None = None,
        config: str | Path | None = None,
        preset: bool | str = True,
        verbose: int = 1,
        saved: SavedRun | None = None,
        **keywords: Any,
    ) -> None:
        self.ranks, self.console = world(), Console(verbose)
        self.setup = Setup(type(self), {"env": env, **keywords}, config, preset, saved, self.console.note)
        directory = RunDirectory(model_dir) if isinstance(model_dir, str | Path) else None
        if directory:
            directory.require_unused()
        with explaining_exhaustion(self.setup.config, UsageError):
            self.environments = Environments(self.setup, self.action_type)
        self.config: Any = self.setup.config
        self.shared_streams = Streams(self.config.seed)  # the same on every rank
        self.streams = self.shared_streams.of_rank(self.ranks.rank)
        self._predict_rng, self._closed, self._updates_fit = self.streams.generator("predict"), False, False

        self.progress, self.monitor = Progress(self.config.n_envs, Callbacks(self)), Monitor()
        common = self.environments, self.progress, self.console
        self.collector = Collector(self, self.config, self.streams, *common)
        self.archive = Archive(self, self.setup, self.collector, self.monitor, *common)
        self.evaluator = Evaluator(self, self.setup, self.collector, self.environments, self.console)
        self.training = Training(self, self.config, self.collector, self.archive, self.monitor, self.evaluate, *common)
        try:
            with explaining_exhaustion(self.config, UsageError):
                self._start(saved, directory or bool(model_dir))
        except BaseException:
            self.close()
            raise

    def train(self, steps: int | None = None, callbacks: Any = ()) -> Self:
        """Train to `max_steps`, or for `steps` more. It ends at the first hand-over at or past that count."""
        self._require_open()
        require_unforked()
        self._require_updates_fit()
        self._note_cores()
        with explaining_exhaustion(self.config, RunError, tf.errors.ResourceExhaustedError):
            self.training.run(None if steps is None else check_count("steps", steps, least=0), callbacks or ())
        return self

    def predict(
        self,
        obs: Any,
        state: History = None,
        episode_start: Any = None,
        deterministic: bool = True,
        *,
        action_mask: Any = None,
    ) -> tuple[Any, History]:
        """Actions in the environment's own space for one raw observation or a batch, and the state to pass next."""
        stacks, single = self._stack(obs, state, episode_start, action_mask)
        actions, recurrent_state = self.act(stacks, None if deterministic else self._predict_rng)
        actions = self.environments.actions.to_env(actions)
        return actions[0] if single else actions, remember(stacks, recurrent_state)

    def value(self, obs: Any, state: History = None, *, action_mask: Any = None) -> Any:
        """The policy's expected return, in the environment's reward units. `state` is as for `predict`."""
        stacks, single = self._stack(obs, state, None, action_mask)
        values = self.model.value(self.inputs(stacks)).numpy()
        return float(values[0]) if single else values

    def q_value(self, obs: Any, action: Any, state: History = None) -> Any:
        """The expected return of taking `action`, given in the environment's own space, and following the policy."""
        stacks, single = self._stack(obs, state, None, None)
        values = self.model.q_value(
            self.inputs(stacks), self.environments.actions.from_env(action, batch_size(stacks))
        ).numpy()
        return float(values[0]) if single else values

    def action_probability(
        self, obs: Any, actions: Any = None, state: History = None, *, action_mask: Any = None
    ) -> Any:
        """The probability of each of `actions`, or for a Box its density in the environment's units.

        Without `actions`, the probability of every value, laid out as a mask is; for a MultiBinary, of each bit's 1.
        """
        stacks, single = self._stack(obs, state, None, action_mask)
        spec, count = self.environments.actions, batch_size(stacks)
        if spec.counts:
            found = spec.pick_probabilities(self.probabilities(stacks), actions)
        else:
            given = np.zeros((count, spec.size), np.float32) if actions is None else spec.from_env(actions, count)
            found = spec.density(self.model.log_densities(self.inputs(stacks), given).numpy())
            if actions is None:
                raise UsageError("continuous actions have a density and no probabilities: pass the actions too")
        return found[0] if single else found

    def pretrain(self, path: str | Path, **settings: Any) -> Cloned:
        """Clone the behaviour in an .npz file. `epochs`, `batch_size`, `lr` and `validation` replace their settings."""
        self._require_open()
        if self.training.running:
            raise UsageError("pretrain() cannot be called while this agent is training")
        given = {f"pretrain_{name}": value for name, value in settings.items()}
        checked = CloningSettings.check(given).model_dump(include=set(given))
        demonstrations = self._read_demonstrations(path)
        self.training.mend()
        cloned = self._clone(demonstrations, self.config.model_copy(update=checked))
        with self.ranks.together():
            self.archive.checkpoint()
        return cloned

    def evaluate(
        self,
        episodes: int = 10,
        *,
        seed: int | None = None,
        deterministic: bool = True,
        stopping: Callable[[], bool] = bool,
        on_step: OnStep | None = None,
        on_episode: Callable[[list[Moment]], None] | None = None,
        default_limit: int = DEFAULT_STEP_LIMIT,
    ) -> Evaluation:
        """Play whole episodes, leaving training untouched. The same `seed` gives the same starts.

        `on_step` is called before each step, and `on_episode` is given each one's steps. `default_limit` ends an
        episode if the environment has no time limit and `eval_step_limit` is 0.
        """
        self._require_open()
        if self.setup.single_env:
            self.training.mend()
        return self.evaluator.run(episodes, seed, deterministic, stopping, on_step, on_episode, default_limit)

    def save(self, path: str | Path) -> Path:
        """Write the whole run, for `rltf.load`, and return the checkpoint. Another run there is never overwritten."""
        self._require_open()
        with self.ranks.together(self.config.test_ranks):
            self.training.mend()
            return self.archive.save(path)

    def stop(self) -> None:
        """End `train` at this hand-over, or the next."""
        self.training.stop_requested = True

    def log(self, key: str, value: float) -> None:
        """Add a statistic of your own. The next row shows the mean of the values given since the last."""
        self.monitor.add(key, value)

    def close(self) -> None:
        """Release the directory, the buffer, and the environments that the agent made. It can still predict."""
        self._closed = True
        self.archive.close()
        self.environments.close()
        self.drop_memory()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise UsageError(
            "an agent cannot be pickled or copied, since it holds environments, files and TensorFlow's functions. "
            "Write it with agent.save(DIR), and make each copy, in this process or another, with rltf.load(DIR)"
        )

    def inputs(self, stacks: Frames) -> Inputs:
        with self.model.plan.on_device():
            return super().inputs(stacks)

    @property
    def envs(self) -> Envs:
        """The training environments, with `call`, `get_attr` and `set_attr`."""
        if self.collector.pending is not None:
            self.archive.finish_loading()
            self.collector.resume()
        return self.environments.training

    @property
    def model_dir(self) -> Path | None:
        return self.archive.directory.given if self.archive.directory else None

    @property
    def env_name(self) -> str:
        return self.setup.env_name

    def _start(self, saved: SavedRun | None, directory: RunDirectory | bool) -> None:
        """Wrong input is found before TensorFlow is imported if it can be, and always before anything is written."""
        config, fresh = self.config, not (saved and saved.checkpoint)
        writes = bool(directory or (saved and saved.in_place))
        self.setup.require_directory(writes)
        require_networks(config, self.environments.observations, self.environments.actions)
        if writes:
            require_unforked()
        if writes or not saved:
            self._require_updates_fit()
            self.environments.open(self.console.note)
            self.memory  # noqa: B018
        elif not saved.acting_only and "env" in {*self.setup.chosen, *self.setup.objects}:
            self.environments.training  # noqa: B018
        demonstrations = self._read_demonstrations(config.pretrain) if fresh and config.pretrain else None
        self.encoder = Encoder(self.environments.observations, config)
        self.model = self._build_model()
        with self.model.plan.on_device():
            self.actor = Actor(self.model, self.encoder)
            self.build()
            self.archive.take_state(saved)
        if demonstrations:
            self._clone(demonstrations, config)
        if writes:
            self.training.require_rates(config.max_steps)
            self.archive.take_directory(saved, directory)

    def _build_model(self) -> Model:
        config, objects, inputs = self.config, self.setup.objects, self.encoder.shape
        weights = config.weight_count(inputs.vector)
        choices = config.engine, config.precision, config.threads
        plan = make_plan(config.update_size * weights, bool(inputs.images), bool(config.state_size), *choices)
        style = Style(config.activation, config.layer_norm)
        architecture = Architecture(inputs, style, self.shared_streams, objects.get("network"))
        spaces = self.environments.observations, self.environments.actions
        return objects.get("model_type", self.model_type)(config, architecture, *spaces, plan, self.setup.opt_confs)

    def _read_demonstrations(self, path: str | Path) -> Demonstrations:
        needs_starts = self.config.obs_hist_len > 1 or self.config.state_size > 0
        spaces = self.environments.observations, self.environments.actions
        return read_demonstrations(path, *spaces, needs_starts=needs_starts)

    def _clone(self, demonstrations: Demonstrations, settings: CloningSettings) -> Cloned:
        rng = self.shared_streams.generator("cloning")
        require_unforked()
        with self.model.plan.on_device():
            cloned = pretrain(self.model, self.encoder, demonstrations, settings, rng, self.console.say)
            self.actor.publish(self.model.acting.variable.numpy())
        self.pretrained = True
        return cloned

    def _stack(self, obs: Any, state: History, episode_start: Any, mask: Any) -> tuple[Frames, bool]:
        frames, single = self.environments.observations.batch(obs, mask)
        return push(state, frames, episode_start, self.config.obs_hist_len, self.config.state_size), single

    def _require_updates_fit(self) -> None:
        """Check once, since afterwards the process holds that memory itself."""
        if not self._updates_fit:
            require_updates(self.config, self.environments.observations, self.environments.actions)
        self._updates_fit = True

    def _note_cores(self) -> None:
        config, threads = self.config, self.model.plan.threads
        if config.threads not in (0, threads):
            self.console.note(
                f"{label('threads')} is {config.threads}, but TensorFlow had already started with {threads}."
            )
        learner = MOST_THREADS if self.encoder.shape.images else 1
        if shortage := core_shortage(max(config.env_workers, 1) + max(learner, config.threads)):
            self.console.note(shortage)

    def _require_open(self) -> None:
        if self._closed:
            raise UsageError("this agent is closed; load its run again to train, evaluate or save it")
