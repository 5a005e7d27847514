"""What ends an evaluation's episodes, what they cost, and what `predict` and `rltf eval` make of bad values."""

import json

import gymnasium
import numpy as np
import pytest

from rltf.agents import AgentDDPG
from rltf.cli import evaluate, play, train
from rltf.errors import UsageError
from tests.support import SMALL_FLAGS, AgentFake, Walk, assert_same_logs, make, read_csv, record, reload


def endless():
    return Walk(limit=np.inf, wall=np.inf)


class Holder(gymnasium.Env):
    """It holds an environment with a time limit, and does not pass the truncation on."""

    def __init__(self):
        self.env = gymnasium.make("Pendulum-v1")
        self.observation_space, self.action_space, self.time = self.env.observation_space, self.env.action_space, 0

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.env.reset(seed=seed)

    def step(self, action):
        self.time += 1
        assert self.time < 1000, "nothing has ended the episode"
        return *self.env.step(action)[:2], False, False, {}


class Unmeasured(Walk):
    def step(self, action):
        return *super().step(action)[:4], {"distance": np.inf, "is_success": np.nan}


@pytest.mark.parametrize(("env", "limit"), [(Holder, 250), (Holder, 7), ("Pendulum-v1", 7)])
def test_the_step_limit_always_acts(env, limit):
    assert make(AgentFake, env, eval_step_limit=limit).evaluate(2).lengths == [limit] * 2


def test_a_run_reaches_a_time_limit_that_a_users_code_may_drop():
    assert record(make(AgentFake, Holder, eval_freq=100, max_steps=100)).evaluations[0].lengths == [200] * 2


def test_evaluation_is_a_small_share_of_a_run_without_a_time_limit():
    agent = make(AgentFake, endless, eval_freq=500, max_steps=3000, start_train=3000, round_steps=100, model_dir="run")
    lengths = [evaluation.lengths for evaluation in record(agent).evaluations]
    assert lengths == [[100, 100]] * 4
    rows = [(row["step"], row["length_mean"]) for row in read_csv("run/eval.csv")]
    assert rows == [(step, "100.0") for step in ("500", "1500", "2500", "3000")]


def test_episodes_that_end_by_themselves_are_played_whole_and_the_best_is_chosen_among_them():
    with make(AgentFake, lambda: Walk(limit=250, wall=np.inf), eval_freq=100, model_dir="run") as agent:
        cut, whole = record(agent).evaluations
    assert (cut.lengths, whole.lengths) == ([100] * 2, [250] * 2) and cut.return_mean > whole.return_mean
    assert reload(AgentFake, "run", best=True).step == 300


@pytest.mark.slow
def test_a_resumed_run_evaluates_at_the_same_steps_and_lengths():
    def env():
        return Walk(limit=150, wall=np.inf)

    settings = {"eval_freq": 100, "max_steps": 1300, "start_train": 1200}
    make(AgentFake, env, model_dir="unbroken", **settings).train().close()
    make(AgentFake, env, model_dir="run", **settings).train(240).close()
    reload(AgentFake, "run", env, model_dir="run").train().close()
    assert_same_logs("run", "unbroken")
    assert [row["length_mean"] for row in read_csv("run/eval.csv")] == ["100.0", "150.0", "150.0", "150.0"]


@pytest.mark.slow
def test_the_commands_limit_endless_episodes(capsys):
    allow = ["--import", __name__]
    train.run(["ddpg", "--env", f"{__name__}:endless", "--max-steps", "40", "--model-dir", "run", *SMALL_FLAGS])
    assert "10 episodes (10 cut short at 100 steps)" in capsys.readouterr().out
    evaluate.run(["run", "--json", "--episodes", "2", "--eval-step-limit", "9", *allow])
    assert json.loads(capsys.readouterr().out)["length_mean"] == 9
    play.run(["run", "--record", "steps.npz", "--eval-step-limit", "9", *allow])
    assert len(np.load("steps.npz")["actions"]) == 27


def test_scores_that_are_not_finite_are_null_in_json(capsys):
    make(AgentDDPG, f"{__name__}:Unmeasured", info_keys=["distance"]).save("run")
    evaluate.run(["run", "--json", "--episodes", "2", "--import", __name__])
    scores = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert scores["info_distance"] is None and len(scores["returns"]) == 2


def test_a_wrong_state_or_episode_start_is_refused_by_name():
    agent, obs = make(AgentFake, obs_hist_len=3), np.ones((2, 2))
    state = agent.predict(2 * obs)[1]
    for wrong in (5, True, "text", {"a": 1}, (), (None,), ([[1], [1, 2]],), (state[0][:1],), (state[0] * np.nan,)):
        with pytest.raises(UsageError, match="state"):
            agent.predict(obs, wrong)
    for wrong in ([True] * 3, "no", [], np.nan, [[True], []], {}):
        with pytest.raises(UsageError, match="episode_start"):
            agent.predict(obs, state, wrong)
    expected = agent.predict(obs, state, [True, False])[1][0]
    assert expected[:, 0, 0].tolist() == [1, 2]
    assert (agent.predict(obs, [state[0].tolist()], np.array([[1.0], [0.0]]))[1][0] == expected).all()
    with pytest.raises(UsageError, match="deterministic=False"):
        make(AgentFake).predict(obs, False)
