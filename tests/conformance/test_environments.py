"""Every agent on odd environments."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper

from rltf import RunError, UsageError
from rltf.agents import AgentACER, AgentRND, OffPolicyAgent, OnPolicyAgent
from tests.support import (
    Cue,
    Walk,
    actions_for,
    assert_same_run,
    is_discrete,
    make,
    own,
    record,
    reload,
    stored_steps,
    takes_any_actions,
    walk_for,
)

BOX = spaces.Box(-np.inf, np.inf, (1,))


@pytest.mark.quick_for("ddpg", "dqn", "ppo")
@pytest.mark.parametrize("index", range(3))
def test_every_action_sent_or_predicted_is_in_the_space(agent_type, index):
    boxes = [
        spaces.Box(np.float32([2, -0.1]), np.float32([6, 30])),
        spaces.Box(-0.3, 0.1, (2, 3), np.float64),
        spaces.Box(-3, 4, (2,), np.int32),
    ]
    discrete = [spaces.Discrete(3, start=-1), spaces.Discrete(4, dtype=np.int32), spaces.Discrete(1)]
    space = (discrete if is_discrete(agent_type) else boxes)[index]
    agent = make(agent_type, lambda: Walk(space)).train()  # Walk checks each action.
    for deterministic in (True, False):
        assert space.contains(agent.predict(np.zeros(2), deterministic=deterministic)[0])
        assert all(map(space.contains, agent.predict(np.full((5, 2), 1e6), deterministic=deterministic)[0]))
    action = agent.predict(np.ones(2))[0]
    assert takes_any_actions(agent_type) or agent.q_value(np.ones(2), action) == pytest.approx(
        agent.value(np.ones(2)), abs=0.2 if index == 2 else 1e-4
    )


def test_actions_that_the_agent_cannot_take_are_refused(agent_type):
    wrong = {
        "upper bound of action 1 is inf": spaces.Box(np.float32([0, 0]), np.float32([1, np.inf])),
        "a Box": spaces.Discrete(2),
    }
    if takes_any_actions(agent_type):
        wrong = {"actions must be a Box": spaces.Tuple([BOX, BOX])}
    elif is_discrete(agent_type):
        wrong = {"needs Discrete": BOX}
    for message, space in wrong.items():
        with pytest.raises(UsageError, match=message):
            make(agent_type, Walk(space))


class Nested(Walk):
    """Every kind of space. It may change one set of arrays in place, and shuffle its keys."""

    def __init__(self, actions, sloppy=False):
        super().__init__(actions)
        parts = spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 4], start=[0, 1]), spaces.MultiBinary(2)
        self.observation_space = spaces.Dict(
            x=BOX, grid=spaces.Box(0, 99, (2, 1, 2), np.int32), parts=spaces.Tuple(parts)
        )
        self.sloppy, self.x_array = sloppy, np.zeros(1, np.float32)

    def observe(self):
        self.x_array = self.x_array if self.sloppy else self.x_array.copy()
        self.x_array[0] = self.x
        parts = self.time % 3 - 1, np.array([self.time % 2, self.time % 4 + 1]), np.int8([self.x > 0, 1])
        items = [("x", self.x_array), ("grid", np.full((2, 1, 2), self.time, np.int32)), ("parts", parts)]
        return dict(items[::-1] if self.sloppy and self.time % 2 else items)


@pytest.mark.quick_for("dqn")
def test_arrays_changed_in_place_and_shuffled_keys_give_the_same_run(agent_type):
    clean, sloppy = (
        make(agent_type, walk_for(agent_type, Nested, sloppy=sloppy), obs_hist_len=2) for sloppy in (False, True)
    )
    assert (record(clean).steps[0].obs["x"] == record(sloppy).steps[0].obs["x"]).all()
    assert_same_run(clean, sloppy)


@pytest.mark.quick_for("ddpg", "ppo")
def test_acting_and_training_see_the_same_normalised_dict(agent_type):
    agent = make(agent_type, walk_for(agent_type, Nested))
    rounds = record(agent).steps
    inputs, model, seen = agent.actor.inputs(stored_steps(agent, 280, 299)[0]), agent.model, rounds[-1]
    x, stored = seen.obs["x"][:-1, 0], np.concatenate([steps.obs["x"] for steps in rounds])
    assert inputs.vector.numpy()[:, 4] == pytest.approx((x - stored.mean()) / stored.std(), abs=1e-5)
    assert inputs.vector.numpy()[:, 7:10].argmax(axis=1).tolist() == (seen.obs["parts"][0][:-1] + 1).tolist()
    trained_on = agent.environments.actions.to_env(model.best_action(model.ops, model.acting(inputs), inputs).numpy())
    assert agent.predict(seen.obs)[0][:-1] == pytest.approx(trained_on, abs=1e-5)


@pytest.mark.quick_for("dqn")
@pytest.mark.parametrize("channel_first", [False, True])
def test_a_stack_of_rgb_frames_moves_by_one_frame(agent_type, channel_first):
    class Coloured(Walk):
        def observe(self):
            picture = np.full((36, 40, 3), 10 * self.time + np.arange(3), np.uint8)
            return picture.transpose(2, 0, 1) if channel_first else picture

    env = Coloured(actions_for(agent_type), wall=100)
    env.observation_space = spaces.Box(0, 255, (3, 36, 40) if channel_first else (36, 40, 3), np.uint8)
    agent = make(agent_type, env, obs_hist_len=2, normalize_observations=False).train(20)
    image = np.asarray(agent.actor.inputs(stored_steps(agent, 0, 5)[1]).images[0])[[0, 4]]
    assert image.dtype == np.uint8 and image[:, 5, 7].tolist() == [[0, 1, 2, 10, 11, 12], [40, 41, 42, 50, 51, 52]]


@pytest.mark.quick_for("ppo", "dqn-SyncVectorEnv")
@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", [SyncVectorEnv, pytest.param(AsyncVectorEnv, marks=pytest.mark.slow), VectorWrapper])
def test_vector_environments_give_the_transitions_of_single_ones(agent_type, kind, mode):
    makers = [walk_for(agent_type)] * 2
    if kind is AsyncVectorEnv:
        vector = AsyncVectorEnv(makers, autoreset_mode=mode, context="spawn")
    else:
        vector = SyncVectorEnv(makers, autoreset_mode=mode, copy=False)
        vector = VectorWrapper(vector) if kind is VectorWrapper else vector
    agent = make(agent_type, vector, **own(agent_type, prioritized=True))
    seen = record(agent)
    vector.close()
    if isinstance(agent, OffPolicyAgent):
        batch = agent.memory.sample(3000, np.random.default_rng(0))
        before, after, goes_on = batch.obs, batch.next_obs, batch.discount > 0
    else:
        before, after, goes_on = stored_steps(agent, agent.memory.store.first, agent.memory.store.head - 1)
    assert set((after["obs"] - before["obs"])[goes_on, 0, 1]) == {1}
    assert (seen.column("next_obs")[:, 1] == seen.column("obs")[:, 1] + 1).all() and len(
        seen.column("env")
    ) == agent.step
    assert all(episode.length <= 13 and "is_success" in episode.info for episode in seen.episodes)
    if (kind, mode) != (VectorWrapper, AutoresetMode.NEXT_STEP):  # That one spends steps on resets, and so lags.
        assert_same_run(agent, make(agent_type, n_envs=2, **own(agent_type, prioritized=True)).train())


@pytest.mark.quick_for("ppo")
def test_gymnasiums_own_vector_form_of_an_id_trains(agent_type):
    vector = gymnasium.make_vec("CartPole-v1" if is_discrete(agent_type) else "Pendulum-v1", num_envs=3)
    agent = make(agent_type, vector, max_steps=700)
    assert len(record(agent).episodes) >= 3 and agent.config.n_envs == 3 and len(agent.evaluate(4).returns) == 4


class Box:
    def __init__(self, low, high, shape):
        self.low, self.high, self.shape, self.dtype = np.full(shape, low), np.full(shape, high), shape, np.float32


class Discrete:
    n = 3


class OldWalk:
    """As written for gym 0.21, whose spaces are not Gymnasium's."""

    def __init__(self, actions):
        self.inner, self.first_seed = Walk(actions), None
        self.observation_space = Box(-np.inf, np.inf, (2,))
        self.action_space = Discrete() if isinstance(actions, spaces.Discrete) else Box(-1, 1, (2,))

    def seed(self, seed):
        self.np_random = self.inner.np_random = np.random.default_rng(seed)

    def reset(self):
        return self.inner.reset()[0]

    def step(self, action):
        obs, reward, terminated, truncated, info = self.inner.step(action)
        return (
            obs,
            reward,
            terminated or truncated,
            info | ({"TimeLimit.truncated": not terminated} if truncated else {}),
        )


