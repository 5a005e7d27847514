"""A run that its environment stops keeps every good step."""

import asyncio
import os
import sys
from pathlib import Path

import numpy as np
import pytest

from rltf import RunError, UsageError
from rltf.cli.main import main
from rltf.runs.saved_run import SavedRun
from tests.support import SMALL_FLAGS, Walk, assert_same_logs, assert_same_run, make, read_csv, reload, walk_for


def cancel(obs):
    raise asyncio.CancelledError("cancelled")


FAULTS = {
    "cancelled": (cancel, asyncio.CancelledError, "cancelled"),
    "NaN": (lambda obs: obs + np.nan, RunError, "NaN"),
    "exception": (lambda obs: 1 / 0, ZeroDivisionError, "division"),
    "exit": (lambda obs: sys.exit(), RunError, r"sys\.exit\(\)"),
    "wrong shape": (lambda obs: obs[:1], UsageError, "shape"),
}


def failing(fault, at, method="step"):
    """An environment whose observation goes through `fault` in that call of `method`."""

    def call(self, *arguments, **keywords):
        obs, *rest = getattr(Walk, method)(self, *arguments, **keywords)
        self.calls += 1
        return fault(obs) if self.calls == at else obs, *rest

    return type("Failing", (Walk,), {"calls": 0, method: call})


def arrays_in(state):
    if isinstance(state, dict | list | tuple):
        for part in state.values() if isinstance(state, dict) else state:
            yield from arrays_in(part)
    elif isinstance(state, np.ndarray):
        yield state


def assert_saved_whole(agent_type, step, **overrides):
    assert not any(np.isnan(array).any() for array in arrays_in(SavedRun("run").checkpoint.state))
    with reload(agent_type, "run", model_dir="run", **overrides) as agent:
        assert agent.step == step == agent.memory.store.head * agent.config.n_envs
        assert np.isfinite(agent.memory.store.frames_of(agent.memory.store.first, agent.memory.store.head)["obs"]).all()
        assert all(int(row["step"]) <= step for row in read_csv("run/episodes.csv"))
        updates = agent.updates
        assert agent.train().step >= 300 and agent.updates > updates


@pytest.mark.parametrize(
    ("fault", "realtime"),
    [
        pytest.param(fault, realtime, marks=[pytest.mark.slow] * ((fault, realtime) != ("NaN", True)))
        for fault in FAULTS
        for realtime in (False, True)
    ],
)
def test_a_failing_step_saves_all_before_it(agent_type, fault, realtime):
    spoil, error, message = FAULTS[fault]
    env = walk_for(agent_type, failing(spoil, at=133))
    with make(agent_type, env, model_dir="run", realtime=realtime) as agent, pytest.raises(error, match=message):
        agent.train()
    assert_saved_whole(agent_type, 132)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["NaN", "exit"])
def test_a_failing_reset_saves_all_before_it(agent_type, fault):
    spoil, error, message = FAULTS[fault]
    env = walk_for(agent_type, failing(spoil, at=11, method="reset"), wall=np.inf)
    with make(agent_type, env, model_dir="run") as agent, pytest.raises(error, match=message):
        agent.train()
    assert_saved_whole(agent_type, 10 * 13)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spoil", "settings"),
    [
        (FAULTS["NaN"][0], {"env_groups": 2}),
        (lambda obs: os._exit(0), {"env_workers": 2}),
        (lambda obs: sys.exit(0), {"env_workers": 2, "env_groups": 2}),
    ],
    ids=["NaN", "dead worker", "exit in a worker"],
)
def test_a_row_that_only_some_environments_finished_is_dropped(agent_type, spoil, settings):
    env = walk_for(agent_type, failing(spoil, at=67))
    with make(agent_type, env, model_dir="run", n_envs=2, **settings) as agent, pytest.raises(RunError):
        agent.train()
    assert_saved_whole(agent_type, 2 * 66, env_workers=0)


@pytest.mark.slow
def test_a_failing_evaluation_saves_a_run_that_resumes_exactly(agent_type):
    bad, good = walk_for(agent_type, failing(FAULTS["exit"][0], at=2)), walk_for(agent_type)
    agent = make(agent_type, model_dir="run", eval_freq=100, eval_env=bad)
    with agent, pytest.raises(RunError, match=r"in an evaluation.*sys\.exit"):
        agent.train()
    resumed = reload(agent_type, "run", model_dir="run", eval_env=good)
    assert resumed.step == 100
    assert_same_run(resumed.train(), make(agent_type, model_dir="unbroken", eval_freq=100, eval_env=good).train())
    assert_same_logs("run", "unbroken")


@pytest.mark.slow
@pytest.mark.parametrize("poisoned", [False, True])
def test_an_environments_own_state_is_kept_unless_it_holds_a_nan(agent_type, poisoned):
    class Curriculum(Walk):
        level = 0.0

        def step(self, action):
            self.level += 1
            if self.level == 133:
                self.level = np.nan if poisoned else self.level
                raise ZeroDivisionError
            return super().step(action)

        def state_dict(self):
            return {"level": self.level}

        def load_state_dict(self, state):
            self.level = state["level"]

    env = walk_for(agent_type, Curriculum)
    with make(agent_type, env, model_dir="run", save_freq=100) as agent, pytest.raises(ZeroDivisionError):
        agent.train()
    assert reload(agent_type, "run", env).envs.get_attr("level") == (100 if poisoned else 133,)


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
def test_the_command_fails_if_the_environment_exits(workers, capsys):
    Path(f"quitting{workers}.py").write_text(
        "import sys\nfrom tests.conformance.test_failing import failing\n"
        "class Env(failing(lambda obs: sys.exit(0), at=33)):\n    def close(self): sys.exit(0)\n"
    )
    flags = ["--env", f"quitting{workers}:Env", "--env-workers", str(workers), "--eval-freq", "0", *SMALL_FLAGS]
    assert main(["train", "ddpg", *flags]) == 1
    errors = capsys.readouterr().err
    assert "the environment called sys.exit(0)" in errors and "newest checkpoint is at step 32" in errors
