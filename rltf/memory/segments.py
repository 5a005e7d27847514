"""Reads a store as segments: short sequences of one environment's steps, to replay."""

from typing import Any, NamedTuple

import numpy as np

from rltf.backend import tf
from rltf.memory.rollouts import BEHAVIOUR
from rltf.memory.store import RUNNING, SKIPPED, TERMINATED, TRUNCATED, Store
from rltf.spaces import STATE


class Segments(NamedTuple):
    """A batch of segments, [time, segment]. A step's one-step target is `reward + discount * V(next observation)`."""

    obs: Any  # [(time + 1) x segment]: the observations of the steps, and then of the row after them
    last_obs: Any  # [slots]: the final observations of truncated episodes, and padding
    last_step: Any  # [slots]: for each of `last_obs`, the index in `obs` of the step that led to it
    next_index: Any  # the index of each step's next observation, in `obs` concatenated with `last_obs`
    action: Any
    behaviour: Any  # the parameters of the behaviour policy's action distribution
    reward: Any
    discount: Any  # gamma; 0 after a terminal step, but not after a time limit
    continues: Any  # [time + 1, segment]: 0 where an observation does not follow from the step before
    weight: Any  # sums to 1 before any importance weights, and is 0 for a step that was spent on resetting
    noise: Any = None  # [draws, time, segment, action_dim], standard normal, for models that ask for it

    def at_steps(self, per_obs: Any) -> Any:
        """Reshape per-observation values to [time, segment]."""
        time, width = self.reward.shape
        return tf.reshape(per_obs[: time * width], (time, width, *per_obs.shape[1:]))

    def mean(self, values: Any) -> Any:
        return tf.reduce_sum(self.weight * values)


class SegmentReader:
    """Reads segments of `length` steps. The frame after the store's newest step must have been stored."""

    masks_skipped = True

    def __init__(self, store: Store, length: int, gamma: float) -> None:
        self.store, self.rows_needed, self._gamma = store, length, np.float32(gamma)

    def read(self, cells: np.ndarray, weights: np.ndarray | None = None) -> Segments:
        """`cells` is [batches, segment]. Every field of the result has `batches` as an added first axis."""
        store, starts = self.store, cells
        batches, width = starts.shape
        cells = starts[:, None] + store.n_envs * np.arange(self.rows_needed + 1)[:, None]
        steps, flat = cells[:, :-1], cells.reshape(batches, -1)
        end, obs = store.take("end", steps), store.stacks(flat)
        next_index = np.tile(np.arange(width, flat.shape[1], dtype=np.int32), (batches, 1))
        batch, step = np.nonzero(end.reshape(batches, -1) == TRUNCATED)
        slot = np.arange(len(batch)) - np.searchsorted(batch, batch)
        slots = width  # Each new number of slots is compiled again, so it grows in large steps.
        while slots <= slot.max(initial=0):
            slots *= 4
        last_step = np.zeros((batches, slots), np.int32)
        last_obs = {name: part[:, last_step[0]] for name, part in obs.items() if name != STATE}
        if len(batch):
            last = store.final_stacks(flat[batch, step])
            for name, part in last_obs.items():
                part[batch, slot] = last[name]
            last_step[batch, slot], next_index[batch, step] = step, flat.shape[1] + slot
        continues, valid = np.ones(cells.shape, np.float32), (end != SKIPPED).astype(np.float32)
        continues[:, 1:] = end == RUNNING
        weight = valid / np.maximum(valid.sum(axis=(1, 2), keepdims=True), 1)
        return Segments(
            obs,
            last_obs,
            last_step,
            next_index.reshape(steps.shape),
            store.actions(steps),
            store.extras(steps).get(BEHAVIOUR),
            store.take("reward", steps),
            self._gamma * (end != TERMINATED),
            continues,
            weight if weights is None else weight * weights[:, None],
        )