@pytest.mark.quick_for("ddpg")
def test_an_old_gym_environment_gives_the_same_run_and_resumes(agent_type):
    old = walk_for(agent_type, OldWalk)
    make(agent_type, old).train(140).save("run")
    assert_same_run(reload(agent_type, "run", old).train(), make(agent_type).train())


@pytest.mark.quick_for("dqn")
def test_every_form_of_an_environment_gives_the_same_run(agent_type):
    name = "CartPole-v1" if is_discrete(agent_type) else "Pendulum-v1"
    by_id = make(agent_type, name).train()
    for env in (lambda: gymnasium.make(name), gymnasium.make(name), SyncVectorEnv([lambda: gymnasium.make(name)])):
        assert_same_run(make(agent_type, env).train(), by_id)


@pytest.mark.quick_for("ddpg", "ppo")
def test_constant_observations_zero_rewards_and_batches_of_one_give_no_nan(agent_type):
    env = Cue(actions_for(agent_type), BOX, lambda cue: np.float32([7.3]), pay=0)
    options = own(agent_type, pop_art=True, batch_size=1, layer_norm=True, prioritized=True, start_train=0)
    agent = make(agent_type, env, **options)
    assert np.isfinite(list(record(agent).rows[-1].values())).all() and np.isfinite(agent.value(np.float32([7.3])))


