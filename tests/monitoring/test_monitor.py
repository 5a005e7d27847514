import numpy as np
import pytest

import rltf
from rltf import UsageError
from rltf.envs.episodes import Episode
from rltf.monitoring.statistics import Statistics
from tests.support import AgentFake, Recorder, Walk, make, read_csv, record


def test_means_cover_the_last_100_episodes_and_the_best_is_kept():
    statistics = Statistics()
    for value in [*range(150), *[0] * 50]:
        statistics.add_episodes([Episode(0, 0, float(value), 2, {"is_success": float(value > 0)})])
    row = statistics.take_row()
    assert (row["episodes"], row["return_mean"], row["best_return_mean"], row["success_rate"]) == (
        200,
        62.25,
        99.5,
        0.5,
    )


def test_a_spread_covers_its_interval_alone():
    statistics = Statistics()
    statistics.add_spread("x", np.array([100.0]))
    statistics.take_row()
    statistics.add_spread("x", np.array([1.0, 2.0]))
    statistics.add_spread("x", np.array([6.0]))
    assert statistics.take_row() == pytest.approx({"episodes": 0, "x_mean": 3, "x_std": np.std([1, 2, 6])})


def test_a_late_column_joins_the_one_header():
    class Late(rltf.Callback):
        def on_steps(self, agent, steps):
            if agent.step > 200:
                agent.log('odd, "name"', agent.step)

    make(AgentFake, model_dir="run").train(callbacks=[Late()])
    rows = read_csv("run/progress.csv")
    assert list(rows[0])[:3] == ["step", "time", "updates"]
    assert [row['odd, "name"'] for row in rows] == ["", "", "260.0"]


@pytest.mark.parametrize("name", ["=1+1", "@x", "", "a\nb"])
def test_a_name_that_is_a_formula_is_refused(name):
    with pytest.raises(UsageError):
        make(AgentFake).log(name, 1)


def test_a_users_statistic_never_mixes_with_rltfs_own():
    class Clashing(Recorder):
        def on_steps(self, agent, steps):
            for name in ("action", "batch_reward", "step"):
                agent.log(name, 50)

    seen = Clashing()
    make(AgentFake).train(callbacks=[seen])
    row = seen.rows[-1]
    assert (row["action"], row["user_batch_reward"], row["user_step"], row["step"]) == (50, 50, 50, 300)
    assert abs(row["action_mean"]) < 1 and row["batch_reward"] < 0


@pytest.mark.parametrize("info", [None, {"is_success": None}, {"is_success": "maybe"}])
def test_an_info_that_nobody_asked_for_is_no_error(info):
    class Odd(Walk):
        def step(self, action):
            return *super().step(action)[:4], info

    row = record(make(AgentFake, Odd, info_keys=["distanse"])).rows[-1]
    assert row["episodes"] > 0 and "success_rate" not in row


def test_the_logs_hold_what_happened():
    agent = make(AgentFake, model_dir="run", n_envs=2, info_keys=["distance"], eval_freq=120, max_steps=250)
    seen = record(agent)
    episodes, rewards, envs = read_csv("run/episodes.csv"), seen.column("reward"), seen.column("env")
    assert list(episodes[0]) == ["step", "env", "return", "length", "success_rate", "info_distance"]
    for row in episodes:
        own = rewards[: int(row["step"])][envs[: int(row["step"])] == int(row["env"])]
        assert float(row["return"]) == pytest.approx(own[-int(row["length"]) :].sum())
        assert float(row["info_distance"]) == -own[-1]
    assert [row["step"] for row in read_csv("run/eval.csv")] == ["120", "240", "260"]
    assert [row["step"] for row in read_csv("run/progress.csv")] == ["100", "200", "260"]
    assert {"success_rate", "info_distance", "eval_success_rate", "eval_info_distance"} <= set(seen.rows[-1])


@pytest.mark.quick_for("rnd")
def test_the_table_fits_80_columns_and_verbose_0_is_silent(agent_type, capfd):
    make(agent_type, eval_freq=100).train()
    assert capfd.readouterr() == ("", "")
    make(agent_type, verbose=1, eval_freq=100).train()
    lines = capfd.readouterr().out.splitlines()
    assert any("steps_per_s" in line for line in lines) and max(map(len, lines)) <= 80
