"""Tiny environments and agents for the tests."""

import csv
import importlib.util
import math
import os
import platform
import shlex
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rltf
from rltf.agents import AgentACER, AgentDDPG, AgentRND
from rltf.agents.families.policy_gradient import PolicyGradientAgent
from rltf.memory.store import RUNNING, TRUNCATED
from rltf.models import DDPG
from rltf.monitoring.monitor import MACHINE_COLUMNS
from rltf.spaces.actions import DiscreteActions
from rltf.state import same_state

needs_box2d = pytest.mark.skipif(
    (sys.version_info >= (3, 14) or platform.machine() == "aarch64") and not importlib.util.find_spec("Box2D"),
    reason="Box2D has no wheel for this Python or machine",
)
ROOT = Path(__file__).resolve().parents[1]
SMALL = {
    "hidden": (16, 16),
    "batch_size": 16,
    "start_train": 50,
    "memory_size": 400,
    "round_steps": 20,
    "n_epochs": 2,
    "warmup_steps": 40,
    "rnd_features": 8,
    "max_steps": 300,
    "log_freq": 100,
    "eval_freq": 0,
    "eval_episodes": 2,
    "engine": "graph",  # It starts a second sooner than XLA.
}
SMALL_FLAGS = shlex.split(
    "--no-preset --hidden 16 16 --batch-size 16 --start-train 50 --round-steps 20 --log-freq 100 --engine graph "
    "--eval-episodes 2"
)


def is_discrete(agent_type):
    """Which actions the tests give an agent. Of those that take both kinds, PPO and `AgentContinuousACER` get a Box."""
    return agent_type.action_type is DiscreteActions or agent_type in (AgentRND, AgentACER)


def takes_any_actions(agent_type):
    return issubclass(agent_type, PolicyGradientAgent)


def own(agent_type, **settings):
    """Those of the settings that this agent has."""
    return {name: value for name, value in settings.items() if name in agent_type.config_type.model_fields}


def actions_for(agent_type):
    return spaces.Discrete(3) if is_discrete(agent_type) else spaces.Box(-1, 1, (2,))


class Walk(gymnasium.Env):
    """A noisy walk that the action pushes. It terminates past a wall and is truncated after `limit` steps."""

    def __init__(self, actions=None, limit=13, wall=2.0):
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,))
        self.action_space = actions or spaces.Box(-1, 1, (2,))
        self.limit, self.wall = limit, wall

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.time = self.np_random.uniform(-1, 1), 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        push = (
            action - self.action_space.start - 1 if isinstance(self.action_space, spaces.Discrete) else np.mean(action)
        )
        self.x += 0.5 * np.tanh(float(push)) + self.np_random.normal(0, 0.3)
        self.time += 1
        info = {"is_success": abs(self.x) < 1, "distance": abs(self.x)}
        return self.observe(), self.reward(), abs(self.x) > self.wall, self.time >= self.limit, info

    def observe(self):
        return np.array([self.x, self.time], np.float32)

    def reward(self):
        return -abs(self.x)


class Masked(Walk):
    """In each step one action is forbidden."""

    def reset(self, **keywords):
        return super().reset(**keywords)[0], self.allowed()

    def step(self, action):
        assert self.allowed()["action_mask"][action], "a masked action was sent"
        *result, _ = super().step(action)
        return *result, {} if result[2] else self.allowed()

    def allowed(self):
        return {"action_mask": np.int8(np.arange(3) != self.time % 3)}


class Recall(Walk):
    """The last of four steps pays for the cue that only the first showed."""

    def reset(self, **keywords):
        super().reset(**keywords)
        self.cue = int(self.np_random.integers(2))
        return np.float32([2 * self.cue - 1, 0]), {}

    def step(self, action):
        self.time += 1
        return np.float32([0, self.time]), float(self.time == 4 and action == self.cue), self.time == 4, False, {}


