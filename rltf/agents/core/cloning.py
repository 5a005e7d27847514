"""Behaviour cloning: supervised learning of a policy from recorded observations and actions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rltf.agents.core.config import AgentConfig
from rltf.backend import tf
from rltf.engine.minibatches import shuffle
from rltf.engine.tracing import Traced
from rltf.engine.updater import MAX_CALL_BYTES, Updater
from rltf.errors import RunError
from rltf.memory import RUNNING, TERMINATED, Store
from rltf.models import Model
from rltf.monitoring.console import format_number
from rltf.optimizers import OptimizerConf
from rltf.optimizers.network_optimizer import NetworkOptimizer
from rltf.policies.encoder import Encoder
from rltf.spaces import STATE

DEFAULT_UPDATES = 10_000  # if no number of epochs is given
MAX_DEFAULT_EPOCHS = 500  # Each epoch has a fixed cost, however small the file is.
MIN_HELD_OUT = 100  # With fewer held-out steps, choosing an epoch by their loss would be choosing by chance.
SEQUENCE_LENGTH = 16  # steps of backpropagation through time, for a recurrent policy
PROGRESS_LINES = 10


class CloningResult(NamedTuple):
    """The losses after an epoch. `validation_loss` is None if nothing was held out."""

    epoch: int
    train_loss: float
    validation_loss: float | None

    def describe(self) -> str:
        loss, held_out = f"loss {format_number(self.train_loss)}", self.validation_loss
        return loss if held_out is None else f"{loss}, on the held-out steps {format_number(held_out)}"


class Examples(NamedTuple):
    obs: Any
    action: Any
    weight: Any
    continues: Any


def hold_out(starts: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Return a mask of validation steps: whole episodes, since neighbouring steps are alike, or else the last steps."""
    episode = starts.cumsum() - 1
    if (episodes := math.floor(share * (episode[-1] + 1))) >= 1:
        return rng.permutation(episode[-1] + 1)[episode] < episodes
    return np.arange(len(starts))[::-1] < math.floor(share * len(starts))


class BehaviourCloning:
    """Trains a model's acting network on its `cloning_loss`, with an optimizer of its own."""

    def __init__(self, model: Model, encoder: Encoder, data: Store, settings: AgentConfig) -> None:
        self._model, self._encoder, self._data, self._settings = model, encoder, data, settings
        self._lr, acting = tf.Variable(0.0), model.acting
        self._opt = NetworkOptimizer("cloning", OptimizerConf(), acting.variable, acting.layout, self._lr)
        self._updater, self._losses = Updater(model, encoder, self._update), Traced(self._losses_and_states, model.plan)
        steps = np.arange(data.head)
        self._starts = data.episode_bounds(steps)[0] == steps  # whether each step begins an episode
        # Estimate a step's memory: its frames, which grow fourfold as float32, and the network's activations.
        step_bytes = settings.obs_hist_len * model.observations.nbytes + settings.weight_count(0) // 16
        self._call_steps = max(MAX_CALL_BYTES // (4 * step_bytes), 1)

    def run(self, rng: np.random.Generator, say: Callable[[str], None]) -> CloningResult:
        """Clone the data. If that fails or is interrupted, the model and the encoder are left as they were."""
        data, encoder, variable = self._data, self._encoder, self._model.acting.variable
        weights, statistics = variable.numpy(), encoder.state_dict()
        say(f"Cloning {data.head:,} steps in {self._starts.sum():,} episodes")
        try:
            if encoder.normalizes:
                encoder.update(data.frames_of(0, data.head))
            best = self._run_epochs(rng, say)
        except BaseException:
            variable.assign(weights)
            encoder.load_state_dict(statistics)
            raise
        say(f"Keeping epoch {best.epoch:,}: {best.describe()}")
        return best

    def _run_epochs(self, rng: np.random.Generator, say: Callable[[str], None]) -> CloningResult:
        """Train for all the epochs, and keep the weights of the best one."""
        settings, weights = self._settings, self._model.acting
        held = hold_out(self._starts, settings.pretrain_validation, rng)
        epoch_updates = math.ceil((~held).sum() / settings.pretrain_batch_size)
        epochs = settings.pretrain_epochs or min(math.ceil(DEFAULT_UPDATES / epoch_updates), MAX_DEFAULT_EPOCHS)
        best, least = None, math.inf
        if settings.state_size:
            self._measure()  # This stores the recurrent states that the first epoch's sequences start from.
        for epoch in range(epochs):
            self._train(np.flatnonzero(~held), rng, epoch, epochs)
            losses = self._measure()
            if not np.isfinite(losses).all():
                raise RunError(f"behaviour cloning gave a NaN or infinite loss in epoch {epoch + 1}")
            cloned = CloningResult(
                epoch + 1, float(losses[~held].mean()), float(losses[held].mean()) if held.any() else None
            )
            if cloned.epoch * PROGRESS_LINES // epochs > epoch * PROGRESS_LINES // epochs:
                say(f"  epoch {cloned.epoch:,} of {epochs:,}: {cloned.describe()}")
            if (loss := losses[held if held.sum() >= MIN_HELD_OUT else ~held].mean()) < least:
                best, least = (cloned, weights.variable.numpy()), loss
        assert best
        weights.reset_to(best[1])
        return best[0]

    def _train(self, steps: np.ndarray, rng: np.random.Generator, epoch: int, epochs: int) -> None:
        settings, data = self._settings, self._data
        end = np.where(np.append(self._starts[steps[1:]], True), TERMINATED, RUNNING)[:, None]
        length = min(SEQUENCE_LENGTH, settings.pretrain_batch_size) if settings.state_size else None
        order = shuffle(None, end, settings.pretrain_batch_size, 1, length, rng)
        total = len(order.picks)
        per_call = math.ceil(total / math.ceil(order.picks.size / max(self._call_steps, order.picks.shape[1])))
        for first in range(0, total, per_call):
            self._lr.assign(settings.pretrain_lr * (1 - (epoch + first / total) / epochs))
            updates = np.arange(first, first + per_call) % total
            picks, continues = steps[order.picks[updates]], order.continues[updates] if length else None
            batches = Examples(data.stacks(picks), data.actions(picks), order.weight[updates], continues)
            self._updater.update(self._updater.load(batches), min(per_call, total - first), 0, lambda: None)

    def _update(self, batch: Examples) -> None:
        def loss(batch: Examples) -> tf.Tensor:
            return tf.reduce_sum(batch.weight * self._model.cloning_loss(batch.obs, batch.action, batch.continues)[0])

        self._model.minimize(batch, {self._opt: loss})

    def _measure(self) -> np.ndarray:
        """Return the loss of every step. A recurrent policy runs through the whole file, and its states are stored."""
        data, losses = self._data, []
        for first in range(0, data.head, self._call_steps):
            steps = np.arange(first, min(first + self._call_steps, data.head))
            continues = np.float32(~self._starts[steps, None]) if self._settings.state_size else None
            loss, states = self._losses(data.stacks(steps), self._encoder.affine, data.actions(steps), continues)
            losses.append(loss)
            if states is not None:
                data.put(f"extras/{STATE}", steps, states)
        return np.concatenate(losses)

    def _losses_and_states(self, stacks: Any, affine: tf.Tensor, action: tf.Tensor, continues: Any) -> Any:
        return self._model.cloning_loss(self._encoder(self._model.ops, stacks, affine), action, continues)
