import gc
import sys
import weakref
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

import rltf
from rltf import UsageError
from rltf.agents import AgentDDPG, AgentDQN
from rltf.backend import tf
from rltf.exploration import ExplorationNoise
from rltf.optimizers import OptimizerConf
from rltf.schedules import LinearSchedule
from tests.support import AgentFake, FakeModel, Walk, assert_same_run, files_in, make, record, reload, run_python


def test_importing_rltf_and_checking_a_config_loads_no_tensorflow():
    code = (
        "import sys, rltf.agents, rltf.cli; rltf.agents.AgentDDPG.config_type(); sys.exit('tensorflow' in sys.modules)"
    )
    assert run_python("-c", code).returncode == 0


def test_without_a_model_dir_nothing_is_written_and_a_loaded_agent_leaves_its_source_alone():
    agent = make(AgentFake, "Reacher-v4", eval_freq=100).train()
    assert list(Path().iterdir()) == []
    agent.save("run")
    before = files_in("run")
    reload(AgentFake, "run", "Reacher-v4").train(100)
    assert files_in("run") == before and reload(AgentFake, "run", "Reacher-v4", best=True).step == 100


def test_predicting_needs_only_the_stored_spaces():
    make(AgentDDPG).train(100).save("run")
    agent = rltf.load("run", verbose=0)
    assert agent.predict(np.zeros(2))[0].shape == (2,)
    with pytest.raises(UsageError, match="pass env"):
        agent.train(20)


def test_predict_keeps_frame_history_as_training_did():
    agent = make(AgentFake, obs_hist_len=3, start_train=0, action_noise="none", normalize_observations=False, n_envs=2)
    seen = record(agent, 100)
    obs, actions = seen.column("obs").reshape(-1, 2, 2), seen.column("action").reshape(-1, 2, 2)
    state, starts = None, None
    for t, ended in enumerate((seen.column("terminated") | seen.column("truncated")).reshape(-1, 2)):
        predicted, state = agent.predict(obs[t], state=state, episode_start=starts, deterministic=True)
        assert predicted == pytest.approx(actions[t], abs=1e-7)
        starts = ended


@pytest.mark.parametrize(
    ("obs", "message"), [(np.zeros(3), "shape"), (np.zeros((2, 2, 2)), "shape"), ("x", "does not fit")]
)
def test_a_wrong_observation_is_refused(obs, message):
    with pytest.raises(UsageError, match=message):
        make(AgentFake).predict(obs)


def test_an_instance_is_never_cloned_or_closed_and_can_still_be_evaluated_on():
    class Mine(Walk):
        closed = False

        def close(self):
            self.closed = True

    with pytest.raises(UsageError, match="eval_env"):
        make(AgentDDPG, Mine(), eval_freq=100)
    env = Mine()
    with make(AgentDDPG, env, eval_freq=None) as agent:
        unbroken = make(AgentDDPG)
        assert agent.train(140).evaluate(5) == unbroken.train(140).evaluate(5)
        assert_same_run(agent.train(), unbroken.train())
    assert not env.closed


def test_evaluation_takes_its_own_environment_and_keywords():
    base = {"env": "tests.support:Walk", "env_kwargs": {"limit": 5, "wall": 100}}
    assert make(AgentFake, **base, eval_env_kwargs={"limit": 30}).evaluate(1).lengths == [30]
    assert make(AgentFake, **base, eval_env=lambda: Walk(limit=2, wall=100)).evaluate(1).lengths == [2]
    with pytest.raises(UsageError, match="observation space of the evaluation environment"):
        make(AgentFake, **base, eval_env="Reacher-v4")


def test_short_episodes_are_not_over_counted():
    uneven = SyncVectorEnv([lambda: Walk(limit=1, wall=100), lambda: Walk(limit=20, wall=100)])
    assert sorted(make(AgentFake, eval_env=uneven).evaluate(6).lengths) == [1, 1, 1, 20, 20, 20]


def test_an_endless_environment_does_not_hang_evaluation():
    agent = make(AgentFake, lambda: Walk(limit=np.inf, wall=np.inf), eval_step_limit=50)
    assert agent.evaluate(2).lengths == [50, 50] and "eval_step_limit" in agent.console.notes[0]


@pytest.mark.parametrize(("render", "modes"), [("train", ["human", None, None]), ("eval", [None, None, "human"])])
def test_rendering_opens_the_first_environment_for_humans(render, modes):
    made = []
    make(AgentFake, lambda render_mode=None: made.append(render_mode) or Walk(), render=render, n_envs=2).evaluate(1)
    assert made == modes


class Pulse(ExplorationNoise):
    def reset(self):
        self.count = 0

    def sample(self, t):
        self.count += 1
        return np.full(self.size, self.count / 20) + self.rng.normal(0, 0.01)


def tower():
    return tf.keras.Sequential([tf.keras.layers.Dense(5, "tanh"), tf.keras.layers.LayerNormalization()])


