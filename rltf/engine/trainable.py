"""The base class of models: gradient steps, metrics, schedules and checkpoints."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from rltf.backend import Plan, mean_over_ranks, tf
from rltf.errors import UsageError
from rltf.networks import TensorOps, Weights
from rltf.optimizers.network_optimizer import NetworkOptimizer, apply_gradients
from rltf.schedules import Schedule
from rltf.state import Registry, State, is_peak, is_plain, is_stateful

Metrics = dict[str, Any]


class Trainable(ABC):
    """Every network and optimizer that a model makes is checkpointed, wherever the model keeps it.

    So is any attribute that is a `tf.Variable` or has a `state_dict`, also inside lists and dicts.
    """

    acting: Weights  # the network that the policy gets a copy of

    def __init__(self, plan: Plan) -> None:
        self.plan, self.ops, self.registry = plan, TensorOps(plan), Registry()
        self.schedules: dict[str, tuple[Schedule, tf.Variable]] = {}
        self.reported: dict[str, tf.Tensor] = {}  # by name, [value, 1], or [0, 0] if this update did not report it
        self.errors: tf.Tensor | None = None  # this update's TD errors, for prioritised replay
        self.stopping: tf.Tensor | None = None  # whether to skip the call's remaining updates
        self.updates = tf.Variable(0, dtype=tf.int64, trainable=False)  # the number of updates before this one

    @abstractmethod
    def train_op(self, batch: Any) -> None:
        """Make one gradient update."""

    @abstractmethod
    def update_target(self) -> None:
        """Move the target networks towards the trained ones."""

    def minimize(self, batch: Any, losses: Mapping[NetworkOptimizer, Callable[[Any], tf.Tensor]]) -> None:
        """Take a gradient step on each optimizer's loss, all from the same parameters. Log the losses and norms."""
        with tf.GradientTape(persistent=True) as tape:
            values = {optimizer: loss(batch) for optimizer, loss in losses.items()}
        for name, value in apply_gradients(tape, values).items():
            self.report(name, value)

    def report(self, name: str, values: tf.Tensor) -> None:
        """From inside an update, log the mean of `values`, or their maximum if the name ends in _max."""
        value = tf.reduce_max(values) if is_peak(name) else tf.reduce_mean(values)
        self.reported[name] = tf.stack([tf.cast(value, tf.float32), 1.0])

    def stop_above(self, value: tf.Tensor, limit: float) -> None:
        """From inside an update, skip the call's remaining updates if `value`, averaged over ranks, exceeds `limit`."""
        self.stopping = mean_over_ranks([value])[0] > limit

    def every(self, period: int, work: Callable[[], None], otherwise: Callable[[], None] = lambda: None) -> None:
        """From inside an update, call `work` in every `period`-th update, and `otherwise` in the rest.

        `otherwise` may report only metrics that `work` reports too.
        """
        if period == 1:
            return work()
        outer, errors, names = self.reported, self.errors, list[str]()

        def branch(do: Callable[[], None]) -> tuple[Metrics, list[tf.Tensor]]:
            self.reported, self.errors = {}, None
            do()
            names.extend(self.reported)
            return dict.fromkeys(names, tf.zeros(2)) | self.reported, [] if self.errors is None else [self.errors]

        reported, new = tf.cond((self.updates + 1) % period == 0, lambda: branch(work), lambda: branch(otherwise))
        self.reported, self.errors = outer | reported, new[0] if new else errors

    def trained_tensors(self) -> dict[str, np.ndarray]:
        """Return the parameters of every trained network, keyed by "network/tensor"."""
        state, parts = self.state_dict(), self._parts().items()
        trained = [name for name, part in parts if isinstance(part, Weights) and part.variable.trainable]
        return {f"{name}/{key}": tensor for name in trained for key, tensor in state[name].items()}

    def name_of(self, part: Any) -> str:
        """Return the key of a part in `state_dict`."""
        return next(name for name, held in self._parts().items() if held is part)

    def state_dict(self) -> State:
        with self.plan.on_device():
            return {
                name: np.asarray(part.numpy()) if isinstance(part, tf.Variable) else part.state_dict()
                for name, part in self._parts().items()
            }

    def load_state_dict(self, state: State, networks_only: bool = False, format_1: bool = False) -> list[str]:
        """Load the state. `format_1` saved only direct attributes, so then return the names of the parts it lacks."""
        unsaved = [name for name in self._parts() if format_1 and name not in state and not name.isidentifier()]
        for name, part in self._parts().items():
            if name in unsaved or (networks_only and (isinstance(part, NetworkOptimizer) or part is self.updates)):
                continue
            try:
                with self.plan.on_device():
                    part.assign(state[name]) if isinstance(part, tf.Variable) else part.load_state_dict(state[name])
            except KeyError:
                raise UsageError(f"the saved model has nothing for this one's {name}") from None
            except UsageError as error:
                raise UsageError(f"the saved {name} does not fit: {error}") from None
        return unsaved

    def _parts(self) -> dict[str, Any]:
        """Return everything that holds state, keyed by its shortest attribute path, or else by its creation number."""
        seen, parts = {id(variable) for _, variable in self.schedules.values()}, {}
        reachable = sorted(_walk(vars(self)), key=lambda found: found[0].count("/"))
        for name, part in [*reachable, *((f"part {number}", part) for number, part in self.registry.parts.items())]:
            if (isinstance(part, tf.Variable) or is_stateful(part)) and id(part) not in seen:
                seen.add(id(part))
                parts[name] = part
        return parts


def _walk(container: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield every item of nested containers with its path. A key that is an object is replaced by its position."""
    for index, (key, item) in enumerate(container.items() if isinstance(container, dict) else enumerate(container)):
        key = key if is_plain(key) else f"#{index}"
        yield from _walk(item, f"{path}{key}/") if isinstance(item, dict | list | tuple) else [(f"{path}{key}", item)]
