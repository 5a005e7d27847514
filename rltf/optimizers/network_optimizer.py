"""Averages gradients over ranks, clips them and applies them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rltf.backend import mean_over_ranks, tf
from rltf.optimizers.conf import OptimizerConf
from rltf.state import State


class NetworkOptimizer:
    """Trains one network's flat parameter `variable`. `lr` is a variable that follows the config's schedule."""

    def __init__(self, name: str, conf: OptimizerConf, variable: tf.Variable, layout: Any, lr: tf.Variable) -> None:
        self.name, self.conf, self.variable = name, conf, variable
        self.optimizer = conf.build(variable)
        self._layout, self._lr = layout, lr
        self.parts: dict[str, list[slice]] = {}  # named slices of the variable whose gradient norms are logged too

    def apply(self, gradient: tf.Tensor) -> tf.Tensor:
        """Clip the gradient and apply it. Return its norm before clipping."""
        norm = remaining_norm = _norm(gradient)
        if self.conf.clip_norm:
            parts = tf.split(gradient, self._layout.sizes)
            gradient = tf.concat([tf.clip_by_norm(part, self.conf.clip_norm) for part in parts], axis=0)
            remaining_norm = _norm(gradient)
        if self.conf.clip_global_norm:
            gradient *= self.conf.clip_global_norm / tf.maximum(remaining_norm, self.conf.clip_global_norm)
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
    """Take a gradient step on each optimizer's loss, and return the losses and gradient norms by name.

    Every gradient is taken before any variable changes, so the gradients can be computed in parallel.
    """
    local = [tape.gradient(loss, each.variable, unconnected_gradients="zero") for each, loss in losses.items()]
    metrics = {f"{optimizer.name}_loss": loss for optimizer, loss in losses.items()}
    for optimizer, gradient in zip(losses, mean_over_ranks(local), strict=True):
        for name, slices in optimizer.parts.items():
            metrics[f"{name}_grad_norm"] = _norm(tf.concat([gradient[part] for part in slices], axis=0))
        metrics[f"{optimizer.name}_grad_norm"] = optimizer.apply(gradient)
    return metrics
