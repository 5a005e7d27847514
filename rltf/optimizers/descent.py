"""The one step that clips and applies gradients."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from rltf.backend import tf
from rltf.optimizers.conf import OptimizerConf


class Descent:
    """Trains one flat variable, which consists of tensors of `sizes`. `lr` follows the config's schedule."""

    def __init__(
        self, name: str, conf: OptimizerConf, variable: tf.Variable, sizes: Sequence[int], lr: tf.Variable
    ) -> None:
        self.name, self.conf, self.variable = name, conf, variable
        self.optimizer = conf.build(variable)
        self._sizes, self._lr = sizes, lr

    def apply(self, gradient: tf.Tensor) -> tf.Tensor:
        """Clip the gradient and step down it. Returns its norm before clipping."""
        norm = tf.sqrt(tf.reduce_sum(tf.square(gradient)))
        if self.conf.clip_norm:
            parts = tf.split(gradient, self._sizes)
            gradient = tf.concat([tf.clip_by_norm(part, self.conf.clip_norm) for part in parts], axis=0)
        if self.conf.clip_global_norm:
            gradient = tf.clip_by_norm(gradient, self.conf.clip_global_norm)
        self.optimizer.apply(gradient, self._lr.read_value())
        return norm


def descend(tape: tf.GradientTape, losses: Mapping[Descent, tf.Tensor]) -> dict[str, tf.Tensor]:
    """Step each variable down its own loss, and return the losses and gradient norms by name.

    Every gradient is taken before any variable moves, so the gradients can be computed side by side.
    """
    gradients = {
        descent: tape.gradient(loss, descent.variable, unconnected_gradients="zero") for descent, loss in losses.items()
    }
    metrics = {f"{descent.name}_loss": loss for descent, loss in losses.items()}
    return metrics | {f"{descent.name}_grad_norm": descent.apply(gradient) for descent, gradient in gradients.items()}
