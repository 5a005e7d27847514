"""PPO's and RND's options, spaces and loop."""

import functools
import threading

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from rltf import UsageError
from rltf.agents import AgentPPO, AgentRND
from rltf.backend import tf
from rltf.models import PPO
from rltf.state import same_state
from tests.support import Cue, Masked, Recall, Walk, assert_same_run, make, read_csv, record, reload, walk_for

PPO_OPTIONS = {
    "gamma": 0.5,
    "activation": "relu",
    "layer_norm": True,
    "obs_hist_len": 2,
    "optimizer": "rmsprop",
    "clip_global_norm": 0.001,
    "clip_rewards": True,
    "lr": "linear:1e-2",
    "ent_coef": "linear:0.5",
    "vf_coef": 0.01,
    "gae_lambda": 0.5,
    "clip_range": "linear:0.001",
    "value_clip_range": 0.001,
    "target_kl": 1e-7,
    "normalize_advantages": False,
    "normalize_rewards": False,
    "n_steps": 8,
    "n_epochs": 3,
    "batch_size": 7,
    "recurrent": "gru",
    "overlap": True,
}
RND_OPTIONS = {
    "intrinsic_gamma": 0.5,
    "intrinsic_coef": 0,
    "extrinsic_coef": 0.1,
    "intrinsic_episodic": True,
    "predictor_lr": 0.01,
    "predictor_proportion": 0.25,
    "rnd_features": 5,
    "dynamics": True,
    "warmup_steps": 60,
}
OPTIONS = {AgentPPO: PPO_OPTIONS | {"initial_std": 0.1}, AgentRND: RND_OPTIONS}


@functools.cache
def learned(agent_type, **settings):
    return make(agent_type, max_steps=120, **settings).train().actor.parameters


@pytest.mark.quick_for("AgentRND", "overlap", "target_kl")
@pytest.mark.parametrize(
    ("agent_type", "name"), [(kind, name) for kind, options in OPTIONS.items() for name in options]
)
def test_an_option_changes_what_is_learned(agent_type, name):
    assert not same_state(learned(agent_type, **{name: OPTIONS[agent_type][name]}), learned(agent_type))


@pytest.mark.parametrize("setting", [{"recurrent_size": 5}, {"sequence_length": 2}, {"recurrent": "lstm"}])
def test_a_recurrent_option_changes_what_is_learned(setting):
    assert not same_state(learned(AgentPPO, **({"recurrent": "gru"} | setting)), learned(AgentPPO, recurrent="gru"))


@pytest.mark.quick_for("graph")
@pytest.mark.parametrize(("agent_type", "engine"), [(AgentPPO, "graph"), (AgentRND, "xla")])
def test_all_options_work_together_in_one_thread_or_two_and_resume_exactly(agent_type, engine):
    settings = PPO_OPTIONS | OPTIONS[agent_type] | {"n_envs": 3, "test_envs": 1, "engine": engine, "sequence_length": 3}
    agent = make(agent_type, **settings).train(150)
    agent.save("run")
    assert_same_run(reload(agent_type, "run", threaded=False).train(), agent.train())


@pytest.mark.parametrize("recurrence", [{}, {"recurrent": "gru"}, {"recurrent": "gru", "sequence_length": 3}])
def test_a_batch_size_of_0_is_one_update_on_every_trained_step(recurrence):
    class Counting(PPO):
        def loss(self, batch):
            self.report("steps", tf.math.count_nonzero(batch.weight))
            return super().loss(batch)

    settings = {"n_envs": 4, "test_envs": 1, "n_steps": 5, "n_epochs": 1, "log_freq": 40, "engine": "eager"}
    row = record(make(AgentPPO, model_type=Counting, batch_size=0, **settings, **recurrence), 40).rows[-1]
    assert (row["updates"], row["steps"]) == (2, 15)