@pytest.mark.quick_for("ppo", "ddpg-reward-nan")
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("source", ["observation", "reward"])
def test_a_nan_stops_the_run_with_its_step_and_source(agent_type, source, bad):
    class Breaking(Walk):
        calls = 0

        def step(self, action):
            self.calls += 1
            obs, reward, *rest = super().step(action)
            if self.calls == 133:
                return (obs + bad, reward, *rest) if source == "observation" else (obs, bad, *rest)
            return obs, reward, *rest

    agent = make(agent_type, walk_for(agent_type, Breaking), model_dir="run", save_freq=20)
    with pytest.raises(RunError, match=f"step 133, the {source}"):
        agent.train()
    restored = reload(agent_type, "run")
    assert restored.step == 132  # Every good step was saved.
    assert 300 <= restored.train().step < 300 + restored.config.round_rows


def test_a_nan_loss_stops_the_run_and_is_never_saved(agent_type):
    class Huge(Walk):
        def reward(self):
            return 1e30

    options = own(agent_type, huber_loss=False, normalize_rewards=False)
    agent = make(agent_type, walk_for(agent_type, Huge), model_dir="run", save_freq=20, **options)
    steps = {AgentRND: 60, OnPolicyAgent: 20, AgentACER: 40, OffPolicyAgent: 80}
    first_update = next((step for kind, step in steps.items() if isinstance(agent, kind)), r"\d+")
    with pytest.raises(RunError, match=rf"step {first_update},.*loss"):
        agent.train()
    with pytest.raises(RunError):
        agent.save("run")
    assert np.isfinite(reload(agent_type, "run").value(np.zeros(2)))