@pytest.mark.parametrize(
    ("name", "make_object"),
    [
        ("action_noise", Pulse),
        ("actor_opt_conf", lambda: OptimizerConf("rmsprop", LinearSchedule(0.1, 0.01, 300))),
        ("model_type", lambda: FakeModel),
        ("network", lambda: tower),
    ],
)
def test_a_users_object_takes_effect_and_must_be_passed_again(name, make_object):
    agent = make(AgentDDPG, n_envs=2, **{name: make_object()}).train(140)
    assert agent.evaluate(1) != make(AgentDDPG, n_envs=2).train(140).evaluate(1)
    agent.save("run")
    with pytest.raises(UsageError, match=name):
        reload(AgentDDPG, "run")
    with pytest.raises(UsageError, match=f"{name}|env"):
        AgentDDPG(config="run/config.toml")
    assert_same_run(reload(AgentDDPG, "run", **{name: make_object()}).train(), agent.train())


@pytest.mark.parametrize("kind", ["Layer", "Batch", "RMS"])
def test_a_keras_networks_normalisation_takes_no_parameter_noise(kind):
    layers = tf.keras.layers
    network = tf.keras.Sequential([layers.Dense(3), getattr(layers, f"{kind}Normalization")()])
    agent = make(AgentDDPG, network=network, param_noise=True)
    noise = agent.model.actor.layout.split(agent.explorer.param_noise.draw())
    assert noise["keras0"].all() and noise["keras1"].all() and not noise["keras2"].any()


def test_a_keras_networks_frozen_weights_stay_frozen_and_are_saved():
    def network():
        layers = tf.keras.layers
        return tf.keras.Sequential(
            [tf.keras.Input((2,)), layers.Dense(4, trainable=False), layers.Dropout(0.5), layers.Dense(3)]
        )

    first = network()
    agent = make(AgentDDPG, network=first).train(140)
    agent.save("run")
    assert (agent.model.actor.state_dict()["frozen0"] == first.get_weights()[0]).all()
    assert reload(AgentDDPG, "run", network=network()).value(np.ones(2)) == agent.value(np.ones(2))


def test_a_keras_regularizer_is_refused_and_not_ignored():
    with pytest.raises(UsageError, match="regularizers"):
        make(AgentDDPG, network=tf.keras.layers.Dense(3, kernel_regularizer="l2"))


@pytest.mark.parametrize("mode", AutoresetMode)
def test_episodes_that_the_step_limit_ends_are_really_reset(mode):
    class Clock(Walk):
        def reward(self):
            return self.time

    vector = VectorWrapper(SyncVectorEnv([lambda: Clock(limit=np.inf, wall=np.inf)] * 2, autoreset_mode=mode))
    assert make(AgentFake, eval_env=vector, eval_step_limit=5).evaluate(6).returns == [15] * 6


def test_a_keras_network_on_pictures_is_seeded_and_trained():
    def convolutions():
        return tf.keras.Sequential([tf.keras.layers.Conv2D(2, 8, 8, activation="relu"), tf.keras.layers.Flatten()])

    first, second = (make(AgentDQN, "bench.envs:Drift", network=convolutions, obs_hist_len=2) for _ in range(2))
    before = first.model.q.state_dict()["keras0"]
    assert_same_run(first.train(100), second.train(100))
    assert before.shape == (8, 8, 2, 2) and (first.model.q.state_dict()["keras0"] != before).any()


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "trap:Walk"},
        {"wrapper": ["trap:Same"]},
        {"eval_env": "trap:Walk", "eval_freq": 100},
        {"imports": ["trap"]},
    ],
)
def test_a_run_directory_imports_nothing_by_itself(settings, monkeypatch):
    source = "import gymnasium\nfrom tests.support import Walk\nclass Same(gymnasium.Wrapper): pass\n"
    Path("trap.py").write_text(source)
    monkeypatch.delitem(sys.modules, "trap", raising=False)
    walk = gymnasium.envs.registration.EnvSpec("Walk-v0", Walk)
    monkeypatch.setitem(gymnasium.registry, "Walk-v0", walk)
    make(AgentDDPG, **({"env": "Walk-v0"} | settings)).save("run")
    del sys.modules["trap"]
    assert rltf.load("run").predict(np.zeros(2))[0].shape == (2,)
    with pytest.raises(UsageError, match="--import trap"):
        rltf.load("run", model_dir="run")
    assert "trap" not in sys.modules
    assert rltf.load("run", imports=["trap"], verbose=0).train(20).step == 20


def test_a_dropped_agent_is_freed():
    agent = make(AgentDDPG, engine="xla").train()
    parts = [weakref.ref(part) for part in (agent, agent.model, agent.memory)]
    del agent
    for _ in range(3):  # TensorFlow's caches let go of one layer in each pass.
        gc.collect()
    assert [part() for part in parts] == [None] * 3


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (5, "not an id"),
        (lambda: None, "not an environment"),
        (lambda: Walk(spaces.Text(3)), "not supported"),
        ("", "name an environment"),
    ],
)
def test_what_is_no_environment_is_refused(env, message):
    with pytest.raises(UsageError, match=message):
        make(AgentFake, env)
