import numpy as np
import pytest

from rltf.memory import ReplayBuffer
from rltf.memory.priorities import SumTree

FRAME = {"obs": np.zeros((1, 1), np.float32)}


def store(buffer, steps):
    for _ in range(steps):
        buffer.store_frame(FRAME)
        buffer.store_effect([buffer.store.head], [0], [False], [False])
    buffer.publish()


@pytest.mark.parametrize("size", [5, 4096, 4097, 40_000])
def test_the_tree_finds_what_a_running_sum_finds(size):
    rng, tree = np.random.default_rng(0), SumTree(size)
    for _ in range(3):
        tree.set(rng.integers(size, size=size), rng.integers(0, 4, size))
    shares = np.append(rng.random(1000), [0, 1 - 1e-16])
    running = tree.leaves.cumsum()
    found = tree.find(shares)
    assert found[:-1].tolist() == running.searchsorted(shares[:-1] * running[-1], side="right").tolist()
    assert tree.leaves[found].all()


def test_draws_and_weights_follow_the_paper():
    buffer = ReplayBuffer(10, FRAME, np.zeros(1, np.int64), alpha=0.5)
    store(buffer, 4)
    buffer.sampler.reprioritize(np.arange(3), np.float32([1, -4, 25]))
    cells, weights = buffer.sampler.draw((100, 80), np.random.default_rng(0), beta=0.5)
    batches = buffer.reader.read(cells, weights)
    assert np.bincount(cells.ravel()) / cells.size == pytest.approx([1 / 8, 2 / 8, 5 / 8], abs=0.01)
    assert batches.weight == pytest.approx(np.array([1, 2**-0.5, 5**-0.5])[cells], rel=1e-4)


def test_new_steps_get_the_highest_priority_and_overwritten_ones_none():
    buffer, rng = (
        ReplayBuffer(10, FRAME, np.zeros(1, np.int64), alpha=1, spare_rows=30),
        np.random.default_rng(0),
    )
    store(buffer, 4)
    buffer.sampler.reprioritize(np.arange(3), np.float32([1, 1, 8]))
    store(buffer, 1)
    assert np.bincount(buffer.sampler.draw((1, 180), rng, beta=1)[0][0]) == pytest.approx([10, 10, 80, 80], abs=1)
    for steps in (3, 30, 7, 9):
        store(buffer, steps)
        cells = buffer.sampler.draw((1, 500), rng, beta=1)[0][0]
        assert set(buffer.transitions(cells).action) == set(
            range(max(buffer.store.head - 10, 0), buffer.store.head - 1)
        )


def test_a_step_without_error_can_be_drawn_but_not_one_spent_on_resetting():
    buffer = ReplayBuffer(10, FRAME, np.zeros(1, np.int64), alpha=0.6)
    buffer.store_frame(FRAME)
    buffer.store_effect([0], [0], [False], [False], skipped=[0])
    store(buffer, 3)
    buffer.sampler.reprioritize(np.array([1, 2]), np.float32([0, 1e-6]))
    assert set(buffer.sampler.draw((1, 100), np.random.default_rng(0), beta=1)[0][0]) == {1, 2}


def test_the_highest_priority_outlasts_the_step_that_had_it():
    buffer = ReplayBuffer(10, FRAME, np.zeros(1, np.int64), alpha=1)
    store(buffer, 2)
    for error in (8, 2):
        buffer.sampler.reprioritize(np.array([0]), np.float32([error]))
    store(buffer, 1)
    assert buffer.state_dict()["priorities"] == pytest.approx([2, 8])
