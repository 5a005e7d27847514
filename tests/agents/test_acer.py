"""ACER's options and replay."""

import functools

import numpy as np
import pytest
from gymnasium import spaces

from rltf import UsageError
from rltf.agents import AgentACER
from rltf.state import same_state
from tests.support import Masked, Recall, Walk, assert_same_run, make, record, reload

SHARED = {
    "gamma": 0.5,
    "lr": 0.01,
    "optimizer": "rmsprop",
    "clip_global_norm": 0.01,
    "clip_rewards": True,
    "normalize_rewards": False,
    "obs_hist_len": 2,
    "recurrent": "lstm",
    "q_coef": 0.1,
    "truncation": 0.5,
    "trust_delta": 0,
    "average_decay": 0.5,
    "n_steps": 7,
    "replay_ratio": 1,
    "memory_size": 45,
    "start_train": 100,
    "round_steps": 40,
}
OPTIONS = {
    "discrete": SHARED | {"ent_coef": 0.5},
    "continuous": {"initial_std": 0.1, "learn_std": True, "dueling_samples": 2, "truncation": 0.5},
}
SPACES = {"discrete": spaces.Discrete(3), "continuous": spaces.Box(-1, 1, (2,))}


def walk(kind):
    return lambda: Walk(SPACES[kind])


@functools.cache
def learned(kind, **settings):
    return make(AgentACER, walk(kind), **({"max_steps": 160, "lr": 0.02} | settings)).train().actor.parameters


@pytest.mark.quick_for("truncation", "replay_ratio", "recurrent")
@pytest.mark.parametrize(("kind", "name"), [(kind, name) for kind, options in OPTIONS.items() for name in options])
def test_an_option_changes_what_is_learned(kind, name):
    assert not same_state(learned(kind, **{name: OPTIONS[kind][name]}), learned(kind))


@pytest.mark.parametrize("kind", SPACES)
def test_the_trust_region_and_clipping_can_be_turned_off(kind):
    assert not same_state(learned(kind, trust_region=False), learned(kind))
    assert np.isfinite(learned(kind, clip_global_norm=0, lr=1e-3)).all()


@pytest.mark.quick_for("discrete")
@pytest.mark.parametrize(("kind", "engine"), [("discrete", "graph"), ("continuous", "xla")])
def test_all_options_work_together_in_one_thread_or_two_and_resume_exactly(kind, engine):
    agent = make(AgentACER, walk(kind), n_envs=3, engine=engine, **(SHARED | OPTIONS[kind])).train(150)
    agent.save("run")
    assert_same_run(reload(AgentACER, "run", walk(kind), threaded=False).train(), agent.train())


@pytest.mark.parametrize("kind", SPACES)
def test_every_statistic_is_logged(kind):
    names = (
        "q_loss policy_loss truncated_loss bias_correction_loss entropy explained_variance policy_grad_norm "
        "q_grad_norm trust_k_norm trust_g_norm trust_k_dot_g trust_adjustment_norm lr"
    )
    row = record(make(AgentACER, walk(kind))).rows[-1]
    assert np.isfinite([row[name] for name in names.split()]).all()
    assert row["policy_loss"] == pytest.approx(row["truncated_loss"] + row["bias_correction_loss"], abs=1e-5)
    assert max(row["policy_grad_norm"], row["q_grad_norm"]) < row["total_grad_norm"]


def test_each_fresh_segment_is_followed_by_a_poisson_number_of_replayed_ones():
    agent = make(AgentACER, n_steps=2, round_steps=0, start_train=100, max_steps=1002, hidden=(), log_freq=2)
    counts = np.diff([row["updates"] for row in record(agent).rows])
    assert set(counts[:49]) == {1} and (counts[49:].mean(), counts[49:].var()) == pytest.approx((5, 4), rel=0.15)
    assert make(AgentACER, replay_ratio=0, start_train=None).train().updates == 14


def test_replay_draws_from_the_whole_buffer_and_no_further():
    agent = make(AgentACER, n_envs=2, n_steps=5, memory_size=60).train()
    agent.learner.begin_round(agent.collector)
    assert set(agent.memory.sampler.uniform_cells(2000, np.random.default_rng(0)).ravel()) == set(range(240, 292))


def test_the_buffer_and_its_start_are_for_each_environment_unless_given():
    config = AgentACER("Pendulum-v1", n_envs=3, start_train=7, preset=False, verbose=0).config
    assert (config.memory_size, config.start_train, config.truncation) == (15_000, 7, 5)


def test_a_masked_action_is_never_sent_and_never_counts_in_a_value():
    agent = make(AgentACER, lambda: Masked(spaces.Discrete(3)), action_mask=True).train()
    for action, mask in enumerate(np.eye(3)):
        assert agent.value(np.zeros(2), action_mask=mask) == pytest.approx(agent.q_value(np.zeros(2), action))


def test_a_recurrent_policy_remembers():
    settings = {"n_envs": 4, "lr": "linear:3e-3", "engine": "xla", "max_steps": 6000}
    agent = make(AgentACER, lambda: Recall(spaces.Discrete(2)), recurrent="gru", **settings).train()
    assert agent.evaluate(100).return_mean == 1


def test_in_realtime_a_round_is_an_episode_and_the_reset_comes_after_the_wait():
    env = Walk(spaces.Discrete(3), wall=100)
    agent = make(AgentACER, env, realtime=True, n_steps=5, replay_ratio=0, start_train=None, max_steps=52)
    assert list(map(len, record(agent).steps)) == [13] * 4 and (agent.updates, env.time) == (39 // 5, 13)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (lambda: Walk(spaces.MultiBinary(2)), {}, "a Box or Discrete"),
        (walk("discrete"), {"learn_std": True}, "no effect on discrete"),
        (walk("continuous"), {"ent_coef": 0.1}, "without learn_std"),
        (walk("discrete"), {"trust_region": False, "trust_delta": 2}, "no effect"),
        (walk("discrete"), {"memory_size": 19}, "at least 20"),
        (walk("discrete"), {"batch_size": 19}, "no setting 'batch_size'"),
    ],
)
def test_what_cannot_work_is_refused(env, settings, message):
    with pytest.raises(UsageError, match=message):
        make(AgentACER, env, **settings)
