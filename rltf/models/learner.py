"""Makes many of a model's updates in one TensorFlow call, since a call costs more than a small update."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rltf.backend import tf
from rltf.errors import UsageError
from rltf.memory import Transitions
from rltf.models.encoder import Encoder
from rltf.models.model import Model
from rltf.models.xla_cache import shared


class Learned(NamedTuple):
    metrics: dict[str, tuple[float, float]]  # for each name, its sum and the number of updates that reported it
    acting: np.ndarray  # the acting network's new parameters
    errors: np.ndarray | None  # [updates, batch], if the batches have importance weights


class Learner:
    """`target_period` is the number of updates from one `update_target` to the next."""

    def __init__(self, model: Model, encoder: Encoder, target_period: int) -> None:
        self._model, self._encoder, self._target_period = model, encoder, target_period
        self._compiled: Any = None
        self._structure: dict[str, Any] = {}
        self._names: list[str] = []

    def load(self, batches: Transitions) -> list[tf.Tensor]:
        """Batches [updates, batch, ...] as `learn` takes them. Their shapes never change, so they are traced once."""
        columns = {name: column for name, column in batches._asdict().items() if column is not None}
        self._structure = self._structure or tf.nest.map_structure(lambda _: 0, columns)
        return [tf.constant(array) for array in tf.nest.flatten(columns)]

    def learn(self, batches: list[tf.Tensor], count: int, step: int, entering: Callable[[], None]) -> Learned:
        """Update on the first `count` of the batches, with the schedules as of `step`.

        `entering` is called when only TensorFlow's work, which frees the GIL, is left.
        """
        scheduled = [schedule.value(step) for schedule, _ in self._model.schedules.values()]
        # One tensor, since each costs microseconds while the other thread waits.
        dials = tf.constant(np.concatenate([[count, *scheduled], self._encoder.affine.ravel()], dtype=np.float32))
        entering()
        if self._compiled is None:
            self._compiled = self._compile([dials, *batches])
        totals, acting, *errors = self._compiled(dials, *batches)
        metrics = dict(zip(self._names, totals.numpy().tolist(), strict=True))
        return Learned(metrics, acting.numpy(), errors[0].numpy()[:count] if errors else None)

    def _compile(self, tensors: list[tf.Tensor]) -> Callable[..., Any]:
        model, engine = self._model, self._model.plan.engine

        def block(dials: tf.Tensor, *columns: tf.Tensor) -> list[tf.Tensor]:
            count, scheduled, affine = tf.split(dials, [1, len(model.schedules), -1])
            count, affine = tf.cast(count[0], tf.int32), tf.reshape(affine, self._encoder.affine.shape)

            def batch(index: Any) -> Transitions:
                return Transitions(**tf.nest.pack_sequence_as(self._structure, [column[index] for column in columns]))

            with tf.device(model.plan.device):
                for index, (_, variable) in enumerate(model.schedules.values()):
                    variable.assign(scheduled[index])
                loop = self._eager_loop if engine == "eager" else self._traced_loop
                totals, *errors = loop(batch, affine, count, columns[0].shape[0])
                return [totals, model.acting.variable.read_value(), *errors]

        if engine == "eager":
            return block
        traced = tf.function(block, jit_compile=engine == "xla", autograph=False).get_concrete_function(*tensors)
        return shared(traced) if engine == "xla" else traced

    def _traced_loop(
        self, batch: Callable[[Any], Transitions], affine: tf.Tensor, count: tf.Tensor, most: int
    ) -> list[tf.Tensor]:
        update = tf.function(self._update, autograph=False).get_concrete_function(batch(0), affine)
        reported, errors = update.structured_outputs
        self._names = sorted(reported)

        def body(index: tf.Tensor, totals: tf.Tensor, *all_errors: tf.Tensor) -> list[tf.Tensor]:
            reported, errors = update(batch(index), affine)
            totals += tf.stack([reported[name] for name in self._names])
            rows = zip(all_errors, errors, strict=True)
            return [index + 1, totals, *(tf.tensor_scatter_nd_update(table, [[index]], [row]) for table, row in rows)]

        start = [0, tf.zeros((len(self._names), 2)), *(tf.zeros((most, *row.shape)) for row in errors)]
        return tf.while_loop(lambda index, *_: index < count, body, start, parallel_iterations=1)[1:]

    def _eager_loop(
        self, batch: Callable[[Any], Transitions], affine: tf.Tensor, count: tf.Tensor, most: int
    ) -> list[tf.Tensor]:
        reports, errors = zip(*[self._update(batch(index), affine) for index in range(count)], strict=True)
        self._names = sorted(set().union(*reports))
        totals = tf.stack([sum(report[name] for report in reports if name in report) for name in self._names])
        return [totals, *map(tf.stack, zip(*errors, strict=True))]

    def _update(self, batch: Transitions, affine: tf.Tensor) -> tuple[dict[str, tf.Tensor], list[tf.Tensor]]:
        model = self._model
        model.reported, model.errors = {}, None
        obs, next_obs = (self._encoder(model.ops, stacks, affine) for stacks in (batch.obs, batch.next_obs))
        model.train_op(batch._replace(obs=obs, next_obs=next_obs))
        model.every(self._target_period, model.update_target)
        model.updates.assign_add(1)
        if batch.weight is not None and model.errors is None:
            raise UsageError("prioritised replay needs a loss that ends in self.replay_mean(batch, losses, errors)")
        return model.reported, [] if model.errors is None else [model.errors]
