"""Rollouts against a plain list of whole steps."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rltf.memory.rollouts import BEHAVIOUR, read_rollout
from rltf.memory.store import RUNNING, TERMINATED, TRUNCATED, Store
from rltf.spaces.observations import STATE


def new_store(rows, envs, history):
    extras = {STATE: np.zeros((envs, 1), np.float32), BEHAVIOUR: np.zeros((envs, 1), np.float32)}
    zeros = np.zeros(envs, np.int64)
    store = Store({"obs": zeros}, zeros, extras, obs_hist_len=history, keep_terminal=True)
    store.reserve(rows)
    return store


@given(st.integers(1, 3), st.integers(1, 3), st.integers(1, 6), st.integers(0, 25), st.booleans(), st.integers(0, 999))
def test_a_rollout_equals_the_plain_list(envs, history, length, earlier, reload, seed):
    rng, store = np.random.default_rng(seed), new_store(length + history + 2, envs, history)
    numbers = iter(range(1, 10_000))
    stacks, states, steps = [[next(numbers)] * history for _ in range(envs)], [0] * envs, []

    def look():
        store.store_frame({"obs": np.array([stack[-1] for stack in stacks])})
        seen = store.encode_recent_obs()
        assert (seen["obs"].tolist(), seen[STATE][:, 0].tolist()) == (stacks, states)

    for _ in range(earlier + length):
        look()
        new = np.array([next(numbers) for _ in range(envs)])
        end = rng.choice([RUNNING, RUNNING, TERMINATED, TRUNCATED], envs)
        store.store_extras({STATE: -new[:, None], BEHAVIOUR: 3 * new[:, None]})
        store.store_effect(2 * new, new / 2, end == TERMINATED, end == TRUNCATED, {"obs": new})
        steps.append([(stacks[e], states[e], [*stacks[e][1:], new[e]], new[e], end[e]) for e in range(envs)])
        stacks = [[*stacks[e][1:], new[e]] if end[e] == RUNNING else [next(numbers)] * history for e in range(envs)]
        states = (-new * (end == RUNNING)).tolist()
    if reload:
        first, rows = store.first, store.export_rows(store.first, store.head)
        store = new_store(length + history + 2, envs, history)
        store.import_rows(first, rows)
    look()

    rollout = read_rollout(store, earlier * envs + np.arange(envs), length)
    obs, state = rollout.obs["obs"], rollout.obs[STATE][:, 0]
    for time, env in np.ndindex(length, envs):
        stack, before, next_stack, new, end = steps[earlier + time][env]
        at, after = (time, env), rollout.next_index[time, env]
        assert (rollout.at_steps(obs)[at].tolist(), rollout.at_steps(state)[at]) == (stack, before)
        assert (obs[after].tolist(), state[after]) == (next_stack, -new)
        assert (rollout.action[at], rollout.reward[at], rollout.end[at]) == (2 * new, new / 2, end)
        assert rollout.behaviour[at] == 3 * new
    assert rollout.at_steps(obs, ahead=1)[-1].tolist() == stacks