def test_every_statistic_is_logged():
    shared = "policy_loss value_loss entropy clip_fraction kl kl_max total_loss total_grad_norm lr clip_range ent_coef"
    stream = ["explained_variance", *(f"{x}_{y}" for x in ("advantage", "returns", "value") for y in ("mean", "std"))]
    bonus = (
        "bonus_mean bonus_max scaled_bonus_mean scaled_bonus_max predictor_loss predictor_grad_norm predictor_lr "
        "feature_variance feature_max best_return distinct_scores"
    )
    for agent_type, names in [
        (AgentPPO, stream),
        (AgentRND, bonus.split() + [prefix + name for prefix in ("ext_", "int_") for name in stream]),
    ]:
        row = record(make(agent_type)).rows[-1]
        assert np.isfinite([row[name] for name in shared.split() + names]).all() and row["kl_max"] > row["kl"] > 0


@pytest.mark.parametrize("engine", ["eager", "graph", "xla"])
def test_a_rollouts_updates_are_one_call_which_a_large_kl_ends(engine):
    class Counting(PPO):
        def policy_loss(self, batch, log_prob):
            loss = super().policy_loss(batch, log_prob)
            self.report("count_max", -((self.updates - 5) ** 2))
            return loss

    for target_kl, updates in [(0, 3 * 8), (1e-6, 3 * 2)]:  # The first update of a rollout measures a KL of 0.
        agent = make(
            AgentPPO, model_type=Counting, n_epochs=4, lr=0.01, target_kl=target_kl, engine=engine, log_freq=60
        )
        calls, learn = [], agent.learner.updater.update
        agent.learner.updater.update = lambda *given, calls=calls, learn=learn: calls.append(1) or learn(*given)
        row = record(agent, 60).rows[-1]
        assert (len(calls), agent.updates, int(agent.model.updates), row["count_max"]) == (3, updates, updates, 0)


SPACES = {
    "unbounded": (spaces.Box(np.float32([-np.inf, 3]), np.float32([np.inf, np.inf])), [[-0.5, 3.5], [1.5, 5]]),
    "MultiDiscrete": (spaces.MultiDiscrete([[3, 2]], start=[[-1, 5]]), [[[1, 5]], [[-1, 6]]]),
    "MultiBinary": (spaces.MultiBinary((2, 2)), [[[0, 1], [1, 1]], [[1, 0], [0, 1]]]),
}


@pytest.mark.parametrize("name", SPACES)
def test_the_best_action_of_any_space_is_learned(name):
    space, best = SPACES[name]

    class Aim(Cue):
        def step(self, action):
            assert space.contains(action)
            return self.cue, -float(np.abs(action - best[self.cue]).sum()), True, False, {}

    env = Aim(space, spaces.Discrete(2), int)
    agent = make(AgentPPO, env, max_steps=2500, n_steps=64, n_epochs=4, lr="linear:1e-2", batch_size=32).train()
    assert agent.predict(np.arange(2))[0] == pytest.approx(np.array(best), abs=0.2)


@pytest.mark.parametrize("agent_type", OPTIONS)
def test_a_masked_action_is_never_sent_and_takes_no_gradient(agent_type):
    class NeverTwo(Masked):
        def allowed(self):
            return {"action_mask": [self.time % 2, 1, 0]}

    agent = make(agent_type, lambda: NeverTwo(spaces.Discrete(3)), action_mask=True, obs_hist_len=2, ent_coef=0.1)
    before = agent.model.network.state_dict()["policy/head/bias"]
    after = agent.train().model.network.state_dict()["policy/head/bias"]
    assert (after != before).tolist() == [True, True, False] and agent.evaluate(5, deterministic=False).returns
    assert [agent.predict(np.zeros(2), action_mask=row)[0] for row in np.eye(3)] == [0, 1, 2]


def test_each_entry_of_a_multi_discrete_has_its_own_part_of_the_mask():
    class TwoParts(Masked):
        def step(self, action):
            assert action[0] != self.time % 3 and action[1] == 1
            return *Walk.step(self, action)[:4], self.allowed()

        def allowed(self):
            return {"action_mask": [*(np.arange(3) != self.time % 3), False, True]}

    agent = make(AgentRND, lambda: TwoParts(spaces.MultiDiscrete([3, 2])), action_mask=True, dynamics=True).train()
    assert agent.predict(np.zeros(2), action_mask=[0, 0, 1, 1, 0])[0].tolist() == [2, 0]
    with pytest.raises(UsageError, match="allows no action"):
        agent.predict(np.zeros(2), action_mask=[1, 1, 1, 0, 0])


