"""Vector environments other than Gymnasium's own. Small stand-ins behave as SB3's and SuperSuit's classes do."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

from rltf import UsageError
from rltf.runs.serialize import pack, unpack
from rltf.streams import RandomStreams
from tests.envs.test_gymnasium import envs_of, play
from tests.support import AgentFake, Walk, make, record


class Members:
    """Two walks of at most five steps, each reset in the step that ends it."""

    num_envs = 2

    def __init__(self):
        self.envs = [Walk(limit=5, wall=1.2) for _ in range(2)]
        self.observation_space, self.action_space = self.envs[0].observation_space, self.envs[0].action_space

    def start(self, seed):
        return np.stack([env.reset(seed=seed and seed + index)[0] for index, env in enumerate(self.envs)])

    def advance(self, actions):
        rows = []
        for env, action in zip(self.envs, actions, strict=True):
            obs, reward, terminated, truncated, info = env.step(action)
            if terminated or truncated:
                info["terminal_observation"], obs = obs, env.reset()[0]
            rows.append((obs, reward, np.uint8(terminated), np.uint8(truncated), info))
        *columns, infos = zip(*rows, strict=True)
        return *map(np.array, columns), infos

    def step_async(self, actions):
        self.actions = actions

    def step(self, actions):
        self.step_async(actions)
        return self.step_wait()

    def close(self):
        pass


class SubprocVecEnv(Members):
    def seed(self, seed):
        self.first_seed = seed

    def reset(self):
        return self.start(self.first_seed)

    def step_wait(self):
        obs, rewards, terminated, truncated, infos = self.advance(self.actions)
        for index, info in enumerate(infos):
            info["TimeLimit.truncated"] = truncated[index] > terminated[index]
        return obs, rewards, (terminated | truncated) > 0, infos

    def get_attr(self, name):
        return [getattr(env, name) for env in self.envs]

    def set_attr(self, name, value):
        for env in self.envs:
            setattr(env, name, value)

    def env_method(self, name):
        return [method() for method in self.get_attr(name)]


class DummyVecEnv(SubprocVecEnv):
    pass


class ConcatVecEnv(Members, VectorEnv):
    __module__ = "supersuit.vector.concat_vec_env"

    def reset(self, seed=None, options=None):
        return self.start(seed), [{}, {}]

    def step_wait(self):
        return self.advance(self.actions)


class VecEnvWrapper(Members):
    def __init__(self, venv):
        self.venv, self.observation_space, self.action_space = venv, venv.observation_space, venv.action_space

    def seed(self, seed):
        self.venv.seed(seed)

    def reset(self):
        return self.venv.reset()

    def step_async(self, actions):
        self.venv.step_async(actions)

    def step_wait(self):
        return self.venv.step_wait()


class SB3VecEnvWrapper(VecEnvWrapper):
    __module__ = "supersuit.vector.sb3_vector_wrapper"

    def reset(self):
        return self.venv.reset()[0]

    def step_wait(self):
        obs, rewards, terminated, truncated, infos = self.venv.step_wait()
        return obs, rewards, terminated | truncated, infos


@pytest.mark.parametrize(
    "vector",
    [
        DummyVecEnv,
        SubprocVecEnv,
        ConcatVecEnv,
        lambda: VecEnvWrapper(SubprocVecEnv()),
        lambda: SB3VecEnvWrapper(ConcatVecEnv()),
        lambda: VecEnvWrapper(SB3VecEnvWrapper(ConcatVecEnv())),
    ],
)
def test_their_episodes_have_every_step_and_the_right_end(vector):
    agent = make(AgentFake, vector(), start_train=200)
    seen = record(agent, 100)
    before, after = seen.column("obs"), seen.column("next_obs")
    assert (after[:, 1] == before[:, 1] + 1).all()
    assert seen.column("terminated").tolist() == (abs(after[:, 0]) > 1.2).tolist()
    ends = seen.column("terminated") | seen.column("truncated")
    assert ends.tolist() == ((abs(after[:, 0]) > 1.2) | (after[:, 1] == 5)).tolist()
    assert [episode.length for episode in seen.episodes] == after[ends, 1].tolist()
    assert agent.evaluate(4, seed=0) == agent.evaluate(4, seed=0)


def test_the_attributes_of_sb3s_members_are_reached():
    envs = envs_of(SubprocVecEnv)
    envs.set_attr("limit", 9)
    play(envs, 1)
    assert envs.get_attr("limit") == (9, 9) and [obs[1] for obs in envs.call("observe")] == [1, 1]


def test_the_statistics_of_sb3s_normaliser_are_restored():
    class RunningMeanStd:
        __module__ = "stable_baselines3.common.running_mean_std"

    def normalized(mean):
        env, statistics = VecEnvWrapper(SubprocVecEnv()), RunningMeanStd()
        statistics.mean, env.obs_rms = mean, {"position": statistics}
        return env

    envs_of(fresh := normalized(0)).resume(unpack(*pack(envs_of(normalized(7)).state_dict())), RandomStreams(1), True)
    assert fresh.obs_rms["position"].mean == 7


class Relabelled(VectorWrapper):
    """Hides the mode that it really has."""

    def __init__(self, actual, declared):
        super().__init__(SyncVectorEnv([Walk], autoreset_mode=actual))
        self.metadata = {"autoreset_mode": declared} if declared else {}

    @property
    def unwrapped(self):
        return self


@pytest.mark.parametrize(
    ("actual", "declared", "message"),
    [
        (AutoresetMode.SAME_STEP, None, "does not say when it resets"),
        (AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP, "declares AutoresetMode.NEXT_STEP"),
        (AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP, "must hold the last observation"),
    ],
)
def test_the_way_of_resetting_is_never_guessed(actual, declared, message):
    with pytest.raises(UsageError, match=message):
        play(envs_of(Relabelled(actual, declared)), 100)


def test_a_natively_vectorised_environment_has_attributes_that_are_saved():
    first, second = (envs_of(gymnasium.make_vec("CartPole-v1", 2)) for _ in range(2))
    assert first.get_attr("gravity") == (9.8, 9.8)
    first.set_attr("gravity", 3.7)
    second.resume(unpack(*pack(first.state_dict())), RandomStreams(1), replay=True)
    assert second.get_attr("gravity") == (3.7, 3.7)
    with pytest.raises(AttributeError, match="no attribute 'gravy'"):
        first.get_attr("gravy")
