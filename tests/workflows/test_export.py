"""Exported policies give `predict`'s actions over a whole episode, in a process without rltf."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from rltf import RunError
from rltf.agents import AGENTS, AgentACER, AgentDDPG, AgentDQN, AgentPPO, AgentRND, AgentSAC
from rltf.backend import tf
from rltf.cli import main
from rltf.envs.ego import EgoView
from rltf.workflows import standalone
from rltf.workflows.export import export
from tests.support import Masked, Walk, actions_for, make, own, run_python

SLOW = pytest.mark.slow


class Parts(Walk):
    def __init__(self, actions):
        super().__init__(actions, wall=100)
        inner = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 4]), spaces.MultiBinary(2)])
        self.observation_space = spaces.Dict(state=spaces.Box(-np.inf, np.inf, (2, 1), np.float64), parts=inner)

    def observe(self):
        parts = self.time % 3 - 1, np.array([self.time % 2, self.time % 4]), np.int8([self.x > 0, 1])
        return {"state": np.array([[1000 + self.x], [self.time]]), "parts": parts}


class Camera(Walk):
    def __init__(self, actions, shape=(3, 50, 37)):
        super().__init__(actions, wall=100)
        self.observation_space = spaces.Box(0, 255, shape, np.uint8)

    def observe(self):
        return self.np_random.integers(256, size=self.observation_space.shape, dtype=np.uint8)


def as_inputs(obs):
    """By the names and in the types that the manual gives."""
    if not isinstance(obs, dict):
        return {"obs": obs}
    if "parts" not in obs:
        return obs
    return {"state": np.float32(obs["state"])} | {f"parts_{i}": np.int64(part) for i, part in enumerate(obs["parts"])}


def check(agent, env, formats=("tflite", "onnx")):
    """The agent gets random weights, so that its actions vary."""
    weights = agent.train(60).model.acting
    params, rng = weights.state_dict(), np.random.default_rng(0)
    heads = {
        name: rng.normal(0, 2 / len(part) ** 0.5, part.shape) for name, part in params.items() if "head/kernel" in name
    }
    agent.actor.publish(weights.layout.join(params | heads))
    (obs, info), state, rows, done = env.reset(seed=1), None, [], False
    while not done:
        mask = {"action_mask": info["action_mask"].astype(bool)} if "action_mask" in info else {}
        action, state = agent.predict(obs, state, **mask)
        rows.append(as_inputs(obs) | mask | {"expected": action})
        obs, _, terminated, truncated, info = env.step(action)
        done = terminated or truncated
    np.savez("episode.npz", **{name: np.array([row[name] for row in rows]) for name in rows[0]})
    for format in formats:
        export(agent, format, f"policy.{format}")
    done = run_python(Path(__file__).with_name("run_exported.py"), *(f"policy.{format}" for format in formats))
    assert done.returncode == 0, done.stderr
    differences, imported = map(json.loads, done.stdout.splitlines())
    assert len(differences) == len(formats) and max(differences) <= 1e-4 and len(rows) == 13
    assert imported == ["tensorflow"] * ("savedmodel" in formats)
    return np.array([row["expected"] for row in rows])


KINDS = {
    "vector": (lambda actions: Walk(actions, wall=100), {"recurrent": "gru", "activation": "silu"}),
    "Dict": (Parts, {"obs_hist_len": 3, "recurrent": "lstm", "layer_norm": True, "activation": "elu", "dueling": True}),
    "image": (
        Camera,
        {"obs_hist_len": 2, "image_size": (36, 40), "grayscale": True, "recurrent": "gru", "quantiles": 3},
    ),
}
QUICK = [("ddpg", "image"), ("dqn", "vector"), ("ppo", "Dict")]


@pytest.mark.parametrize(
    ("name", "kind"),
    [pytest.param(name, kind, marks=() if (name, kind) in QUICK else SLOW) for name in AGENTS for kind in KINDS],
)
def test_every_agent_on_every_kind_of_observation(name, kind):
    agent_type, (env, settings) = AGENTS[name], KINDS[kind]
    actions = actions_for(agent_type)
    check(make(agent_type, lambda: env(actions), **own(agent_type, **settings)), env(actions))


@pytest.mark.parametrize(
    ("agent_type", "env", "settings"),
    [
        (AgentPPO, lambda: Parts(spaces.MultiDiscrete([[3, 2]], start=[[-1, 5]])), {"recurrent": "gru"}),
        pytest.param(AgentPPO, lambda: Parts(spaces.MultiBinary(3)), {}, marks=SLOW),
        pytest.param(AgentPPO, lambda: Parts(spaces.Box(-np.inf, np.inf, (2, 2))), {}, marks=SLOW),
        pytest.param(AgentSAC, lambda: Parts(spaces.Box(2, 9, (2,), np.int32)), {}, marks=SLOW),
        pytest.param(
            AgentDDPG, lambda: Camera(spaces.Box(2, 6, (2,)), (80, 72, 3)), {"image_size": (40, 36)}, marks=SLOW
        ),
        pytest.param(AgentDQN, lambda: Masked(spaces.Discrete(3), wall=100), {"action_mask": True}, marks=SLOW),
        pytest.param(AgentACER, lambda: Masked(spaces.Discrete(3), wall=100), {"action_mask": True}, marks=SLOW),
    ],
)
def test_odd_actions_and_masks_in_all_formats(agent_type, env, settings):
    actions = check(make(agent_type, env, **settings), env(), ("savedmodel", "tflite", "onnx"))
    assert len(np.unique(actions, axis=0)) > 1


@SLOW
def test_attention_and_the_ego_view():
    def env():
        return Camera(spaces.Box(-1, 1, (2,)), (44, 52))

    view = {"locate": lambda env: (20, 20)}
    check(make(AgentRND, env, attention=True, ego=True, obs_hist_len=2, **view), EgoView(env(), **view))


@SLOW
def test_a_users_keras_network():
    def network():
        return tf.keras.Sequential([tf.keras.layers.Dense(5, "tanh"), tf.keras.layers.BatchNormalization()])

    check(make(AgentDDPG, network=network), Walk(wall=100))


def test_the_command_needs_no_environment_says_what_goes_in_and_overwrites_nothing(capfd):
    make(AgentPPO, lambda: Parts(spaces.Discrete(3)), recurrent="gru").save("run")
    command = ["export", "run", "--format", "onnx", "--out", "policy.onnx"]
    assert main(command) == 0
    out, errors = capfd.readouterr()
    assert errors == "" and "state: float32 [batch, 2, 1]" in out and "policy_state: float32 [batch, 65]" in out
    written = Path("policy.onnx").read_bytes()
    assert main(command) == 2 and Path("policy.onnx").read_bytes() == written


def test_a_policy_that_differs_from_predict_is_not_written(monkeypatch):
    monkeypatch.setattr(standalone.Standalone, "_in_env_units", lambda self, action: action + 1e-3)
    with pytest.raises(RunError, match="off predict's"):
        export(make(AgentDDPG), "onnx", "policy.onnx")
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("format", [pytest.param("savedmodel", marks=SLOW), "tflite", "onnx"])
def test_any_key_becomes_an_input_and_a_far_float64_action_is_exported(format):
    space = spaces.Dict(
        dict.fromkeys(["a b", "a_b", "action", "lambda", "self", "Speed", "速度"], spaces.Box(-1, 1, (1,)))
    )
    env = gymnasium.wrappers.TransformObservation(Walk(spaces.Box(5000, 5001, (2,), np.float64)), dict, space)
    policy, _ = export(make(AgentDDPG, env), format, "policy")
    assert list(policy.inputs) == ["Speed", "a_b", "a_b_2", "obs_action", "obs_lambda", "obs_self", "obs_6"]