@pytest.mark.quick_for("gru", "none")
@pytest.mark.parametrize(("recurrent", "least", "most"), [("gru", 1, 1), ("lstm", 1, 1), ("none", 0.3, 0.7)])
def test_only_a_recurrent_policy_remembers(recurrent, least, most):
    settings = {"n_envs": 4, "n_steps": 30, "batch_size": 60, "n_epochs": 4, "lr": "linear:3e-3", "engine": "xla"}
    agent = make(AgentPPO, lambda: Recall(spaces.Discrete(2)), recurrent=recurrent, max_steps=8000, **settings).train()
    assert least <= agent.evaluate(100).return_mean <= most


def test_predict_carries_the_recurrent_state_and_clears_it_at_an_episodes_start():
    agent = make(AgentPPO, recurrent="lstm", obs_hist_len=2, lr=0.01).train(60)
    first, second = np.random.default_rng(0).normal(size=(2, 3, 2))
    fresh, state = agent.predict(second)[0], agent.predict(first)[1]
    actions, _ = agent.predict(second, state, episode_start=[True, False, False])
    assert (actions == fresh).all(axis=1).tolist() == [True, False, False]
    assert agent.predict(second[1], agent.predict(first[1])[1])[0] == pytest.approx(actions[1], abs=1e-6)
    assert (agent.value(second, state) != agent.value(second)).all()
    with pytest.raises(UsageError, match="state must be"):
        agent.predict(second[0], state)


def test_test_environments_are_logged_and_never_trained_on():
    def run(shift):
        made = []

        class Odd(Walk):
            def observe(self):
                return super().observe() + np.float32(shift * (made.index(self) == 2))

            def reward(self):
                return super().reward() + shift * (made.index(self) == 2)

        agent = make(AgentRND, lambda: made.append(Odd()) or made[-1], n_envs=3, test_envs=1)
        return agent, record(agent).rows[-1]

    (plain, row), (shifted, shifted_row) = run(0), run(100)
    assert same_state(plain.model.state_dict(), shifted.model.state_dict())
    assert (
        row["return_mean"] == shifted_row["return_mean"]
        and shifted_row["test_return_mean"] > 0 > row["test_return_mean"]
    )


def test_a_frozen_agent_logs_its_bonus_and_changes_nothing():
    with make(AgentRND, model_dir="run", lr="linear:1e-3") as agent:
        agent.train()
    frozen = reload(AgentRND, "run", model_dir="run", freeze=True, max_steps=400).train()
    assert same_state(frozen.model.state_dict(), agent.model.state_dict()) and frozen.updates == agent.updates
    assert same_state(frozen.encoder.state_dict(), agent.encoder.state_dict())
    row = read_csv("run/progress.csv")[-1]
    assert row["step"] == "400" and float(row["scaled_bonus_mean"]) > 0 and row["policy_loss"] == ""


@pytest.mark.parametrize("overlap", [False, True])
def test_the_warm_up_acts_at_random_and_is_not_learned_from(overlap):
    agent = make(AgentRND, lambda: Walk(spaces.Box(0, 1, (2,))), warmup_steps=190, initial_std=0.01, overlap=overlap)
    assert record(agent, 200).column("action").std() == pytest.approx(12**-0.5, rel=0.1) and agent.updates == 0
    assert record(agent, 40).column("action").std() < 0.02 and agent.updates == (4 if overlap else 8)


class Pictured(Walk):
    def __init__(self, actions, fails_at=None):
        super().__init__(actions)
        self.observation_space, self.steps, self.fails_at = spaces.Box(0, 255, (36, 36), np.uint8), 0, fails_at

    def observe(self):
        self.steps += 1
        if self.steps == self.fails_at:
            raise KeyError("the environment's own")
        return np.full((36, 36), 100 + 30 * self.x, np.uint8)


