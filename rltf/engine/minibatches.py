"""Shuffles a rollout into the minibatches of all its epochs."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from rltf.backend import tf
from rltf.engine.tracing import map_arrays
from rltf.memory import RUNNING, SKIPPED


class Minibatches(NamedTuple):
    """The samples once, and for each update which of them it takes."""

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
    """Each epoch takes every step once. With a `length`, that many consecutive steps of an environment stay together.

    `end` is [time, environment]. A short last sequence or minibatch is padded with steps that weigh nothing.
    """
    steps = np.arange(end.size, dtype=np.int32).reshape(end.shape)
    sequences = _fill(steps.T, length or 1).reshape(-1, length or 1)
    per_batch = min(max(batch_size // sequences.shape[1], 1), len(sequences))
    order = _fill(np.stack([rng.permutation(len(sequences)) for _ in range(epochs)]), per_batch).reshape(-1, per_batch)
    picks = np.where(order[..., None] < 0, -1, sequences[order]).swapaxes(1, 2)
    real = ((picks >= 0) & (end.ravel()[picks] != SKIPPED)).reshape(len(picks), -1)
    weight = real / np.maximum(real.sum(axis=1, keepdims=True), 1)
    continues = None
    if length:  # The first step's own state has already been cleared, if it had to be.
        continues = np.ones(picks.shape, np.float32)
        continues[:, 1:] = end.ravel()[picks[:, :-1]] == RUNNING
    return Minibatches(samples, np.maximum(picks, 0).reshape(len(picks), -1), weight.astype(np.float32), continues)


def _fill(rows: np.ndarray, multiple: int) -> np.ndarray:
    """Each row, with -1 added until its length is a multiple."""
    filled = np.full((len(rows), math.ceil(rows.shape[1] / multiple) * multiple), -1, np.int32)
    filled[:, : rows.shape[1]] = rows
    return filled
