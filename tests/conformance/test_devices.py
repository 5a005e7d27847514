"""Two logical CPUs stand in for a CPU and a GPU: the plan names one, and TensorFlow's default is the other."""

import re

import pytest

from rltf.agents import AgentDDPG
from tests.support import run_python

PROGRAM = """
import dataclasses, importlib, os, sys
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "0"
import numpy as np, tensorflow as tf
from gymnasium import spaces

cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
tf.config.set_visible_devices([], "GPU")
tf.debugging.set_log_device_placement(True)

import rltf
from rltf.agents.core import agent as core
from rltf.workflows.export import export
from tests.support import Cue, actions_for, make, own, reload, walk_for

module, name, size, planned, default = sys.argv[1:]
agent_type, make_plan = getattr(importlib.import_module(module), name), core.make_plan
core.make_plan = lambda *given: dataclasses.replace(make_plan(*given), device=planned)


def pictures():
    show = lambda cue: np.full((36, 36, 1), 255 * cue, np.uint8)
    return Cue(actions_for(agent_type), spaces.Box(0, 255, (36, 36, 1), np.uint8), show)


env = pictures if size == "large" else walk_for(agent_type)
# A device scope holds only in its own thread, so CPU:1 can be the default only without the train thread.
settings = {"engine": "auto", "threaded": default == "/CPU:0", "max_steps": 100, "log_freq": 40, "eval_freq": 80}
with tf.device(None if default == "/CPU:0" else default):
    agent = make(agent_type, env, **settings, **own(agent_type, attention=size == "large")).train()
    assert agent.updates and (size == "large" or agent.model.plan.engine == "xla")
    obs = env().reset(seed=0)[0]
    action = agent.predict(obs, deterministic=False)[0]
    agent.value(obs)
    for call in (agent.q_value, agent.action_probability):
        try:
            call(obs, action)
        except rltf.UsageError:
            pass
    np.savez("shown.npz", obs=[obs] * 8, actions=[action] * 8)
    agent.pretrain("shown.npz", epochs=1)
    agent.save("run")
    loaded = reload(agent_type, "run", env)
    assert np.array_equal(loaded.predict(obs)[0], agent.predict(obs)[0])
    make(agent_type, env, load_model="run", **own(agent_type, attention=size == "large"))
    print("EXPORTING", file=sys.stderr, flush=True)
    export(loaded, "savedmodel", "policy")
assert b"device:CPU:1" not in open("policy/saved_model.pb", "rb").read()
"""


def check_placement(agent_type, size, planned, default):
    result = run_python("-c", PROGRAM, agent_type.__module__, agent_type.__name__, size, planned, default)
    assert result.returncode == 0, result.stderr[-3000:]
    # TensorFlow itself writes a SavedModel's variables on CPU:0.
    calls = set(re.findall(r"Executing op (\S+) in device \S*device:(CPU:\d)", result.stderr.split("EXPORTING")[0]))
    assert calls and [name for name, device in calls if device not in planned] == []


@pytest.mark.slow
@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.parametrize(("planned", "default"), [("/CPU:0", "/CPU:1"), ("/CPU:1", "/CPU:0")])
def test_every_call_runs_on_the_plans_device(agent_type, size, planned, default):
    check_placement(agent_type, size, planned, default)


def test_a_small_model_stays_on_its_cpu_when_another_device_is_the_default():
    check_placement(AgentDDPG, "small", "/CPU:0", "/CPU:1")