def test_the_train_thread_assesses_pictures_while_they_are_collected():
    def run(threaded):
        agent, threads = make(AgentRND, walk_for(AgentRND, Pictured), n_steps=140, batch_size=70, threaded=threaded), []
        evaluate_steps = agent.model.evaluate_steps
        agent.model.evaluate_steps = lambda *given: (
            threads.append(threading.current_thread().name) or evaluate_steps(*given)
        )
        return agent.train(), threads

    (two, threads), (one, _) = run(True), run(False)
    assert_same_run(two, one)
    assert threads == ["rltf-train"] * 4


@pytest.mark.parametrize(("threaded", "overlap"), [(True, False), (False, False), (True, True)])
def test_an_error_in_the_middle_of_a_rollout_ends_both_threads_and_training_can_go_on(threaded, overlap):
    env = walk_for(AgentPPO, Pictured, fails_at=200)
    agent = make(AgentPPO, env, n_steps=130, n_epochs=1, batch_size=65, threaded=threaded, overlap=overlap)
    with pytest.raises(KeyError, match="the environment's own"):
        agent.train()
    assert "rltf-train" not in [thread.name for thread in threading.enumerate()]
    assert 130 < agent.step < 200  # The steps before the error are kept.
    assert (agent.train(390 - agent.step).step, agent.updates) == (390, 4 if overlap else 6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sequence_length": 4}, "sequence_length .* no effect"),
        ({"recurrent": "gru", "sequence_length": 17}, "does not fit in a batch_size"),
        ({"test_envs": 1}, "test_envs .* less than n_envs"),
        ({"initial_std": 1}, "no effect on discrete"),
        ({"n_steps": 10**12}, "n_steps"),
        ({"env": Walk, "action_mask": True}, "needs discrete actions"),
        ({"clip_range": 0}, "greater than 0"),
        ({"attention": True}, "attention .* needs images"),
        ({"attention_freq": 10}, "attention_freq .* no effect"),
        ({"ego": True}, "ego .* an image"),
        ({"ego": True, "env": walk_for(AgentRND, Pictured)}, "needs locate"),
        ({"locate": lambda env: (0, 0)}, "locate has no effect"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        make(AgentRND, **settings)


def test_there_is_no_q_value():
    with pytest.raises(UsageError, match=r"call value\(obs\)"):
        make(AgentPPO).q_value(np.zeros(2), np.zeros(2))


def test_a_preset_fits_itself_to_environments_that_are_already_made():
    configs = [
        AgentPPO(env, verbose=0).config for env in (gymnasium.make("Acrobot-v1"), gymnasium.make_vec("Acrobot-v1", 4))
    ]
    assert [(config.n_envs, config.n_steps, config.batch_size) for config in configs] == [(1, 2048, 256), (4, 512, 256)]


def test_a_clip_range_that_has_fallen_to_zero_is_not_trained_on():
    agent = make(AgentPPO, lr="linear:1e-3", clip_range="linear:0.1", schedule_steps=300)
    with pytest.raises(UsageError, match=r"--lr 0.0001 --clip-range 0.01"):
        agent.train(400)


def test_a_new_initial_std_replaces_the_saved_deviation():
    def deviation(agent):
        return agent.predict(np.zeros((4000, 2)), deterministic=False)[0].std(axis=0).mean()

    make(AgentPPO, initial_std=0.05).save("run")
    agents = [reload(AgentPPO, "run", initial_std=std) for std in (None, 0.2)]
    agents += [make(AgentPPO, load_model="run", initial_std=std) for std in (None, 0.2)]
    assert list(map(deviation, agents)) == pytest.approx([0.05, 0.2] * 2, rel=0.05)


def test_a_loaded_model_needs_no_warm_up():
    make(AgentRND).train(40).save("run")
    assert make(AgentRND, load_model="run", warmup_steps=1000).train(20).updates == 4
