import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rltf import UsageError
from rltf.memory import ReplayBuffer

GAMMA = 0.9


class Plain:
    """Fills a buffer, and beside it a plain list of whole episodes. Every frame is a different number."""

    def __init__(self, size, n_envs, history, n_step, seed, spare_rows=0):
        self.n_envs, self.history, self.n_step, self.rng = n_envs, history, n_step, np.random.default_rng(seed)
        self.new_buffer = lambda size=size: ReplayBuffer(
            size,
            {"obs": np.zeros((n_envs, 1), np.float32)},
            np.zeros(n_envs, np.int64),
            obs_hist_len=history,
            n_step=n_step,
            gamma=GAMMA,
            spare_rows=spare_rows,
        )
        self.buffer, self.count, self.by_action = self.new_buffer(), 0, {}
        self.episodes = [self.new_episode() for _ in range(n_envs)]

    def number(self):
        self.count += 1
        return self.count

    def new_episode(self):
        return {"frames": [self.number()], "rewards": [], "end": None}

    def frames(self):
        return {"obs": np.float32([[episode["frames"][-1]] for episode in self.episodes])}

    def stack(self, episode, t):
        return [episode["frames"][max(t - lag, 0)] for lag in reversed(range(self.history))]

    def step(self):
        self.buffer.store_frame(self.frames())
        expected = [self.stack(episode, len(episode["rewards"])) for episode in self.episodes]
        assert self.buffer.encode_recent_obs()["obs"][..., 0].tolist() == expected
        actions = [self.number() for _ in self.episodes]
        terminated, truncated = (self.rng.random((2, self.n_envs)) < 0.15).tolist()
        for env, episode in enumerate(self.episodes):
            self.by_action[actions[env]] = (episode, len(episode["rewards"]), self.buffer.store.head)
            episode["rewards"].append(float(self.rng.integers(-5, 5)))
            episode["frames"].append(self.number())
            episode["end"] = "terminated" if terminated[env] else "truncated" if truncated[env] else None
        rewards = [episode["rewards"][-1] for episode in self.episodes]
        self.buffer.store_effect(actions, rewards, terminated, truncated, self.frames())
        self.episodes = [self.new_episode() if episode["end"] else episode for episode in self.episodes]

    def check(self, batch):
        """Returns the rows that were drawn."""
        rows = set()
        for index, action in enumerate(batch.action):
            episode, t, row = self.by_action[action]
            rewards = episode["rewards"][t : t + self.n_step]
            assert len(rewards) == self.n_step or episode["end"]
            terminal = episode["end"] == "terminated" and t + len(rewards) == len(episode["rewards"])
            assert batch.obs["obs"][index, :, 0].tolist() == self.stack(episode, t)
            assert batch.reward[index] == pytest.approx(sum(GAMMA**k * r for k, r in enumerate(rewards)), abs=1e-5)
            assert batch.discount[index] == pytest.approx(0 if terminal else GAMMA ** len(rewards))
            if not terminal:
                assert batch.next_obs["obs"][index, :, 0].tolist() == self.stack(episode, t + len(rewards))
            rows.add(row)
        return rows


shapes = {
    "rows": st.integers(5, 12),
    "n_envs": st.integers(1, 3),
    "history": st.integers(1, 4),
    "n_step": st.integers(1, 4),
    "steps": st.integers(5, 60),
    "seed": st.integers(0, 1000),
}


@settings(max_examples=60)
@given(**shapes)
def test_samples_equal_a_plain_list_and_cover_the_newest_steps(rows, n_envs, history, n_step, steps, seed):
    plain = Plain(rows * n_envs, n_envs, history, n_step, seed)
    for _ in range(steps):
        plain.step()
    assert plain.check(plain.buffer.sample(300, plain.rng)) == set(range(max(steps - rows, 0), steps - n_step))


@settings(max_examples=40)
@given(**shapes)
def test_a_round_of_storing_changes_nothing_that_was_published(rows, n_envs, history, n_step, steps, seed):
    plain = Plain(rows * n_envs, n_envs, history, n_step, seed, spare_rows=7)
    for _ in range(steps):
        plain.step()
    plain.buffer.publish()
    for _ in range(7):
        plain.step()
    assert plain.check(plain.buffer.sample(300, plain.rng)) == set(range(max(steps - rows, 0), steps - n_step))


@settings(max_examples=40)
@given(new_rows=st.integers(5, 20), **shapes)
def test_exported_rows_fill_a_buffer_of_any_size(new_rows, rows, n_envs, history, n_step, steps, seed):
    plain = Plain(rows * n_envs, n_envs, history, n_step, seed)
    for _ in range(steps):
        plain.step()
    old, plain.buffer = plain.buffer.store, plain.new_buffer(new_rows * n_envs)
    for start, stop in ((old.first, old.head - 1), (old.head - 1, old.head)):
        plain.buffer.store.import_rows(start, old.export_rows(start, stop))
    for _ in range(3):
        plain.step()
        assert plain.check(plain.buffer.sample(50, plain.rng))


def test_a_cut_episode_ends_with_its_own_last_frame():
    plain = Plain(50, 2, history=3, n_step=2, seed=1)
    for _ in range(10):
        for _ in range(3):
            plain.step()
        plain.buffer.store.cut([0, 1], plain.frames())
        for episode in plain.episodes:
            episode["end"] = "truncated"
        plain.episodes = [plain.new_episode(), plain.new_episode()]
    assert plain.check(plain.buffer.sample(500, plain.rng))


def test_images_stay_bytes_and_are_stored_once():
    buffer = ReplayBuffer(1000, {"obs": np.zeros((1, 84, 84), np.uint8)}, np.zeros(1, np.int64), obs_hist_len=4)
    assert 84 * 84 < buffer.store.row_bytes < 84 * 84 + 32


def test_last_frames_reuse_their_slots():
    plain = Plain(10, 1, history=1, n_step=1, seed=0)
    for _ in range(2000):
        plain.step()
    assert len(plain.buffer.store._final_frames["obs"]) <= 16


def test_rewards_are_clipped_before_they_are_summed():
    frame = {"obs": np.zeros((1, 1), np.float32)}
    buffer = ReplayBuffer(10, frame, np.zeros(1), n_step=2, gamma=0.5, clip_rewards=True)
    for reward in (5, -7, 0):
        buffer.store_frame(frame)
        buffer.store_effect([0], [reward], [False], [False])
    assert buffer.sample(1, np.random.default_rng(0)).reward == [1 - 0.5]


def test_a_buffer_larger_than_memory_is_refused():
    with pytest.raises(UsageError, match=r"needs .* GB.*memory_size"):
        ReplayBuffer(10**12, {"obs": np.zeros((1, 84, 84), np.uint8)}, np.zeros(1))


def test_a_step_spent_on_resetting_is_never_sampled():
    frame = {"obs": np.zeros((1, 1), np.float32)}
    buffer = ReplayBuffer(10, frame, np.zeros(1))
    for step in range(5):
        buffer.store_frame(frame)
        buffer.store_effect([step], [0], [step == 1], [False], skipped=[0] * (step == 2))
    assert set(buffer.sample(100, np.random.default_rng(0)).action) == {0, 1, 3}
