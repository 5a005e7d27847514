"""Makes many of a model's updates in one TensorFlow call, since a call costs more than a small update."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from rltf.backend import tf
from rltf.engine.minibatches import Minibatches
from rltf.engine.tracing import arrays_of, map_arrays, with_arrays
from rltf.engine.trainable import Trainable
from rltf.engine.xla_cache import shared
from rltf.errors import UsageError
from rltf.memory import Transitions
from rltf.networks import Inputs, Ops
from rltf.state import is_peak

MAX_CALL_BYTES = 32_000_000  # Callers split their updates so that one call's observations stay below this.
_UPDATE_COUNT = "updates made"


class Preprocessor(Protocol):
    """What an update needs of `policies.encoder.Encoder`, which this layer cannot import."""

    affine: np.ndarray

    def __call__(self, ops: Ops, stacks: Any, affine: Any) -> Inputs: ...


class UpdateResult(NamedTuple):
    updates: int
    metrics: dict[str, tuple[float, float]]  # for each name, its sum and the number of updates that reported it
    errors: np.ndarray | None  # [updates, batch], if the batches have importance weights


class Updater:
    """Each update calls `train_op`, and every `target_period`-th one `update_target`. A `step` replaces both."""

    def __init__(
        self, model: Trainable, encoder: Preprocessor, step: Callable[[Any], None] | None = None, target_period: int = 1
    ) -> None:
        self._model, self._encoder, self._step, self._target_period = model, encoder, step, target_period
        self._compiled: dict[Any, Callable[..., Any]] = {}
        self._nesting: Any = None
        self.acting = np.zeros(0)  # the acting network's parameters after the last call
        self._names: list[str] = []

    def load(self, batches: Any) -> list[tf.Tensor]:
        """Convert `Minibatches`, or a named tuple of arrays [updates, ...], to the tensors that `update` takes.

        Their nesting must never change, and each new set of shapes is traced again.
        """
        self._nesting = self._nesting or map_arrays(lambda _: 0, batches)
        with self._model.plan.on_device():
            return [tf.constant(array) for array in arrays_of(batches)]

    def update(self, batches: list[tf.Tensor], count: int, step: int, entering: Callable[[], None]) -> UpdateResult:
        """Update on the first `count` of the batches, with the schedules as of `step`.

        `entering` is called just before TensorFlow starts its work and releases the GIL.
        """
        scheduled = [schedule.value(step) for schedule, _ in self._model.schedules.values()]
        # The scalars go in as one tensor, since each tensor costs microseconds while the env thread waits.
        values = np.concatenate([[count, *scheduled], self._encoder.affine.ravel()], dtype=np.float32)
        shapes = tuple(tuple(tensor.shape) for tensor in batches)
        with self._model.plan.on_device():
            scalars = tf.constant(values)
            entering()
            if shapes not in self._compiled:
                self._compiled[shapes] = self._compile([scalars, *batches])
            totals, acting, *errors = self._compiled[shapes](scalars, *batches)
        metrics = dict(zip(self._names, totals.numpy().tolist(), strict=True))
        updates = round(metrics.pop(_UPDATE_COUNT)[1])
        self.acting = acting.numpy()
        return UpdateResult(updates, metrics, errors[0].numpy()[:updates] if errors else None)

    def _compile(self, tensors: list[tf.Tensor]) -> Callable[..., Any]:
        model, engine = self._model, self._model.plan.engine

        def block(scalars: tf.Tensor, *arrays: tf.Tensor) -> list[tf.Tensor]:
            count, scheduled, affine = tf.split(scalars, [1, len(model.schedules), -1])
            count, affine = tf.cast(count[0], tf.int32), tf.reshape(affine, self._encoder.affine.shape)
            batches = with_arrays(self._nesting, arrays)

            def batch(index: Any) -> Any:
                if isinstance(batches, Minibatches):
                    return batches.pick(index)
                return map_arrays(lambda column: column[index], batches)

            with model.plan.on_device():
                for index, (_, variable) in enumerate(model.schedules.values()):
                    variable.assign(scheduled[index])
                if engine == "eager":
                    totals, *errors = self._eager_loop(batch, affine, count)
                else:
                    totals, *errors = self._traced_loop(batch, affine, count, arrays[-1].shape[0])
                return [totals, model.acting.variable.read_value(), *errors]

        if engine == "eager":
            return block
        traced = tf.function(block, jit_compile=engine == "xla", autograph=False).get_concrete_function(*tensors)
        return shared(traced) if engine == "xla" else traced

    def _traced_loop(self, batch: Callable[[Any], Any], affine: tf.Tensor, count: tf.Tensor, rows: int) -> list[Any]:
        """Return the metrics' totals and any TD errors, in a table of `rows` rows, of which `count` are filled."""
        update = tf.function(self._update, autograph=False).get_concrete_function(batch(0), affine)
        reported, errors, _ = update.structured_outputs
        self._names = sorted(reported)

        def body(index: tf.Tensor, totals: tf.Tensor, *all_errors: tf.Tensor) -> list[tf.Tensor]:
            reported, errors, stopping = update(batch(index), affine)
            tables = zip(all_errors, errors, strict=True)
            return [
                index + 1 if stopping is None else tf.where(stopping, count, index + 1),
                self._add(totals, reported),
                *(tf.tensor_scatter_nd_update(table, [[index]], [row]) for table, row in tables),
            ]

        start = [0, tf.zeros((len(self._names), 2)), *(tf.zeros((rows, *row.shape)) for row in errors)]
        return tf.while_loop(lambda index, *_: index < count, body, start, parallel_iterations=1)[1:]

    def _eager_loop(self, batch: Callable[[Any], Any], affine: tf.Tensor, count: tf.Tensor) -> list[Any]:
        """Do the same in Python. Without a trace, the metrics' names are known only after the last update."""
        reports, errors = [], []
        for index in range(count):
            reported, new_errors, stopping = self._update(batch(index), affine)
            reports.append(reported)
            errors.append(new_errors)
            if stopping is not None and stopping:
                break
        self._names = sorted(set().union(*reports))
        totals = functools.reduce(self._add, reports, tf.zeros((len(self._names), 2)))
        return [totals, *map(tf.stack, zip(*errors, strict=True))]

    def _add(self, totals: tf.Tensor, reported: dict[str, tf.Tensor]) -> tf.Tensor:
        """Add an update's metrics to the totals, [names, (sum, count)]. A _max metric keeps the larger value."""
        new = tf.stack([reported.get(name, [0.0, 0.0]) for name in self._names])
        peaks = np.array([[is_peak(name)] for name in self._names])
        if not peaks.any():
            return totals + new
        larger = (new[:, 1:] > 0) & ((totals[:, 1:] == 0) | (new[:, :1] > totals[:, :1]))
        return tf.where(peaks, tf.where(larger, new, totals), totals + new)

    def _update(self, batch: Any, affine: tf.Tensor) -> tuple[dict[str, tf.Tensor], list[tf.Tensor], tf.Tensor | None]:
        model = self._model
        model.reported, model.errors, model.stopping = {_UPDATE_COUNT: tf.constant([0.0, 1.0])}, None, None
        fields = batch._asdict().items()
        stacks = {name: part for name, part in fields if name.endswith("obs") and isinstance(part, dict)}
        batch = batch._replace(**{name: self._encoder(model.ops, part, affine) for name, part in stacks.items()})
        if self._step:
            self._step(batch)
        else:
            model.train_op(batch)
            model.every(self._target_period, model.update_target)
            model.updates.assign_add(1)
        if isinstance(batch, Transitions) and batch.weight is not None and model.errors is None:
            raise UsageError("prioritised replay needs a loss that ends in self.replay_mean(batch, losses, errors)")
        return model.reported, [] if model.errors is None else [model.errors], model.stopping
