"""Samplers, readers and a store's columns combine."""

import numpy as np
import pytest

from rltf.memory import PrioritizedSampler, Store, UniformSampler
from rltf.memory.segments import SegmentReader
from rltf.memory.transitions import TransitionReader
from rltf.policies.history import push, remember
from rltf.spaces import STATE

ENDS = {(4, 0): "terminated", (11, 0): "truncated", (6, 1): "terminated"}  # by row and environment


def filled(rows=20, capacity=30, **options):
    """The observation, both parts of the action, the cost and the state of each cell all hold its number."""
    zeros = np.zeros((2, 1), np.float32)
    store = Store({"obs": zeros}, {"tool": np.zeros(2, int), "dial": zeros}, {"cost": zeros, STATE: zeros}, **options)
    store.reserve(capacity)
    for row in range(rows + 1):
        cells = np.float32([[2 * row], [2 * row + 1]])
        store.store_frame({"obs": cells})
        if row < rows:
            store.store_extras({"cost": cells, STATE: cells})
            flags = ([ENDS.get((row, env)) == kind for env in range(2)] for kind in ("terminated", "truncated"))
            store.store_effect({"tool": cells[:, 0], "dial": cells}, 0, *flags, {"obs": -cells})
    return store


def test_sequences_are_drawn_by_priority():
    sampler, rng = (
        PrioritizedSampler(SegmentReader(filled(), length=4, gamma=0.9), 100, alpha=1),
        np.random.default_rng(0),
    )
    sampler.publish()
    sampler.reprioritize(np.array(sampler.window), np.where(np.array(sampler.window) == 15, 33.0, 1.0))
    cells, weights = sampler.draw((200, 8), rng, beta=1.0)
    segments = sampler.reader.read(cells, weights)
    assert sampler.window == range(34) and (cells == 15).mean() == pytest.approx(0.5, abs=0.02)
    assert (segments.action["tool"] == cells[:, None] + 2 * np.arange(4)[:, None]).all()
    assert segments.weight[:, 0] == pytest.approx(np.where(cells == 15, 1 / 33, 1) / 32, rel=1e-4)


def test_transitions_carry_dict_actions_extras_the_recurrent_state_and_terminal_observations():
    sampler = UniformSampler(TransitionReader(filled(keep_terminal=True)), 100)
    cells, _ = sampler.draw((1, 500), np.random.default_rng(0))
    batch = sampler.reader.read(cells)
    last, first = np.isin(cells, (8, 22, 13)), np.isin(cells, (0, 1, 10, 24, 15))
    assert last.any() and first.any()
    for column in (batch.action["tool"], batch.action["dial"][..., 0], batch.extras["cost"][..., 0]):
        assert (column == cells).all()
    assert (batch.obs[STATE][..., 0] == np.where(first, 0, cells - 2)).all()
    assert (batch.next_obs[STATE][..., 0] == cells).all()
    assert (batch.next_obs["obs"][..., 0, 0] == np.where(last, -cells, cells + 2)).all()


@pytest.mark.parametrize(("capacity", "firsts"), [(30, [10, 10, 24, 15]), (14, [14, 14, 24, 15])])
def test_a_store_knows_its_episodes_as_far_as_it_holds_them(capacity, firsts):
    first, last = filled(capacity=capacity).episode_bounds(np.array([14, 22, 30, 15]))
    assert (first.tolist(), last.tolist()) == (firsts, [22, 22, 38, 39])


def test_predict_stacks_frames_as_the_store_does():
    store, history = filled(obs_hist_len=3), None
    for row in range(20):
        starts = [(row - 1, env) in ENDS for env in range(2)]
        stacks = push(history, store.frames_of(row, row + 1), starts, 3)
        history = remember(stacks, None)
        assert (stacks["obs"] == store.stacks(store.cells(row, row + 1)[0])["obs"]).all()
    assert store.stacks(np.array([12]))["obs"].ravel().tolist() == [10, 10, 12]


def test_an_edit_changes_the_version_so_that_batches_drawn_ahead_are_dropped():
    store = filled()
    before = store.version
    store.put("reward", 3, 7.0)
    assert store.version != before and store.take("reward", np.array(3)) == 7


def test_a_store_that_has_wrapped_refuses_to_grow():
    with pytest.raises(ValueError, match="overwritten"):
        filled(capacity=8).reserve(100)
