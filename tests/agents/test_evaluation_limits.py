"""What ends an evaluation's episodes, what they cost, and what `predict` and `rltf eval` make of bad values."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from rltf.agents import AgentDDPG
from rltf.agents.core.evaluation import Evaluator
from rltf.cli import evaluate, play, train, tune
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
        assert self.time <= 2000, "nothing has ended the episode"
        return *self.env.step(action)[:2], False, False, {}


class Unmeasured(Walk):
    def step(self, action):
        return *super().step(action)[:4], {"distance": np.inf, "is_success": np.nan}


@pytest.mark.parametrize(("env", "limit"), [(Holder, 250), (Holder, 7), ("Pendulum-v1", 7)])
def test_the_step_limit_always_acts(env, limit):
    assert make(AgentFake, env, eval_step_limit=limit).evaluate(2).lengths == [limit] * 2


def test_a_run_reaches_a_time_limit_that_a_users_code_may_drop():
    assert record(make(AgentFake, Holder, eval_freq=100, max_steps=100)).evaluations[0].lengths == [200] * 2


def test_endless_episodes_are_searched_for_an_end_once_and_a_chosen_frequency_is_kept():
    env = endless()
    settings = {"eval_freq": 500, "max_steps": 1500, "start_train": 1500, "round_steps": 100}
    steps, step = [], env.step
    env.step = lambda action: steps.append(action) or step(action)
    record(make(AgentFake, endless, eval_env=env, model_dir="run", **settings))
    rows = [(row["step"], row["length_mean"]) for row in read_csv("run/eval.csv")]
    assert rows == [(step, "100.0") for step in ("500", "1000", "1500")] and len(steps) == 2000 + 3 * 200


def test_episodes_that_end_by_themselves_are_played_whole_before_training_has_finished_one():
    agent = make(AgentFake, lambda: Walk(limit=400, wall=np.inf), n_envs=4, eval_freq=100)
    assert agent.training.score(1).lengths == [400]
    assert [evaluation.lengths for evaluation in record(agent).evaluations] == [[400, 400]] * 3


@pytest.mark.parametrize(
    ("first", "second", "kept"),
    [
        ((100, True), (20, False), ["best_000000"]),
        ((100, True), (100, True), ["best_000000"]),
        ((50, False), (100, True), ["best_000000"]),
        ((100, True), (200, True), ["best_000001", "former_best_000000"]),
        ((150, False), (100, True), ["best_000001", "former_best_000000"]),
    ],
)
def test_a_lower_score_never_deletes_the_best_checkpoint(first, second, kept):
    with make(AgentFake, model_dir="run") as agent:
        agent.archive.keep_if_best(2.0, *first)
        agent.archive.keep_if_best(1.0, *second)
    assert sorted(path.name.removesuffix("_step_0") for path in Path("run/checkpoints").glob("*best*")) == kept


@pytest.mark.slow
def test_a_resumed_run_evaluates_at_the_same_steps_and_lengths():
    def env():
        return Walk(limit=2100, wall=np.inf)

    settings = {"eval_freq": 800, "max_steps": 2400, "start_train": 2300}
    make(AgentFake, env, model_dir="unbroken", **settings).train().close()
    make(AgentFake, env, model_dir="run", **settings).train(900).close()
    reload(AgentFake, "run", env, model_dir="run").train().close()
    assert_same_logs("run", "unbroken")
    assert [row["length_mean"] for row in read_csv("run/eval.csv")] == ["100.0", "100.0", "2100.0"]


@pytest.mark.slow
def test_the_trials_of_a_search_share_one_limit(monkeypatch):
    pytest.importorskip("optuna")
    scores, evaluate = [], Evaluator.evaluate
    monkeypatch.setattr(Evaluator, "evaluate", lambda *a, **k: scores.append(evaluate(*a, **k)) or scores[-1])
    small = ["--engine", "graph", "--eval-episodes", "1", "--max-steps", "20"]
    tune.run(["ddpg", "--env", f"{__name__}:endless", "--trials", "1", *small])
    assert len(scores) > 5 and {score.step_limit for score in scores} == {100}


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
