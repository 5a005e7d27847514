"""The base class of all agents: the methods that users call, and the code that builds an agent's parts."""

import contextlib
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from rltf.agents.core.archive import Archive
from rltf.agents.core.cloning import BehaviourCloning, CloningResult
from rltf.agents.core.collector import Collector
from rltf.agents.core.config import AgentConfig, CloningSettings
from rltf.agents.core.environments import Environments
from rltf.agents.core.evaluation import Evaluation, Evaluator, OnEpisode, OnStep
from rltf.agents.core.explorer import Explorer, RunContext
from rltf.agents.core.learner import Learner
from rltf.agents.core.progress import Progress
from rltf.agents.core.schedule_length import require_rates
from rltf.agents.core.setup import Setup
from rltf.agents.core.training import Training
from rltf.backend import MAX_THREADS, make_plan, require_unforked, tf
from rltf.distributed import world
from rltf.engine.sizes import explaining_exhaustion, require_networks, require_updates
from rltf.envs.base import EnvBatch
from rltf.errors import RunError, UsageError, label
from rltf.machine import core_shortage
from rltf.memory import Memory, Store
from rltf.memory.datasets import read_demonstrations
from rltf.models import Model
from rltf.monitoring.console import Console
from rltf.monitoring.monitor import Monitor
from rltf.networks import Architecture, Style
from rltf.policies.encoder import Encoder
from rltf.policies.history import History
from rltf.policies.policy import Actor, Policy
from rltf.runs.directory import RunDirectory
from rltf.runs.saved_run import SavedRun
from rltf.settings import check_count
from rltf.spaces import ContinuousActions, Frames, MultiDiscreteActions, batch_size
from rltf.state import Stateful
from rltf.streams import RandomStreams

_PART_METHODS = {
    "policy (the model's policy_type)": "act probabilities",
    "explorer (see build_explorer)": "explore end_episode",
    "learner (see build_learner)": "begin_round can_learn collect learn hand_over take_in after_episodes "
    "after_evaluation forget_experience statistics",
}


