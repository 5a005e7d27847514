"""The one step that averages, clips and applies gradients."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rltf.backend import mean_over_ranks, tf
from rltf.optimizers.conf import OptimizerConf
from rltf.state import State


class NetworkOptimizer:
    """Trains one flat variable, whose tensors `layout` names. `lr` follows the config's schedule."""

    def __init__(self, name: str, conf: OptimizerConf, variable: tf.Variable, layout: Any, lr: tf.Variable) -> None:
        self.name, self.conf, self.variable = name, conf, variable
        self.optimizer = conf.build(variable)
        self._layout, self._lr = layout, lr
        self.parts: dict[str, list[slice]] = {}  # of the variable, whose gradients' norms are logged too

    def apply(self, gradient: tf.Tensor) -> tf.Tensor:
        """Clip the gradient and step down it. Returns its norm before clipping."""
        norm = left = _norm(gradient)
        if self.conf.clip_norm:
            parts = tf.split(gradient, self._layout.sizes)
            gradient = tf.concat([tf.clip_by_norm(part, self.conf.clip_norm) for part in parts], axis=0)
            left = _norm(gradient)
        if self.conf.clip_global_norm:
            gradient *= self.conf.clip_global_norm / tf.maximum(left, self.conf.clip_global_norm)
        self.optimizer.apply(gradient, self._lr.read_value())
        return norm

    def state_dict(self) -> State:
        """Slots are saved by tensor, so that a checkpoint does not depend on how the flat vector is laid out."""
        return {
            name: self._layout.split(slot.numpy()) if slot.shape == self.variable.shape else slot.numpy()
            for name, slot in self._slots()
        }

    def load_state_dict(self, state: State) -> None:
        for name, slot in self._slots():
            slot.assign(self._layout.join(state[name]) if slot.shape == self.variable.shape else state[name])

    def _slots(self) -> list[tuple[str, tf.Variable]]:
        found = vars(self.optimizer).items()
        return [(name, part) for name, part in found if isinstance(part, tf.Variable) and part is not self.variable]


def _norm(vector: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(2 * tf.nn.l2_loss(vector))  # one pass, where tf.norm makes two


def apply_gradients(tape: tf.GradientTape, losses: Mapping[NetworkOptimizer, tf.Tensor]) -> dict[str, tf.Tensor]:
    """Step each variable down its own loss, and return the losses and gradient norms by name.

    Every gradient is taken before any variable moves, so the gradients can be computed side by side.
    """
    own = [tape.gradient(loss, optimizer.variable, unconnected_gradients="zero") for optimizer, loss in losses.items()]
    gradients = dict(zip(losses, mean_over_ranks(own), strict=True))
    metrics = {f"{optimizer.name}_loss": loss for optimizer, loss in losses.items()}
    for optimizer, gradient in gradients.items():
        for name, places in optimizer.parts.items():
            metrics[f"{name}_grad_norm"] = _norm(tf.concat([gradient[place] for place in places], axis=0))
    return metrics | {
        f"{optimizer.name}_grad_norm": optimizer.apply(gradient) for optimizer, gradient in gradients.items()
    }
