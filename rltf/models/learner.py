"""Makes many of a model's updates in one TensorFlow call, since a call costs more than a small update."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rltf.backend import tf
from rltf.memory import Transitions
from rltf.models.encoder import Encoder
from rltf.models.model import Model


class Learned(NamedTuple):
    metrics: dict[str, tuple[float, float]]  # for each name, its sum and the number of updates that reported it
    acting: np.ndarray  # the acting network's new parameters


class Learner:
    """`target_period` is the number of updates from one `update_target` to the next."""

    def __init__(self, model: Model, encoder: Encoder, target_period: int) -> None:
        self._model, self._encoder, self._target_period = model, encoder, target_period
        self._compiled: Any = None
        self._names: list[str] = []

    def learn(self, batches: Transitions, count: int, step: int, entering: Callable[[], None]) -> Learned:
        """Update on the first `count` of `batches`, whose shapes never change, so that they are traced once.

        Schedules are read at `step`. `entering` is called when only TensorFlow's work, which frees the GIL, is left.
        """
        scheduled = np.array([schedule.value(step) for schedule, _ in self._model.schedules.values()], np.float32)
        arrays = [*tf.nest.flatten(batches), self._encoder.affine, scheduled, np.int32(count)]
        tensors = [tf.constant(array) for array in arrays]
        if self._compiled is None:
            entering()
            self._compiled = self._compile(batches, tensors)
        entering()
        totals, acting = self._compiled(*tensors)
        return Learned(dict(zip(self._names, totals.numpy().tolist(), strict=True)), acting.numpy())

    def _compile(self, example: Transitions, tensors: list[tf.Tensor]) -> Callable[..., Any]:
        structure = tf.nest.map_structure(lambda _: 0, example)
        model, engine = self._model, self._model.plan.engine
        update: Any = self._update if engine == "eager" else tf.function(self._update, autograph=False)

        def block(*tensors: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            *columns, affine, scheduled, count = tensors
            with tf.device(model.plan.device):
                for index, (_, variable) in enumerate(model.schedules.values()):
                    variable.assign(scheduled[index])

                def batch(index: Any) -> Transitions:
                    return tf.nest.pack_sequence_as(structure, [column[index] for column in columns])

                if engine == "eager":
                    rows = [update(batch(index), affine) for index in range(count)]
                    self._names = sorted(set().union(*rows))
                    totals = tf.stack([sum(row[name] for row in rows if name in row) for name in self._names])
                else:
                    self._names = sorted(update.get_concrete_function(batch(0), affine).structured_outputs)

                    def body(index: tf.Tensor, totals: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                        reported = update(batch(index), affine)
                        return index + 1, totals + tf.stack([reported[name] for name in self._names])

                    start = (0, tf.zeros((len(self._names), 2)))
                    totals = tf.while_loop(lambda index, _: index < count, body, start, parallel_iterations=1)[1]
                return totals, model.acting.variable.read_value()

        if engine == "eager":
            return block
        return tf.function(block, jit_compile=engine == "xla", autograph=False).get_concrete_function(*tensors)

    def _update(self, batch: Transitions, affine: tf.Tensor) -> dict[str, tf.Tensor]:
        model = self._model
        model.reported = {}
        obs, next_obs = (self._encoder(model.ops, stacks, affine) for stacks in (batch.obs, batch.next_obs))
        model.train_op(batch._replace(obs=obs, next_obs=next_obs))
        model.every(self._target_period, model.update_target)
        model.updates.assign_add(1)
        reported, model.reported = model.reported, {}
        return reported
