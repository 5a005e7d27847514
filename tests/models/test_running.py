import math

import numpy as np
import pytest
from gymnasium import spaces

from rltf.agents import AgentDDPG, AgentDQN, AgentTD3
from rltf.backend import tf
from rltf.memory.store import TERMINATED
from rltf.models.normalizers import RewardNormalizer
from rltf.models.settings import ModelSettings
from rltf.networks import Layout
from rltf.networks.inputs import ImageShape
from rltf.networks.layers import Style
from rltf.networks.ops import NumpyOps, TensorOps
from rltf.networks.torsos import Convolutions
from rltf.policies.encoder import Encoder
from rltf.policies.running import RewardLimit, TrimmedMoments
from rltf.spaces.observations import ObservationSpec
from tests.support import Cue, make


def trimmed(values, batch=50):
    moments = TrimmedMoments(1)
    for start in range(0, len(values), batch):
        moments.update(np.float32(values[start : start + batch])[:, None])
    return moments


@pytest.mark.parametrize(("mean", "std"), [(0, 1), (5e6, 1e3), (0, 1e-6), (1, 1e-5)])
@pytest.mark.parametrize("wild", [[], [0], [700], [10, 11, 12], range(100, 2000, 200)], ids=str)
def test_trimmed_moments_are_those_of_all_but_the_outliers(mean, std, wild):
    values = np.float32(np.random.default_rng(0).normal(mean, std, 2000))
    usual = np.delete(values, wild).astype(np.float64)
    values[list(wild)] = mean + 1e4 * std
    moments = trimmed(values)
    assert (moments.mean[0] - usual.mean()) / std == pytest.approx(0, abs=1e-6)
    assert moments.scale[0] == pytest.approx(1 / usual.std())


def test_an_outlier_that_came_before_a_feature_first_moved_is_dropped_later():
    values = np.zeros(2000)
    values[300], values[1000::10] = 65535, 1
    assert trimmed(values).std[0] == pytest.approx(np.delete(values, 300).std())


def test_a_sensor_that_is_wild_while_it_warms_up_is_scaled_by_its_later_readings():
    values = np.random.default_rng(0).normal(0, 1, 5000)
    values[:30] = 65535
    assert trimmed(values).std[0] == pytest.approx(1, rel=0.05)


def test_a_flag_that_is_nearly_always_set_keeps_its_scale():
    values = np.ones(10_000)
    values[:50] = 0
    assert trimmed(values).scale[0] == pytest.approx(1 / values.std())


def test_values_that_recur_set_the_scale():
    values = np.random.default_rng(0).normal(0, 1e-6, 2000)
    values[1000::20] = 100
    assert trimmed(values).std[0] == pytest.approx(values.std())


@pytest.mark.parametrize(
    "values",
    [[7.3] * 9, [0, 1e-16, -1e-16] * 9, [1000, np.nextafter(np.float32(1000), 0)] * 9, [1] * 99 + [1.00001]],
    ids=range(4),
)
def test_rounding_errors_and_one_flicker_are_not_a_signal(values):
    assert trimmed(values).scale[0] == 0


@pytest.mark.parametrize("ops", [NumpyOps(), TensorOps()], ids=["numpy", "tensorflow"])
def test_tails_grow_as_a_logarithm(ops):
    x = np.float32([-np.inf, -5 * math.e, -5, 0.3, 5, 10, 5 * math.e**2])
    expected = [-5 - 5 * math.log(1e9), -10, -5, 0.3, 5, 5 + 5 * math.log(2), 15]
    assert np.asarray(ops.compress(x, np.float32(-5), np.float32(5))) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("large", "terminal", "bounds"),
    [
        ({}, False, (-math.inf, math.inf)),
        ({50: -1e6}, False, (-20, 100)),
        ({50: -300, 51: -300, 52: -300, 53: -300}, False, (-20, 100)),
        ({50: 1e6, 150: 1e6}, False, (-20, 100)),
        ({50: 1e6, 150: -1e6, 250: 1e6}, False, (-math.inf, math.inf)),
        ({50: 1e6}, True, (-math.inf, math.inf)),
        ({50: -1e6}, True, (-20, 100)),
    ],
    ids=str,
)
def test_a_reward_is_capped_only_until_it_recurs_or_if_it_is_no_goal(large, terminal, bounds):
    reward, limit = np.ones((300, 1)), RewardLimit(clip_rewards=False)
    reward[list(large), 0] = list(large.values())
    limit.track(reward, terminal & (reward != 1))
    assert limit.bounds == bounds