class Agent(Stateful, ABC):
    """Builds a model, a policy, a memory, an explorer and a learner, and joins them to environments and a directory.

    A subclass sets `config_type`, `model_type` and `action_type`, and builds the memory, the explorer and the learner.
    No part holds the agent. A subclass's own attributes are checkpointed if its `saved` names them.

    Args:
        env: an id, a function that makes an environment, an environment, or a vector environment.
        model_dir: where to log and checkpoint; True for a new directory under trained_models. Without it, nothing
            is written until `save`.
        config: a TOML file of settings.
        preset: False to skip the environment's preset, or the name of another.
        verbose: 0 is silent.
        saved: the run to continue, which `rltf.load` passes.
        keywords: settings, named as the flags are but with underscores, and the objects in `object_names`.
    """

    name: ClassVar[str]
    config_type: ClassVar[type[AgentConfig]]
    model_type: ClassVar[type[Model]]
    action_type: ClassVar[Any]  # makes an ActionSpec from a space
    object_names: ClassVar[tuple[str, ...]] = ("model_type", "network")  # keywords that take Python objects

    def __init_subclass__(cls) -> None:
        """Refuse a method that only a part of an agent has, since nothing would call it here."""
        for part, names in _PART_METHODS.items():
            for name in vars(cls).keys() & names.split():
                raise UsageError(f"{cls.__name__}.{name} would never be called: it belongs in the agent's {part}")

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
        with explaining_exhaustion(self.setup.config, UsageError), contextlib.ExitStack() as undo:
            self.environments = Environments(self.setup)
            undo.callback(self.environments.close)
            self.config, self._closed, self._updates_fit = self.setup.config, False, False
            self.streams = RandomStreams(self.config.seed).of_rank(self.ranks.rank)
            writes = bool(directory or model_dir or (saved and saved.in_place))
            demonstrations = self._prepare(saved, writes)
            self._build_parts()
            undo.callback(self.archive.close)
            with self.model.plan.on_device(), self.archive.including(self):
                self.build()
                self.archive.restore(saved)
                if demonstrations:
                    self._clone(demonstrations, self.config)
                if writes:
                    require_rates(self.learner, self.config.max_steps)
                    self.archive.open_directory(saved, directory)
            undo.pop_all()

    @abstractmethod
    def build_memory(self) -> Memory:
        """Return the replay or rollout buffer, without allocating it. This is called before the model is built."""

    @abstractmethod
    def build_learner(self, run: RunContext) -> Learner: ...

    @abstractmethod
    def build_explorer(self, run: RunContext) -> Explorer: ...

    def build(self) -> None:
        """Override this to make anything else, after the parts are built and before a checkpoint is loaded."""

    def train(self, steps: int | None = None, callbacks: Any = ()) -> Self:
        """Train to `max_steps`, or for `steps` more steps. The last round is finished, so it may go a little over."""
        self._require_open()
        require_unforked()
        self._require_updates_fit()
        self._warn_about_cores()
        out_of_memory = tf.errors.ResourceExhaustedError
        with explaining_exhaustion(self.config, RunError, out_of_memory), self.archive.including(self):
            self.training.run(None if steps is None else check_count("steps", steps, least=0), callbacks or (), self)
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
        """Return the environment's action for a raw observation (or a batch), and the `state` for the next call."""
        return self.policy.predict(obs, state, episode_start, deterministic, action_mask=action_mask)

    def value(self, obs: Any, state: History = None, *, action_mask: Any = None) -> Any:
        """Return the policy's expected return, in the environment's reward units. `state` is as for `predict`."""
        stacks, single = self._stack(obs, state, action_mask)
        values = self.model.value(self.actor.inputs(stacks)).numpy()
        return float(values[0]) if single else values

    def q_value(self, obs: Any, action: Any, state: History = None) -> Any:
        """Return the expected return of taking `action`, in the environment's space, and then following the policy."""
        stacks, single = self._stack(obs, state)
        action = self.environments.actions.from_env(action, batch_size(stacks))
        values = self.model.q_value(self.actor.inputs(stacks), action).numpy()
        return float(values[0]) if single else values

    def action_probability(
        self, obs: Any, actions: Any = None, state: History = None, *, action_mask: Any = None
    ) -> Any:
        """Return the probability of each of `actions`, or for a Box its density in the environment's units.

        Without `actions`, return every discrete action's probability, in the layout of an action mask. For a
        MultiBinary space, that is the probability of each bit being 1.
        """
        stacks, single = self._stack(obs, state, action_mask)
        spec, count = self.environments.actions, batch_size(stacks)
        if isinstance(spec, MultiDiscreteActions):
            found = spec.pick_probabilities(self.policy.probabilities(stacks), actions)
        else:
            assert isinstance(spec, ContinuousActions)
            given = np.zeros((count, spec.size), np.float32) if actions is None else spec.from_env(actions, count)
            found = spec.density(self.model.log_densities(self.actor.inputs(stacks), given).numpy())
            if actions is None:
                raise UsageError("continuous actions have a density and no probabilities: pass the actions too")
        return found[0] if single else found

    def pretrain(self, path: str | Path, **settings: Any) -> CloningResult:
        """Run behaviour cloning on an .npz file. The keywords are `epochs`, `batch_size`, `lr` and `validation`."""
        self._require_open()
        if self.training.running:
            raise UsageError("pretrain() cannot be called while this agent is training")
        given = {f"pretrain_{name}": value for name, value in settings.items()}
        checked = CloningSettings.check(given).model_dump(include=set(given))
        demonstrations = self._read_demonstrations(path)
        self.training.recover()
        cloned = self._clone(demonstrations, self.config.model_copy(update=checked))
        with self.ranks.together(), self.archive.including(self):
            self.archive.checkpoint()
        return cloned

    def evaluate(
        self,
        episodes: int = 10,
        *,
        seed: int | None = None,
        deterministic: bool = True,
        on_step: OnStep | None = None,
        on_episode: OnEpisode | None = None,
    ) -> Evaluation:
        """Play whole episodes, leaving training untouched. The same `seed` gives the same starts.

        `on_step` is called before each step, and `on_episode` with the steps of each finished episode.
        """
        self._require_open()
        if self.setup.single_env:
            self.training.recover()
        return self.evaluator.evaluate(episodes, seed, deterministic, on_step, on_episode)

    def save(self, path: str | Path) -> Path:
        """Write the whole run, for `rltf.load`, and return the checkpoint. Another run there is never overwritten."""
        self._require_open()
        with self.ranks.together(self.config.test_ranks), self.archive.including(self):
            self.training.recover()
            return self.archive.save(path)

    def stop(self) -> None:
        """Make `train` return at the end of the current round."""
        self.training.stop_requested = True

    def log(self, key: str, value: float) -> None:
        """Log a statistic of your own. Each row of progress.csv has the mean of the values since the row before."""
        self.monitor.add(key, value)

    def close(self) -> None:
        """Release the directory, the buffer, and the environments that the agent made. It can still predict."""
        self._closed = True
        self.archive.close()
        self.environments.close()
        self.memory.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise UsageError(
            "an agent cannot be pickled or copied, since it holds environments, files and TensorFlow's functions. "
            "Write it with agent.save(DIR) and make each copy with rltf.load(DIR). "
            "agent.policy can be pickled, unless it calls a method of your own agent or model"
        )

    @property
    def step(self) -> int:
        """The number of steps taken up to the end of the last round, summed over the environments."""
        return self.progress.step

    @property
    def updates(self) -> int:
        return self.learner.updates

    @property
    def envs(self) -> EnvBatch:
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

    def _prepare(self, saved: SavedRun | None, writes: bool) -> Store | None:
        """Check the user's input and build the memory before TensorFlow is imported. Return any demonstrations."""
        config = self.config
        self.setup.require_directory(writes)
        require_networks(config, self.environments.observations, self.environments.actions)
        if writes:
            require_unforked()
        if writes or not saved:
            self._require_updates_fit()
            self.environments.open(self.console.note)
        elif not saved.acting_only and "env" in {*self.setup.chosen, *self.setup.objects}:
            self.environments.training  # noqa: B018
        self.memory = self.build_memory()
        if saved and saved.checkpoint:
            return None
        self.memory.make_room(config.rows_to_go(0))
        return self._read_demonstrations(config.pretrain) if config.pretrain else None

    def _build_parts(self) -> None:
        config, environments, console = self.config, self.environments, self.console
        spaces = environments.observations, environments.actions
        self.progress, self.monitor = Progress(config.n_envs), Monitor()
        self.encoder = Encoder(environments.observations, config)
        self.model = model = self._build_model()
        # A bound method ties the policy to the model, so it is taken only if the model has one of its own.
        best_action = (model.policy_type if type(model).best_action is Model.best_action else model).best_action
        with model.plan.on_device():
            acting = model.acting
            self.actor = Actor(self.encoder, acting.network, acting.variable.numpy(), best_action, model.plan)
        self.policy: Policy = model.policy_type(config, *spaces, self.actor, self.streams.generator("predict"))
        self.policy.user_predict = type(self).predict is not Agent.predict
        run = RunContext(self.policy, self.progress, self.streams, self.monitor.statistics, console.note)
        self.learner = self.build_learner(run)
        self.explorer = self.build_explorer(run)
        self.collector = Collector(self.explorer, self.memory.store, config, environments, console)
        self.archive = Archive(self.setup, self.learner, self.collector, self.monitor)
        self.evaluator = Evaluator(self.policy, self.setup, environments, console, self.collector)
        self.training = Training(self.learner, self.collector, self.monitor, self.archive, self.evaluator)

    def _build_model(self) -> Model:
        config, objects, inputs = self.config, self.setup.objects, self.encoder.shape
        weights = config.weight_count(inputs.vector)
        choices = config.engine, config.precision, config.threads
        plan = make_plan(config.update_size * weights, bool(inputs.images), bool(config.state_size), *choices)
        style = Style(config.activation, config.layer_norm)
        architecture = Architecture(inputs, style, RandomStreams(config.seed), objects.get("network"))
        spaces = self.environments.observations, self.environments.actions
        return objects.get("model_type", self.model_type)(config, architecture, *spaces, plan, self.setup.opt_confs)

    def _read_demonstrations(self, path: str | Path) -> Store:
        spaces = self.environments.observations, self.environments.actions
        return read_demonstrations(path, *spaces, self.config.obs_hist_len, self.config.state_size)

    def _clone(self, demonstrations: Store, settings: AgentConfig) -> CloningResult:
        rng = RandomStreams(self.config.seed).generator("cloning")  # the same on every rank
        require_unforked()
        # Every rank clones the same data, so no gradients are averaged.
        with self.model.plan.on_device(), self.ranks.alone():
            cloned = BehaviourCloning(self.model, self.encoder, demonstrations, settings).run(rng, self.console.say)
            self.actor.publish(self.model.acting.variable.numpy())
        self.explorer.pretrained = True
        return cloned

    def _stack(self, obs: Any, state: History, mask: Any = None) -> tuple[Frames, bool]:
        frames, single = self.environments.observations.batch(obs, mask)
        return self.policy.push(state, frames), single

    def _require_updates_fit(self) -> None:
        """Check that an update fits in RAM. This is done only once, since afterwards the process holds that memory."""
        if not self._updates_fit:
            require_updates(self.config, self.environments.observations, self.environments.actions)
        self._updates_fit = True

    def _warn_about_cores(self) -> None:
        config, threads = self.config, self.model.plan.threads
        if config.threads not in (0, threads):
            self.console.note(
                f"{label('threads')} is {config.threads}, but TensorFlow had already started with {threads}."
            )
        learner = MAX_THREADS if self.encoder.shape.images else 1
        if shortage := core_shortage(max(config.env_workers, 1) + max(learner, config.threads)):
            self.console.note(shortage)

    def _require_open(self) -> None:
        if self._closed:
            raise UsageError("this agent is closed; load its run again to train, evaluate or save it")
