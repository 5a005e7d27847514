"""Every option of an off-policy algorithm changes the run, and they all work together."""

import functools

import numpy as np
import pytest
from gymnasium import spaces

from rltf import UsageError
from rltf.agents import AgentDDPG, AgentDQN, AgentSAC, AgentTD3
from rltf.optimizers import OptimizerConf
from rltf.state import same_state
from tests.support import Masked, Walk, assert_same_run, make, record, reload, walk_for

SHARED = {
    "gamma": 0.5,
    "hidden": (16, 8),
    "activation": "tanh",
    "layer_norm": True,
    "obs_hist_len": 2,
    "normalize_observations": False,
    "optimizer": "rmsprop",
    "clip_norm": 0.01,
    "clip_global_norm": 0.01,
    "precision": "bfloat16",
    "batch_size": 5,
    "memory_size": 60,
    "start_train": 70,
    "n_step": 3,
    "clip_rewards": True,
    "prioritized": True,
    "tau": 0.1,
    "update_target_freq": 12,
}
CONTINUOUS = {
    "actor_lr": "linear:1e-2",
    "critic_lr": 1e-2,
    "critic_hidden": (8, 4),
    "critic_action_layer": 1,
    "critic_l2_reg": 0.01,
    "huber_loss": True,
    "reward_scale": 0.1,
    "normalize_returns": True,
    "pop_art": True,
    "return_range": (-1, 0),
    "action_noise": "ou",
    "noise_sigma": "linear:0.5:0.1",
    "param_noise": True,
}
OWN = {
    AgentDDPG: SHARED | CONTINUOUS,
    AgentTD3: {"policy_delay": 3, "target_noise": 0.5, "target_noise_clip": 0.01, "param_noise": True, "pop_art": True},
    AgentSAC: {
        "temperature": 0.1,
        "temperature_lr": 0,
        "target_entropy": 0.6,
        "action_noise": "ou",
        "param_noise": True,
    },
    AgentDQN: {"lr": 0.01, "double_q": False, "dueling": True, "quantiles": 5, "huber_loss": False, "epsilon": 0.7}
    | {name: SHARED[name] for name in ("tau", "update_target_freq", "prioritized", "n_step")},
}
# Options that matter only when another is on.
DEPENDENT = [
    ({"prioritized": True}, "prioritized_alpha", 1.0),
    ({"prioritized": True}, "prioritized_beta", 0.0),
    ({"action_noise": "ou"}, "noise_theta", 0.9),
    ({"action_noise": "ou"}, "noise_dt", 0.01),
    ({"param_noise": True}, "param_noise_spread", 0.5),
    ({"param_noise": True}, "param_noise_distance", 1.9),
    ({"normalize_returns": True}, "pop_art", True),
    ({"actor_lr": "linear:1e-2:1e-4"}, "schedule_steps", 10_000),
    ({}, "observation_range", 0.5),
]


@functools.cache
def learned(agent_type, **settings):
    return make(agent_type, max_steps=160, **settings).train().actor.parameters


@pytest.mark.quick_for("AgentDQN", "pop_art", "param_noise")
@pytest.mark.parametrize(
    ("agent_type", "name"), [(agent_type, name) for agent_type, own in OWN.items() for name in own]
)
def test_an_option_changes_what_is_learned(agent_type, name):
    assert not same_state(learned(agent_type, **{name: OWN[agent_type][name]}), learned(agent_type))


@pytest.mark.quick_for("prioritized_beta", "schedule_steps")
@pytest.mark.parametrize(("base", "name", "value"), DEPENDENT)
def test_a_dependent_option_changes_what_is_learned(base, name, value):
    assert not same_state(learned(AgentDDPG, **base, **{name: value}), learned(AgentDDPG, **base))


@pytest.mark.quick_for("graph")
@pytest.mark.parametrize("engine", ["graph", "xla"])
@pytest.mark.parametrize("agent_type", OWN)
def test_all_options_work_together_and_resume_exactly(agent_type, engine):
    settings = SHARED | (OWN[agent_type] if agent_type is AgentDQN else CONTINUOUS | OWN[agent_type])
    agent = make(agent_type, n_envs=3, engine=engine, **settings).train(150)
    agent.save("run")
    assert_same_run(reload(agent_type, "run").train(), agent.train())