def test_the_only_reward_of_a_sparse_task_is_not_capped():
    limit = RewardLimit(clip_rewards=False)
    limit.track(1e6 * np.eye(100, 1), np.zeros((100, 1), bool))
    assert limit.bounds == (-math.inf, math.inf)


def test_a_wild_first_reward_of_a_sparse_task_does_not_keep_the_scale():
    rewards = RewardNormalizer(0.99, normalize=True, clip_rewards=False)
    for batch in ([0, -1e6], [0, 1], [0, 1]):
        rewards.track(np.float32(batch)[:, None], np.full((2, 1), TERMINATED))
    assert rewards.std == 0.5


def encoded(space, frames, ops):
    encoder = Encoder(ObservationSpec(space), ModelSettings())
    encoder.update({"obs": frames})
    return np.asarray(encoder(ops, {"obs": frames[:, None]}, encoder.affine).images[0]) * encoder.shape.images[0].scale


@pytest.mark.parametrize("ops", [NumpyOps(), TensorOps()], ids=["numpy", "tensorflow"])
@pytest.mark.parametrize(("dtype", "bound", "unit"), [(np.uint8, 255, 1), (np.float32, 255, 1), (np.float32, 1, 1e-4)])
def test_a_dim_image_is_brightened_whatever_one_pixel_shows(ops, dtype, bound, unit):
    frames = np.full((99, 36, 36), unit, dtype)
    frames[:, 0], frames[4:9, 5, 5] = 3 * unit, bound
    images = encoded(spaces.Box(0, bound, (36, 36), dtype), frames, ops)
    assert (
        0.25 < images[0].max() <= 0.5 and images[0].max() == pytest.approx(3 * images[0].min()) and images.max() <= 16
    )


def test_a_code_that_was_seen_once_stays_distinct_and_a_new_one_differs_from_all():
    frames = np.ones((200, 36, 36), np.uint8)
    frames[50, 0, :2] = 2, 9
    encoder = Encoder(ObservationSpec(spaces.Box(0, 255, (36, 36), np.uint8)), ModelSettings())
    encoder.update({"obs": frames})
    frames[50, 0, 2] = 200
    image = encoder(NumpyOps(), {"obs": frames[50:51, None]}, encoder.affine).images[0]
    assert image[0, 0, :4, 0].tolist() == [16, 72, 248, 8]


def test_an_image_that_fills_its_range_is_left_alone():
    frames = np.random.default_rng(0).integers(0, 150, (4, 36, 36), np.uint8)
    assert encoded(spaces.Box(0, 255, (36, 36), np.uint8), frames, NumpyOps())[..., 0] == pytest.approx(frames / 255)


@pytest.mark.parametrize("shape", [(50, 40), (42, 64), (96, 128), (84, 84), (30, 51), (1, 7)], ids=str)
def test_every_pixel_reaches_the_convolutions_output(shape):
    layout = Layout()
    convolutions = Convolutions(layout, "", ImageShape((*shape, 1), 1.0), Style("tanh"))
    image = tf.zeros((1, *shape, 1))
    with tf.GradientTape() as tape:
        tape.watch(image)
        features = convolutions(TensorOps(), layout.split(layout.initial(np.random.default_rng(0))), image)
    assert tape.gradient(features, image).numpy().all()


def test_the_last_pixel_of_an_image_changes_an_agents_values():
    space, image = spaces.Box(0, 255, (42, 42), np.uint8), np.zeros((2, 42, 42), np.uint8)
    image[1, -1, -1] = 255
    assert np.ptp(make(AgentDQN, Cue(spaces.Discrete(2), space, lambda cue: image[cue])).value(image)) > 0


@pytest.mark.parametrize("agent_type", [AgentDDPG, AgentTD3])
def test_a_saturated_actor_comes_back_by_default(agent_type):
    env = Cue(spaces.Box(-1, 1, (1,)), spaces.Discrete(2), lambda cue: cue)
    agent = make(agent_type, env, actor_lr=0.03, max_steps=1000)
    weights = agent.model.actor.state_dict()
    agent.model.actor.load_state_dict(weights | {"head/bias": np.float32([20])})
    assert agent.train().predict(0)[0] < 0
