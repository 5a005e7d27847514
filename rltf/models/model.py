"""What every model offers to the agent that trains it."""

from __future__ import annotations

import copy
import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rltf.backend import Plan, mean_over_ranks, tf
from rltf.envs.actions import ActionSpec
from rltf.envs.observations import ObservationSpec
from rltf.errors import UsageError
from rltf.memory import Transitions
from rltf.models.sizes import require_weights
from rltf.networks import Architecture, Inputs, Network, Weights
from rltf.networks.ops import Array, Ops, TensorOps
from rltf.optimizers import OptimizerConf
from rltf.optimizers.descent import Descent, descend
from rltf.schedules import Schedule, run_schedule
from rltf.state import State, is_stateful

Metrics = dict[str, Any]

# The methods that agents call outside a traced function. A subclass's own are run on the plan's device too.
_EAGER = (
    "value",
    "q_value",
    "log_densities",
    "probabilities",
    "statistics",
    "attention_maps",
    "reset_deviation",
)


def on_device(method: Callable[..., Any]) -> Callable[..., Any]:
    """Run a model's method on the device of its plan."""

    @functools.wraps(method)
    def placed(model: Model, *arguments: Any, **keywords: Any) -> Any:
        with model.plan.on_device():
            return method(model, *arguments, **keywords)

    return placed


