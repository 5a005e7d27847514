"""Environments that bend Gymnasium's interface, and the limits and notes that must hold for them."""

import contextlib

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import RecordEpisodeStatistics, TimeLimit

from rltf import RunError, UsageError
from rltf.runs.serialize import pack, unpack
from rltf.spaces.observations import ObservationSpec
from rltf.streams import RandomStreams
from tests.envs.test_gymnasium import envs_of, play
from tests.support import AgentFake, Walk, make


def lengths(envs, steps):
    play(envs, steps)
    return [episode.length for episode in envs.finished]


def register(monkeypatch, creator, **keywords):
    monkeypatch.setitem(gymnasium.registry, "Written-v0", EnvSpec("Written-v0", creator, **keywords))
    return "Written-v0"


class Endless(gymnasium.Env):
    """Holds a task whose time limit it does not pass on."""

    def __init__(self):
        self.env = gymnasium.make("Pendulum-v1", max_episode_steps=20)
        self.observation_space, self.action_space = self.env.observation_space, self.env.action_space

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed)

    def step(self, action):
        return *self.env.step(action)[:2], False, False, {}


class Swallowing(gymnasium.Wrapper):
    step = Endless.step


ENDLESS = [Endless, lambda: Swallowing(gymnasium.make("Pendulum-v1", max_episode_steps=20))]


@pytest.mark.parametrize("limit", [7, 30])
@pytest.mark.parametrize("env", ENDLESS)
def test_max_episode_steps_acts_though_the_task_drops_truncations(env, limit):
    assert lengths(envs_of(env, max_episode_steps=limit), 2 * limit) == [limit, limit]


@pytest.mark.parametrize("env", ENDLESS)
def test_a_time_limit_that_may_be_dropped_is_not_counted_on(env):
    assert envs_of(env).time_limit is None
    assert make(AgentFake, env, eval_step_limit=25).evaluate(1).lengths == [25]


def test_a_time_limit_inside_gymnasiums_wrappers_is_counted_on():
    assert envs_of(lambda: RecordEpisodeStatistics(gymnasium.make("Pendulum-v1"))).time_limit == 200


class FourResults(Walk):
    def step(self, action):
        obs, reward, terminated, truncated, info = super().step(action)
        return obs, reward, terminated or truncated, info | {"TimeLimit.truncated": not terminated}


class NoInfo(Walk):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0]


class NoOptions(NoInfo, FourResults):
    def reset(self, seed=None):
        return super().reset(seed=seed)


class SeedIsANumber(Walk):
    seed = 3

    def reset(self):
        return super().reset()


class SeedIsNone(SeedIsANumber):
    seed = None


class OldClass:
    def __init__(self):
        self.inner = FourResults()
        self.observation_space, self.action_space = self.inner.observation_space, self.inner.action_space

    def seed(self, seed):
        self.inner.np_random = np.random.default_rng(seed)

    def reset(self):
        return self.inner.reset()[0]

    def step(self, action):
        return self.inner.step(action)


@pytest.mark.parametrize("given_as", ["class", "limited class", "wrapped class", "id"])
@pytest.mark.parametrize("kind", [FourResults, NoInfo, NoOptions, SeedIsANumber, SeedIsNone, OldClass])
def test_a_half_migrated_environment_steps_as_the_migrated_one(kind, given_as, monkeypatch):
    env = register(monkeypatch, kind, max_episode_steps=50) if given_as == "id" else kind
    settings = {
        "limited class": {"max_episode_steps": 50},
        "wrapped class": {"wrapper": "gymnasium.wrappers:RecordEpisodeStatistics"},
    }.get(given_as, {})
    ours, theirs = envs_of(env, **settings), envs_of(Walk)
    assert play(ours, 40) == play(theirs, 40) and ours.finished == theirs.finished != []


@pytest.mark.parametrize("kind", [Walk, FourResults, NoInfo])
def test_an_environment_inside_gymnasiums_wrappers_resumes_whatever_its_form(kind):
    first, second = (envs_of(lambda: TimeLimit(kind(), 50)) for _ in range(2))
    play(first, 17)
    assert second.resume(unpack(*pack(first.state_dict())), RandomStreams(1), replay=True) == {}
    assert play(second, 20) == play(first, 20)


class Converting(gymnasium.Wrapper):
    def reset(self, **keywords):
        return self.env.reset(**keywords), {}

    def step(self, action):
        obs, reward, done, info = self.env.step(action)
        return obs, reward, done and not info["TimeLimit.truncated"], done and info["TimeLimit.truncated"], info


class Unpacking(gymnasium.Wrapper):
    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, terminated, truncated, info


class Old(NoInfo, FourResults):
    pass


@pytest.mark.parametrize("wrapper", [Converting, Unpacking])
def test_a_wrapper_gets_the_form_that_it_is_written_for(wrapper):
    assert play(envs_of(Old, wrapper=f"{__name__}:{wrapper.__name__}"), 40) == play(envs_of(Walk), 40)


def test_a_wrapper_may_pass_more_arguments_to_step():
    class Scaled(Walk):
        def step(self, action, pay=0):
            return super().step(action)[0], pay, False, True, {}

    class Paying(gymnasium.Wrapper):
        def step(self, action):
            obs, reward, terminated, truncated, info = self.env.step(action, pay=4)
            return obs, reward, terminated, truncated, info

    assert make(AgentFake, Scaled, wrapper=Paying).evaluate(1).returns == [4]


def test_an_integer_may_end_an_episode_whose_reward_is_a_bool():
    assert lengths(envs_of(changed(lambda obs, *_: (obs, True, 1, False, {}))), 2) == [1, 1]


