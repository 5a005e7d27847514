import numpy as np
import pytest

from rltf.memory.rollouts import BEHAVIOUR
from rltf.memory.samplers import UniformSampler
from rltf.memory.segments import SegmentReader
from rltf.memory.store import RUNNING, SKIPPED, TERMINATED, TRUNCATED, Store


def filled(ends, size, length):
    """Step t shows t, and an episode that it ends shows -t last."""
    zero = np.zeros(1)
    store = Store({"obs": zero}, zero, {BEHAVIOUR: zero})
    store.reserve(size + 4)
    for step, end in enumerate(ends):
        store.store_frame({"obs": zero + step})
        store.store_effect(0, 0, [end == TERMINATED], [end == TRUNCATED], {"obs": zero - step}, [0] * (end == SKIPPED))
    store.store_frame({"obs": zero + len(ends)})
    return UniformSampler(SegmentReader(store, length, gamma=0.5), size)


def test_a_segment_has_the_worked_discounts_weights_and_next_observations():
    batch = filled([RUNNING, TRUNCATED, SKIPPED, TERMINATED, TRUNCATED, RUNNING], 10, 6).reader.read(np.array([[0]]))
    obs = np.concatenate([batch.obs["obs"].ravel(), batch.last_obs["obs"].ravel()])
    assert obs[batch.next_index.ravel()][[0, 1, 4, 5]].tolist() == [1, -1, -4, 6]
    assert batch.discount.ravel()[[0, 1, 3, 4, 5]].tolist() == [0.5, 0.5, 0, 0.5, 0.5]
    assert batch.continues.ravel().tolist() == [1, 1, 0, 0, 0, 0, 1]
    assert batch.weight.ravel() == pytest.approx([0.2, 0.2, 0, 0.2, 0.2, 0.2])


def test_every_whole_segment_of_the_newest_steps_is_drawn():
    sampler = filled([RUNNING] * 20, size=6, length=3)
    sampler.publish()
    assert set(sampler.uniform_cells(100, np.random.default_rng(0)).ravel()) == {14, 15, 16, 17}