class Cue(gymnasium.Env):
    """One-step episodes that pay 1 for the action which a cue, 0 or 1, asks for. `show` makes it an observation."""

    def __init__(self, actions, observation_space, show, pay=1.0):
        self.action_space, self.observation_space, self.show, self.pay = actions, observation_space, show, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return self.show(self.cue), {}

    def step(self, action):
        if isinstance(self.action_space, spaces.Discrete):
            reward = float(action == self.cue)
        else:
            reward = 1 - float(np.mean(np.abs(action - (self.cue - 0.5))))
        return self.show(self.cue), self.pay * reward, True, False, {}


class FakeModel(DDPG):
    """Counts updates and learns nothing, for the tests that do not depend on the agent."""

    def train_op(self, batch):
        self.report("batch_reward", batch.reward)

    def update_target(self):
        pass


class AgentFake(AgentDDPG):
    model_type = FakeModel


class AgentContinuousACER(AgentACER):
    """The same agent. Its two kinds of action have different updates, so both go through the conformance suite."""


def walk_for(agent_type, kind=Walk, **options):
    return lambda: kind(actions_for(agent_type), **options)


def make(agent_type, env=None, **settings):
    """A small agent, whose rounds are about 20 steps."""
    rows = math.ceil(20 / getattr(env, "num_envs", settings.get("n_envs", 1)))
    small = own(agent_type, **SMALL, n_envs=1, n_steps=rows) | {"preset": False, "verbose": 0}
    return agent_type(walk_for(agent_type) if env is None else env, **(small | settings))


def reload(agent_type, path, env=None, **overrides):
    env = walk_for(agent_type) if env is None else env
    return rltf.load(path, env, agent_type=agent_type, **({"verbose": 0} | overrides))


def stored_steps(agent, start, stop):
    """The stacks before and after the steps in these rows, and which of those have a next one, from any store."""
    store = agent.memory.store
    cells = store.cells(start, stop).ravel()
    end = store.take("end", cells)
    return store.stacks(cells), store.next_stacks(cells, end), np.isin(end, (RUNNING, TRUNCATED))


def outcome(agent):
    """Everything that two equal runs share."""
    store = agent.memory.store
    return {
        "step": agent.step,
        "model": agent.model.state_dict(),
        "encoder": agent.encoder.state_dict(),
        "agent": agent.state_dict(),
        "explorer": agent.explorer.state_dict(),
        "learner": agent.learner.state_dict(),
        "buffer": store.export_rows(max(store.first, store.head - 50), store.head),
        "episodes": agent.monitor.statistics.state_dict()["recent"],
    }


def assert_same_run(first, second):
    ours, theirs = outcome(first), outcome(second)
    assert first.updates > 0
    assert [name for name in ours if not same_state(ours[name], theirs[name])] == []


def read_csv(path, machine_columns=True):
    with Path(path).open(newline="") as file:
        rows = list(csv.DictReader(file, strict=True))
    assert all(None not in row and None not in row.values() for row in rows), "a row does not fit the header"
    return [
        {name: cell for name, cell in row.items() if machine_columns or name not in MACHINE_COLUMNS} for row in rows
    ]


def assert_same_logs(first, second):
    for name in ("episodes.csv", "progress.csv", "eval.csv"):
        assert read_csv(Path(first, name), False) == read_csv(Path(second, name), False), name


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"}


def newest_checkpoint(run):
    return max(Path(run, "checkpoints").glob("0*"))


class Recorder(rltf.Callback):
    def __init__(self):
        self.steps, self.episodes, self.rows, self.evaluations, self.checkpoints = [], [], [], [], []

    def on_steps(self, agent, steps):
        self.steps.append(steps)

    def on_episode(self, agent, episode):
        self.episodes.append(episode)

    def on_log(self, agent, row):
        self.rows.append(row)

    def on_eval(self, agent, evaluation):
        self.evaluations.append(evaluation)

    def on_checkpoint(self, agent, path):
        self.checkpoints.append(path)

    def column(self, name):
        return np.concatenate([getattr(steps, name) for steps in self.steps])


def record(agent, steps=None):
    recorder = Recorder()
    agent.train(steps, callbacks=[recorder])
    return recorder


def start_python(*arguments, **options):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, **pipes, **options)


def run_python(*arguments, **options):
    process = start_python(*arguments, **options)
    out, errors = process.communicate(timeout=300)
    return subprocess.CompletedProcess(arguments, process.returncode, out, errors)
