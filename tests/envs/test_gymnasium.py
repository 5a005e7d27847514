"""Corners of Gymnasium, ale-py and NumPy that rltf has to allow for."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit, vector

from rltf import UsageError
from rltf.agents import AgentDDPG
from rltf.envs.atari import frame_rate, register_games
from rltf.envs.settings import EnvSettings
from rltf.envs.source import EnvSource
from rltf.runs.serialize import pack, unpack
from rltf.spaces.structure import build_space, describe_space
from rltf.streams import RandomStreams
from tests.support import Walk, make


def envs_of(env, **settings):
    return EnvSource(EnvSettings(**settings), {"env": env}).training(RandomStreams(0))


def play(envs, steps):
    """The observations and rewards of a fixed sequence of actions."""
    seen, space = [], envs.action_space
    for step in range(steps):
        frames = envs.observe()["obs"].tobytes()
        effects = envs.step(np.full((envs.count, *space.shape), step % 2, space.dtype))
        seen.append((frames, [effect and effect.reward for effect in effects]))
    return seen


def normalized():
    return NormalizeReward(NormalizeObservation(Walk(wall=np.inf)))


@pytest.mark.parametrize(
    ("env", "settings"),
    [(normalized, {}), ("ALE/Breakout-v5", {"atari_preprocessing": False, "max_episode_steps": 13})],
)
def test_state_that_lasts_through_a_reset_is_restored(env, settings):
    first, second = envs_of(env, **settings), envs_of(env, **settings)
    play(first, 37)
    assert second.resume(unpack(*pack(first.state_dict())), RandomStreams(1), replay=True) == {}
    assert play(second, 20) == play(first, 20)


@pytest.mark.parametrize("env", [normalized, lambda: vector.NormalizeObservation(SyncVectorEnv([Walk] * 2))])
def test_evaluation_normalises_with_trainings_statistics(env):
    training, evaluation = envs_of(env), envs_of(normalized)
    play(training, 30)
    learned = getattr(training.envs[0], "obs_rms", None) or training.envs[0].env.obs_rms
    with evaluation.using_wrapper_states(training.wrapper_states()):
        assert evaluation.get_attr("obs_rms")[0].mean.tolist() == learned.mean.tolist() != [0, 0]
        play(evaluation, 3)
    assert evaluation.get_attr("obs_rms")[0].mean.tolist() == [0, 0]


def test_a_run_from_anothers_networks_takes_its_wrappers_statistics():
    source = make(AgentDDPG, normalized).train(40)
    source.save("source")
    (learned,), (taken,) = (
        agent.envs.get_attr("obs_rms") for agent in (source, make(AgentDDPG, normalized, load_model="source"))
    )
    assert taken.mean.tolist() == learned.mean.tolist() != [0, 0]


def test_an_action_space_equals_the_one_that_a_checkpoint_gives_back():
    space = envs_of(Walk(spaces.MultiBinary(3))).action_space
    assert space == build_space(describe_space(space))


class Unseeded(Walk):
    def reset(self, *, seed=None, options=None):
        return super().reset()

    def reward(self):
        return np.random.rand()


class Global(Walk):
    reward = Unseeded.reward


@pytest.mark.parametrize("env", [Unseeded, lambda: VectorWrapper(SyncVectorEnv([Global] * 2))])
def test_generators_that_the_environment_leaves_unseeded_are_seeded(env):
    assert play(envs_of(env), 20) == play(envs_of(env), 20)


def test_a_generator_that_the_environment_has_assigned_is_kept():
    env = Unseeded()
    env.np_random = own = np.random.RandomState(0)
    play(envs_of(env), 1)
    assert env.np_random is own


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_environment_may_give_its_infos_as_a_list(mode):
    plain, listed = (
        envs_of(wrapper(SyncVectorEnv([Walk] * 2, autoreset_mode=mode)))
        for wrapper in (VectorWrapper, vector.DictInfoToList)
    )
    assert play(listed, 30) == play(plain, 30) and listed.finished == plain.finished != []


def test_a_vector_environment_that_would_spend_hidden_steps_on_resets_is_refused():
    env = AsyncVectorEnv([lambda: gymnasium.make("CartPole-v1")], shared_memory=False, context="spawn")
    with pytest.raises(UsageError, match="shared_memory=True"):
        envs_of(lambda: env)
    assert env.closed


def test_set_attr_sets_what_get_attr_reads():
    wrapper = gymnasium.Wrapper(Walk())
    wrapper.limit = 1
    envs = envs_of(wrapper)
    envs.set_attr("limit", 7)
    envs.set_attr("render_mode", "ansi")  # A wrapper only passes this one on.
    assert (envs.get_attr("limit"), wrapper.env.limit, envs.get_attr("render_mode")) == ((7,), 13, ("ansi",))


def test_a_time_limit_can_be_longer_than_several_inside_it():
    envs = envs_of(lambda: TimeLimit(TimeLimit(Walk(limit=99, wall=np.inf), 5), 3), max_episode_steps=8)
    play(envs, 8)
    assert [episode.length for episode in envs.finished] == [envs.time_limit] == [8]


def test_a_game_without_a_no_op_starts_at_once():
    envs = envs_of("ALE/Backgammon-v5")
    envs.observe()
    _, bare = gymnasium.make("ALE/Backgammon-v5").reset()
    assert envs.get_attr("ale")[0].getEpisodeFrameNumber() == bare["episode_frame_number"]


def test_a_random_frame_skip_of_two_to_four_is_filmed_at_a_third_of_the_consoles_rate():
    register_games()
    assert frame_rate(gymnasium.make("Pong-v4")) == 20
