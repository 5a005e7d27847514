"""Shuffles a rollout into the minibatches of all its epochs."""

from typing import Any, NamedTuple

import numpy as np

from rltf.backend import tf
from rltf.engine.tracing import map_arrays
from rltf.memory import RUNNING, SKIPPED


class Minibatches(NamedTuple):
    """A rollout's samples, and the indices of those that each update takes."""

    samples: Any
    picks: Any  # [updates, batch]
    weight: Any  # [updates, batch]
    continues: Any  # [updates, time, sequences], or None

    def pick(self, update: Any) -> Any:
        picks = self.picks[update]
        batch = map_arrays(lambda column: tf.gather(column, picks), self.samples)
        continues = None if self.continues is None else self.continues[update]
        return batch._replace(weight=self.weight[update], continues=continues)


def shuffle(
    samples: Any, end: np.ndarray, batch_size: int, epochs: int, length: int | None, rng: np.random.Generator
) -> Minibatches:
    """Each epoch uses every step once. With a `length`, steps stay together in sequences of that length.

    `end` is [time, environment]. A short last sequence or minibatch is padded with steps of weight zero.
    """
    steps = np.arange(end.size, dtype=np.int32).reshape(end.shape)
    sequences = _pad(steps.T, length or 1).reshape(-1, length or 1)
    per_batch = min(max(batch_size // sequences.shape[1], 1), len(sequences))
    order = _pad(np.stack([rng.permutation(len(sequences)) for _ in range(epochs)]), per_batch).reshape(-1, per_batch)
    picks = np.where(order[..., None] < 0, -1, sequences[order]).swapaxes(1, 2)
    valid = ((picks >= 0) & (end.ravel()[picks] != SKIPPED)).reshape(len(picks), -1)
    weight = valid / np.maximum(valid.sum(axis=1, keepdims=True), 1)
    continues = None
    if length:  # A sequence's first step has a stored state, which is already zero if it starts an episode.
        continues = np.ones(picks.shape, np.float32)
        continues[:, 1:] = end.ravel()[picks[:, :-1]] == RUNNING
    return Minibatches(samples, np.maximum(picks, 0).reshape(len(picks), -1), weight.astype(np.float32), continues)


def _pad(rows: np.ndarray, multiple: int) -> np.ndarray:
    """Pad each row with -1, up to a length that is a multiple of `multiple`."""
    return np.hstack([rows, np.full((len(rows), -rows.shape[1] % multiple), -1, rows.dtype)])
