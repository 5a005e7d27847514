import numpy as np
import pytest
from gymnasium import spaces

from rltf.exploration import GaussianNoise, OrnsteinUhlenbeckNoise, ParameterNoise, epsilon_greedy
from rltf.schedules import LinearSchedule
from rltf.spaces.actions import DiscreteActions


def test_gaussian_noise_follows_its_schedule():
    noise = GaussianNoise(LinearSchedule(1, 0.2, 100))
    noise.bind(20_000, np.random.default_rng(0))
    assert [noise.sample(t).std() for t in (0, 50, 500)] == pytest.approx([1, 0.6, 0.2], rel=0.02)


@pytest.mark.parametrize("dt", [1, 0.01])
def test_ornstein_uhlenbeck_noise_matches_a_plain_loop(dt):
    noise, rng = OrnsteinUhlenbeckNoise(0.2, theta=0.15, dt=dt), np.random.default_rng(0)
    noise.bind(2, np.random.default_rng(0))
    for _ in range(2):
        x = np.zeros(2)
        for t in range(5):
            x = x + 0.15 * (0 - x) * dt + 0.2 * dt**0.5 * rng.standard_normal(2)
            assert noise.sample(t) == pytest.approx(x)
        noise.reset()


def test_parameter_noise_spares_what_is_masked_and_adapts_both_ways():
    noise = ParameterNoise(np.float32([1, 0, 1]), n_envs=2, spread=0.1, target=0.2, rng=np.random.default_rng(0))
    assert (noise.perturb(np.zeros(3), noise.draws[0]) != 0).tolist() == [True, False, True]
    distance = noise.adapt(np.zeros(2), np.array([0.1, -0.1]))
    assert (noise.spread, distance) == pytest.approx((0.101, 0.1))
    noise.adapt(np.zeros(2), np.array([0.3, 0.3]))
    assert noise.spread == pytest.approx(0.1)


def test_parameter_noise_has_its_spread_and_is_redrawn_for_one_environment_at_a_time():
    noise = ParameterNoise(np.ones(20_000), n_envs=2, spread=0.1, target=0.2, rng=np.random.default_rng(0))
    perturbed, before = noise.perturb(np.full(20_000, 3), noise.draws[0]), noise.draws.copy()
    assert (perturbed.mean(), perturbed.std()) == pytest.approx((3, 0.1), rel=0.02)
    noise.reset(1)
    assert (noise.draws != before).any(axis=1).tolist() == [False, True]


def test_the_distance_between_actions_is_their_root_mean_square():
    noise = ParameterNoise(np.ones(1), n_envs=1, spread=0.1, target=0.2, rng=np.random.default_rng(0))
    assert noise.adapt(np.zeros(2), np.array([1, -7])) == 5


@pytest.mark.parametrize(("epsilon", "shares"), [(0, [0, 0, 1]), (0.3, [0.1, 0.1, 0.8]), (1, [1 / 3] * 3)])
def test_each_environment_takes_a_uniform_action_with_the_chance_epsilon(epsilon, shares):
    actions, stacks = DiscreteActions(spaces.Discrete(3)), {"obs": np.zeros((20_000, 1))}
    taken = epsilon_greedy(lambda _: np.full(20_000, 2), actions, stacks, epsilon, np.random.default_rng(0))
    assert np.bincount(taken) / 20_000 == pytest.approx(shares, abs=0.015)