class Model(ABC):
    """Networks and the update that trains them.

    Every attribute that is a `tf.Variable` or has a `state_dict`, as `Weights` and optimizers do, is checkpointed.

    Args:
        settings: the agent's config.
        architecture: the shape of the observations, and what all networks have in common.
        observations, actions: the spaces. `self.actions` is the size of a continuous action, or of its one-hot form.
        plan: how TensorFlow is to run it.
        opt_confs: the user's own optimizer configs, by keyword: `actor_opt_conf`, `critic_opt_conf`, `opt_conf`.
    """

    acting: Weights  # the network that the env thread gets a copy of
    noise_draws = 0  # standard normal vectors that an update needs for each transition, as `batch.noise`

    def __init_subclass__(cls) -> None:
        for name in _EAGER:
            if inspect.isfunction(method := vars(cls).get(name)):
                setattr(cls, name, on_device(method))

    def __init__(
        self,
        settings: Any,
        architecture: Architecture,
        observations: ObservationSpec,
        actions: ActionSpec,
        plan: Plan,
        opt_confs: Mapping[str, OptimizerConf] | None = None,
    ) -> None:
        self.settings, self.architecture, self.actions = settings, architecture, actions.size
        self.observations = observations
        self.action_spec: Any = actions
        self.schedules: dict[str, tuple[Schedule, tf.Variable]] = {}
        self.reported: dict[str, tf.Tensor] = {}  # each [value, 1], or [0, 0] if this update has none
        self.errors: tf.Tensor | None = None
        self.stopping: tf.Tensor | None = None
        self._opt_confs = opt_confs or {}
        self._rng = architecture.streams.generator("weights")
        self.plan = plan
        self.ops = TensorOps(plan)
        with plan.on_device():
            self.updates = tf.Variable(0, dtype=tf.int64, trainable=False)  # made before the current one
            self.build()

    @abstractmethod
    def build(self) -> None:
        """Make the networks and optimizers."""

    @abstractmethod
    def train_op(self, batch: Any) -> None:
        """Make one gradient update."""

    @abstractmethod
    def update_target(self) -> None:
        """Move the target networks towards the trained ones."""

    @abstractmethod
    def best_action(self, ops: Ops, outputs: Array, obs: Inputs) -> Array:
        """The deterministic policy, from the outputs of the acting network."""

    @abstractmethod
    def q_value(self, obs: Inputs, action: tf.Tensor) -> tf.Tensor:
        """The expected return of each action, [batch], in the environment's reward units."""

    @on_device
    def value(self, obs: Inputs) -> tf.Tensor:
        """The policy's expected return, [batch], in the environment's reward units."""
        return self.q_value(obs, self.best_action(self.ops, self.acting(obs), obs))

    def log_densities(self, obs: Inputs, action: tf.Tensor) -> tf.Tensor:
        """Of each entry of continuous actions under the stochastic policy, in the policy's units."""
        raise UsageError("this agent's policy is deterministic, so its actions have no probability")

    def cloning_loss(self, obs: Inputs, action: tf.Tensor, continues: Any = None) -> tuple[tf.Tensor, Any]:
        """How far the policy is from each demonstrated action, [batch], and any recurrent state after the step."""
        return tf.reduce_mean(tf.square(self.best_action(self.ops, self.acting(obs), obs) - action), axis=1), None

    def statistics(self, reference: Any) -> Metrics:
        """Numbers to log about a batch that stays fixed through the run."""
        return {}

    def weights(self, network: Network) -> Weights:
        """Freshly initialised parameters for a network."""
        require_weights(network.layout.size, self.settings, self.observations, self.action_spec)
        return Weights(network, network.layout.initial(self._rng), self.ops)

    def scheduled(self, name: str, schedule: float | str | Schedule) -> tf.Variable:
        """A logged variable that follows a schedule. A Python number would be frozen into the traced update."""
        schedule = run_schedule(schedule, self.settings)
        self.schedules[name] = schedule, tf.Variable(schedule.value(0), dtype=tf.float32, trainable=False)
        return self.schedules[name][1]

    def optimizer(self, name: str, weights: Weights, lr: float | str, keyword: str = "") -> Descent:
        """The optimizer for `weights`: the user's `keyword`, by default `<name>_opt_conf`, or else the settings'."""
        keyword = keyword or f"{name}_opt_conf"
        settings = self.settings
        conf = copy.copy(self._opt_confs.get(keyword)) or OptimizerConf(settings.optimizer, run_schedule(lr, settings))
        conf.clip_norm = conf.clip_norm or settings.clip_norm
        conf.clip_global_norm = conf.clip_global_norm or settings.clip_global_norm
        rate = self.scheduled(keyword.removesuffix("opt_conf") + "lr", conf.lr_schedule)
        return Descent(name, conf, weights.variable, weights.layout, rate)

    def minimize(self, batch: Any, losses: Mapping[Descent, Callable[[Any], tf.Tensor]]) -> None:
        """Step each optimizer down its loss, all from the same parameters. Logs the losses and gradient norms."""
        with tf.GradientTape(persistent=True) as tape:
            values = {descent: loss(batch) for descent, loss in losses.items()}
        for name, value in descend(tape, values).items():
            self.report(name, value)

    def replay_mean(self, batch: Transitions, losses: tf.Tensor, errors: tf.Tensor) -> tf.Tensor:
        """The mean of each transition's loss. Under prioritised replay it is weighted, and `errors` set priorities."""
        if batch.weight is None:
            return tf.reduce_mean(losses)
        self.errors = tf.stop_gradient(errors)
        return tf.reduce_mean(batch.weight * losses)

    def report(self, name: str, values: tf.Tensor) -> None:
        """From inside an update, log the mean of `values`; or their largest, if the name ends in _max."""
        value = tf.reduce_max(values) if is_peak(name) else tf.reduce_mean(values)
        self.reported[name] = tf.stack([tf.cast(value, tf.float32), 1.0])

    def stop_above(self, value: tf.Tensor, limit: float) -> None:
        """From inside an update, make it the last one on these batches if `value`, a mean over one, is too large."""
        self.stopping = mean_over_ranks([value])[0] > limit

    def every(self, period: int, work: Callable[[], None], otherwise: Callable[[], None] = lambda: None) -> None:
        """From inside an update, do `work` in each `period`-th one. `otherwise` may report nothing that it does not."""
        if period == 1:
            return work()
        outer, errors, names = self.reported, self.errors, list[str]()

        def branch(do: Callable[[], None]) -> tuple[Metrics, list[tf.Tensor]]:
            self.reported, self.errors = {}, None
            do()
            names.extend(self.reported)
            return dict.fromkeys(names, tf.zeros(2)) | self.reported, [] if self.errors is None else [self.errors]

        reported, own = tf.cond((self.updates + 1) % period == 0, lambda: branch(work), lambda: branch(otherwise))
        self.reported, self.errors = outer | reported, own[0] if own else errors

    @on_device
    def trained_tensors(self) -> dict[str, np.ndarray]:
        """The parameters of every network that is trained, as network/tensor."""
        networks = {
            name: part for name, part in self._parts().items() if isinstance(part, Weights) and part.variable.trainable
        }
        return {f"{name}/{key}": tensor for name, part in networks.items() for key, tensor in part.state_dict().items()}

    @on_device
    def state_dict(self) -> State:
        return {
            name: np.asarray(part.numpy()) if isinstance(part, tf.Variable) else part.state_dict()
            for name, part in self._parts().items()
        }

    @on_device
    def load_state_dict(self, state: State, networks_only: bool = False) -> None:
        for name, part in self._parts().items():
            if networks_only and (isinstance(part, Descent) or part is self.updates):
                continue
            try:
                part.assign(state[name]) if isinstance(part, tf.Variable) else part.load_state_dict(state[name])
            except KeyError:
                raise UsageError(f"the saved model has nothing for this one's {name}") from None
            except UsageError as error:
                raise UsageError(f"the saved {name} does not fit: {error}") from None

    def _parts(self) -> dict[str, Any]:
        """The attributes that hold state, each under the first name that it was given."""
        seen = {id(variable) for _, variable in self.schedules.values()}
        parts = {}
        for name, part in vars(self).items():
            if (isinstance(part, tf.Variable) or is_stateful(part)) and id(part) not in seen:
                seen.add(id(part))
                parts[name] = part
        return parts


def is_peak(name: str) -> bool:
    return name.endswith("_max")


def mean_and_std(**arrays: tf.Tensor) -> Metrics:
    metrics: Metrics = {}
    for name, values in arrays.items():
        metrics |= {f"{name}_mean": tf.reduce_mean(values), f"{name}_std": tf.math.reduce_std(values)}
    return metrics
