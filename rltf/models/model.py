"""What every model offers to the agent that trains it."""

from __future__ import annotations

import copy
import functools
import inspect
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar

from rltf.backend import Plan, tf
from rltf.engine.sizes import require_weights
from rltf.engine.trainable import Metrics, Trainable
from rltf.errors import UsageError
from rltf.memory import Transitions
from rltf.models.settings import ModelSettings
from rltf.networks import Architecture, Array, Inputs, Network, Ops, Weights
from rltf.optimizers import OptimizerConf
from rltf.optimizers.network_optimizer import NetworkOptimizer
from rltf.policies.policy import Policy
from rltf.schedules import Schedule, run_schedule
from rltf.spaces import ActionSpec, ObservationSpec

# Agents call these methods outside any traced function, so a subclass's versions are wrapped in `on_device`.
_EAGER_METHODS = ("value", "q_value", "log_densities", "statistics", "attention_maps", "after_loading")


def on_device(method: Callable[..., Any]) -> Callable[..., Any]:
    """Run a model's method on the device of its plan."""

    @functools.wraps(method)
    def placed(model: Model, *arguments: Any, **keywords: Any) -> Any:
        with model.plan.on_device():
            return method(model, *arguments, **keywords)

    return placed


class Model(Trainable):
    """Networks and the update that trains them. A subclass supplies `build`, `train_op`, `update_target` and `q_value`.

    `build` sets `self.acting`, the network that acts. With a `policy_type`, that is `self.policy_weights()`.
    Without one, it is any network, and the subclass also supplies `best_action`.

    Args:
        settings: the agent's config.
        architecture: the shape of the observations, and what all networks have in common.
        observations, actions: the spaces. `self.action_dim` is the size of a continuous action, or of its one-hot form.
        plan: the engine, precision and device that TensorFlow runs it with.
        opt_confs: the user's own optimizer configs, by keyword: `actor_opt_conf`, `critic_opt_conf`, `opt_conf`.
    """

    policy_type: ClassVar[type[Policy]] = Policy
    noise_draws = 0  # standard normal vectors that an update needs for each transition, as `batch.noise`

    def __init_subclass__(cls) -> None:
        for name in _EAGER_METHODS:
            if inspect.isfunction(method := vars(cls).get(name)):
                setattr(cls, name, on_device(method))

    def __init__(
        self,
        settings: ModelSettings,
        architecture: Architecture,
        observations: ObservationSpec,
        actions: ActionSpec,
        plan: Plan,
        opt_confs: Mapping[str, OptimizerConf] | None = None,
    ) -> None:
        self.settings, self.architecture, self.action_dim = settings, architecture, actions.size
        self.observations, self.action_spec = observations, actions
        self._opt_confs, self._rng = opt_confs or {}, architecture.streams.generator("weights")
        self._policy_network: Network | None = None
        self.policy_architecture = architecture  # as of `policy_weights`, since a model may change it between networks
        with plan.on_device():
            super().__init__(plan)
            self.build()

    @abstractmethod
    def build(self) -> None:
        """Make the networks and optimizers."""

    def best_action(self, ops: Ops, outputs: Array, obs: Inputs) -> Array:
        """Return the deterministic policy's actions, from the outputs of the acting network."""
        return self.policy_type.best_action(ops, outputs, obs)

    @abstractmethod
    def q_value(self, obs: Inputs, action: tf.Tensor) -> tf.Tensor:
        """The expected return of each action, [batch], in the environment's reward units."""

    @on_device
    def value(self, obs: Inputs) -> tf.Tensor:
        """The policy's expected return, [batch], in the environment's reward units."""
        return self.q_value(obs, self.best_action(self.ops, self.acting(obs), obs))

    def log_densities(self, obs: Inputs, action: tf.Tensor) -> tf.Tensor:
        """Return the log-density of each dimension of continuous actions, in the policy's units."""
        raise UsageError("this agent's policy is deterministic, so its actions have no probability")

    def cloning_loss(self, obs: Inputs, action: tf.Tensor, continues: Any = None) -> tuple[tf.Tensor, Any]:
        """Return the behaviour cloning loss of each demonstrated action, [batch], and any next recurrent state."""
        return tf.reduce_mean(tf.square(self.best_action(self.ops, self.acting(obs), obs) - action), axis=1), None

    def after_loading(self, settings: Mapping[str, Any], given: Collection[str]) -> None:
        """Called after loading a run that had these `settings`. `given` names those that the user has set this time."""

    def statistics(self, reference: Any) -> Metrics:
        """Return metrics to log for a reference batch, which stays fixed through the run."""
        return {}

    def weights(self, network: Network) -> Weights:
        """Return freshly initialised parameters for a network."""
        require_weights(network.layout.size, self.settings, self.observations, self.action_spec)
        return Weights(network, network.layout.initial(self._rng), self.ops, self.registry)

    def policy_weights(self, network: Network | None = None) -> Weights:
        """Make weights for the network of `policy_type`, or for a `network` that only adds heads to that."""
        self._policy_network = network or self.policy_type.network(self.settings, self.architecture, self.action_spec)
        self.policy_architecture = self.architecture
        return self.weights(self._policy_network)

    @property
    def acts_as_its_policy_type(self) -> bool:
        """Whether `policy_type` can rebuild the policy from a checkpoint, without the model."""
        customized = type(self).best_action is not Model.best_action or self.architecture.network is not None
        return self.acting.network is self._policy_network and not customized

    def scheduled(self, name: str, schedule: float | str | Schedule) -> tf.Variable:
        """Return a logged variable that follows a schedule. A Python number would be frozen into the traced update."""
        schedule = run_schedule(schedule, self.settings)
        self.schedules[name] = schedule, tf.Variable(schedule.value(0), dtype=tf.float32, trainable=False)
        return self.schedules[name][1]

    def optimizer(self, name: str, weights: Weights, lr: float | str, keyword: str = "") -> NetworkOptimizer:
        """Make an optimizer from the user's config `keyword` (by default `<name>_opt_conf`), or from the settings."""
        keyword = keyword or f"{name}_opt_conf"
        settings = self.settings
        conf = copy.copy(self._opt_confs.get(keyword)) or OptimizerConf(settings.optimizer, run_schedule(lr, settings))
        conf.clip_norm = conf.clip_norm or settings.clip_norm
        conf.clip_global_norm = conf.clip_global_norm or settings.clip_global_norm
        rate = self.scheduled(keyword.removesuffix("opt_conf") + "lr", conf.lr_schedule)
        optimizer = NetworkOptimizer(name, conf, weights.variable, weights.layout, rate)
        self.registry.add(optimizer)
        return optimizer

    def replay_mean(self, batch: Transitions, losses: tf.Tensor, errors: tf.Tensor) -> tf.Tensor:
        """Return the mean of `losses`. Prioritised replay weights it, and takes `errors` as the new priorities."""
        if batch.weight is None:
            return tf.reduce_mean(losses)
        self.errors = tf.stop_gradient(errors)
        return tf.reduce_mean(batch.weight * losses)


def mean_and_std(**arrays: tf.Tensor) -> Metrics:
    metrics: Metrics = {}
    for name, values in arrays.items():
        metrics |= {f"{name}_mean": tf.reduce_mean(values), f"{name}_std": tf.math.reduce_std(values)}
    return metrics