@pytest.mark.slow
def test_the_members_of_an_async_vector_draw_their_own_seeded_numbers():
    drawing = changed(lambda obs, _, *rest: (obs, np.random.rand(), *rest))
    rewards = []
    for _ in range(2):
        with contextlib.closing(envs_of(lambda: gymnasium.vector.AsyncVectorEnv([drawing] * 2))) as envs:
            rewards.append(play(envs, 1)[0][1])
    assert rewards[0] == rewards[1] and len(set(rewards[0])) == 2


def test_the_users_instances_keep_their_own_form():
    old, new = FourResults(), Walk()
    wrapped = TimeLimit(new, 50)
    for env in (old, wrapped):
        play(envs_of(env), 3)
    assert len(old.step(old.action_space.sample())) == 4 and wrapped.env is new


def test_an_observation_that_looks_like_a_pair_with_an_info_is_an_observation():
    class Pair(NoInfo):
        def observe(self):
            return super().observe(), {"goal": 1}

    env = Pair()
    env.observation_space = spaces.Tuple([env.observation_space, spaces.Dict(goal=spaces.Discrete(2))])
    assert envs_of(env).observe()["obs[1]['goal']"].tolist() == [1]


def changed(change):
    class Changed(Walk):
        def step(self, action):
            return change(*super().step(action))

    return Changed


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda obs, reward, *ends: (obs, ends[0], reward, *ends[1:]), "reward and terminated .* swapped"),
        (lambda obs, reward, *ends: (obs, ends[0], 1.0, *ends[1:]), "reward and terminated .* swapped"),
        (lambda obs, reward, *ends: (obs, 0, reward, *ends[1:]), "reward and terminated .* swapped"),
        (lambda obs, reward, *ends: (obs, ends[0], 0.0, {}), "reward and terminated .* swapped"),
        (lambda *results: (*results[:3], results[4], results[3]), "truncated and the info .* swapped"),
        (lambda *results: results[:3], "gave 3 values"),
    ],
)
def test_results_in_the_wrong_order_are_refused_by_name(change, message):
    with pytest.raises(UsageError, match=message):
        play(envs_of(changed(change)), 1)


@pytest.mark.parametrize(
    ("reward", "flag"), [(True, False), (True, 0), (1, 0), (0.5, 0.0), (1, None), (1, np.array([False]))]
)
def test_rewards_and_flags_of_other_types_are_taken(reward, flag):
    envs = envs_of(changed(lambda obs, *_: (obs, reward, flag, flag, {})))
    assert play(envs, 1)[0][1] == [float(reward)] and not envs.finished


@pytest.mark.parametrize(("last", "error"), [(None, UsageError), (np.float32([np.nan, 0]), RunError)])
def test_a_truncated_episode_needs_its_last_observation(last, error):
    with pytest.raises(error, match=r"None|NaN"):
        play(envs_of(changed(lambda *_: (last, 0.0, False, True, {}))), 1)


class Loud(Walk):
    def __init__(self, gain):
        super().__init__()
        self.observation_space, self.gain = spaces.Box(-15, 15, (2,)), gain

    def observe(self):
        return self.gain * super().observe()


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("gain", "notes"), [(3, 0), (1000, 1)])
def test_observations_far_outside_their_bounds_are_noted_once(gain, notes, workers):
    with make(AgentFake, lambda: Loud(gain), env_workers=workers) as agent:
        assert ["far outside its space" in note for note in agent.train().console.notes] == [True] * notes


@pytest.mark.parametrize(
    ("shape", "given", "count"),
    [
        ((1,), (), None),
        ((1,), (4,), 4),
        ((1,), (1, 1), 1),
        ((3,), (3, 1), None),
        ((3,), (1, 3), 1),
        ((3,), (4, 1, 3), 4),
        ((3, 1), (3,), None),
        ((3, 1), (1, 3), None),
        ((3, 1), (3, 3), 3),
        ((1, 3), (3, 1), None),
    ],
)
def test_axes_of_length_one_may_differ_in_one_observation_or_a_batch(shape, given, count):
    frames, single = ObservationSpec(spaces.Box(0, 1, shape)).batch(np.ones(given))
    assert (frames["obs"].shape, single) == ((count or 1, *shape), count is None)


def test_the_parts_of_a_dict_agree_on_whether_they_are_a_batch():
    spec = ObservationSpec(spaces.Dict(a=spaces.Box(0, 1, (3,)), b=spaces.Box(0, 1, (2,))))
    assert spec.batch({"a": np.ones((1, 3)), "b": np.ones(2)})[1]
    with pytest.raises(UsageError, match="shape"):
        spec.batch({"a": np.ones((4, 3)), "b": np.ones(2)})


def test_the_snapshot_of_an_endless_episode_stops_growing():
    class Wide(Walk):
        def step(self, action):
            return self.observe(), 0.0, False, False, {}

    envs = envs_of(lambda: Wide(spaces.Box(-1, 1, (500,))))
    play(envs, 3000)
    state = envs.state_dict()
    assert sum(map(len, pack(state))) < 20_000
    assert "longer than 2,097 steps" in envs.resume(state, RandomStreams(1), replay=True)[0].reason


@pytest.mark.parametrize("env", ["CartPole-v1", Walk])
def test_a_snapshot_leaves_out_the_generators_that_are_never_drawn_from(env):
    envs = envs_of(env, n_envs=50)
    play(envs, 15)
    assert sum(map(len, pack(envs.state_dict()))) < 50 * 2500


def test_a_step_that_failed_is_not_replayed():
    class Failing(Walk):
        def step(self, action):
            if self.time == 3:
                raise OSError
            return super().step(action)

    first = envs_of(Failing)
    with pytest.raises(OSError):
        play(first, 4)
    assert envs_of(Failing).resume(first.state_dict(), RandomStreams(1), replay=True) == {}