def test_ddpg_logs_all_its_statistics():
    row = record(make(AgentDDPG, param_noise=True, pop_art=True, eval_freq=100)).rows[-1]
    spreads = "action noise obs_norm return_norm reference_q reference_actor_q reference_action reference_perturbed"
    plain = (
        "return_mean length_mean best_return_mean episodes steps_per_s env_thread_wait train_thread_wait memory_mb "
        "actor_lr critic_lr actor_loss critic_loss actor_grad_norm critic_grad_norm q_mean recent_q_mean eval_q_mean "
        "param_noise_spread param_noise_distance"
    )
    names = plain.split() + [f"{name}_{moment}" for name in spreads.split() for moment in ("mean", "std")]
    assert np.isfinite([row[name] for name in names]).all()
    assert row["noise_std"] == pytest.approx(0.2, rel=0.15)


def test_the_reference_batch_stays_fixed():
    rows = record(make(AgentDDPG, actor_lr=0, critic_lr=0, normalize_observations=False)).rows
    assert len({row["reference_q_mean"] for row in rows}) == 1 < len({row["recent_q_mean"] for row in rows})


@pytest.mark.quick_for("0.3")
@pytest.mark.parametrize(("spread", "distance"), [(0.005, 0.1), (0.3, 0.05)])
def test_parameter_noise_settles_at_the_distance_asked_for(spread, distance):
    settings = {"param_noise_spread": spread, "param_noise_distance": distance, "engine": "xla", "train_freq": 0.1}
    agent = make(AgentDDPG, param_noise=True, layer_norm=True, actor_lr=0, max_steps=4000, log_freq=20, **settings)
    distances = [row["param_noise_distance"] for row in record(agent).rows[-120:]]
    assert np.median(distances) == pytest.approx(distance, rel=0.2)


@pytest.mark.parametrize(
    ("agent_type", "settings"),
    [
        (AgentSAC, {"noise_sigma": 0.3}),
        (AgentDDPG, {"noise_theta": 0.3}),
        (AgentDDPG, {"param_noise_distance": 0.3}),
        (AgentDQN, {"prioritized_alpha": 0.3}),
        (AgentDQN, {"lr": 0.1, "opt_conf": OptimizerConf()}),
        (AgentTD3, {"model_type": AgentDDPG.model_type}),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(agent_type, settings):
    with pytest.raises(UsageError, match=next(iter(settings))):
        make(agent_type, **settings)


def test_clipping_applies_to_a_users_optimizer_too():
    plain, clipped = (learned(AgentDQN, opt_conf=OptimizerConf("rmsprop"), clip_norm=norm) for norm in (0, 1e-3))
    assert not same_state(plain, clipped)


def test_random_integer_actions_are_uniform():
    agent = make(AgentDDPG, lambda: Walk(spaces.Box(0, 2, (10,), np.int64)), start_train=300)
    assert np.bincount(record(agent).column("action").ravel()) == pytest.approx([1000] * 3, rel=0.1)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_the_stored_action_is_the_one_executed(dtype):
    agent = make(AgentDDPG, lambda: Walk(spaces.Box(2, 6, (2,), dtype)), noise_sigma=2)
    executed = record(agent).column("action")
    stored = agent.memory.store.actions(np.arange(300))
    assert stored * 2 + 4 == pytest.approx(executed) and {2, 6} < set(executed.ravel())


def test_a_masked_action_is_never_sent_and_masks_reach_the_targets():
    agent = make(
        AgentDQN, walk_for(AgentDQN, Masked), action_mask=True, n_envs=2, obs_hist_len=2, n_step=2, epsilon=0.5
    )
    batch = agent.train().memory.sample(500, np.random.default_rng(0))
    going, mask = batch.discount > 0, np.asarray(agent.actor.inputs(batch.next_obs).mask)
    assert (mask == (np.arange(3) != batch.next_obs["obs"][:, -1, 1:] % 3))[going].all()
    assert len(agent.evaluate(5, deterministic=False).returns) == 5
    assert [agent.predict(np.zeros(2), action_mask=row)[0] for row in np.eye(3)] == [0, 1, 2]


def test_a_missing_mask_is_refused():
    with pytest.raises(UsageError, match="info has no 'action_mask'"):
        make(AgentDQN, action_mask=True).train()
