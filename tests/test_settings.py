import numpy as np
import pytest

from rltf import UsageError
from rltf.agents.ddpg import DDPGConfig
from rltf.agents.dqn import DQNConfig
from rltf.agents.sac import SACConfig
from rltf.streams import RandomStreams


@pytest.mark.parametrize("typed", ["100000", "100_000", "1e5", 1e5, 100_000, np.int64(100_000)])
def test_counts_may_be_typed_in_any_way(typed):
    assert DDPGConfig.check({"max_steps": typed}).max_steps == 100_000


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"max_steps": "1.5"}, "max_steps.*whole number"),
        ({"max_steps": -1}, "max_steps"),
        ({"max_steps": True}, "max_steps"),
        ({"max_steps": "100,000"}, "100_000"),
        ({"max_steps": "1e400"}, "max_steps"),
        ({"gamma": 1.5}, "gamma.*less than or equal to 1"),
        ({"gamma": "nan"}, "gamma"),
        ({"hidden": [64, 0]}, "hidden"),
        ({"activation": "rlu"}, "relu"),
        ({"actor_lr": "liner:1e-3"}, "Did you mean linear"),
        ({"gama": 0.9}, "Did you mean gamma"),
        ({"env_kwargs": "{g: 1}"}, "JSON"),
        ({"return_range": [1, 0]}, "lower first"),
        ({"train_freq": 4, "update_target_freq": 6}, "whole number"),
        ({"critic_action_layer": 2}, "no such hidden layer"),
        ({"memory_size": 1}, "memory_size"),
    ],
)
def test_mistakes_are_named(values, message):
    with pytest.raises(UsageError, match=message):
        DDPGConfig.check(values)


def test_one_agents_defaults_do_not_leak_into_another():
    assert (DQNConfig().train_freq, SACConfig().action_noise) == (4, "none")
    assert (DDPGConfig().train_freq, DDPGConfig().action_noise) == (1, "gaussian")


def test_a_chance_above_one_is_refused():
    with pytest.raises(UsageError, match="epsilon"):
        DQNConfig.check({"epsilon": "linear:2:0.1"})


def test_streams_of_neighbouring_seeds_do_not_overlap():
    seeds = [
        RandomStreams(seed).seed(name, index) for seed in range(10) for name in ("env", "noise") for index in range(10)
    ]
    assert len(set(seeds)) == len(seeds)
