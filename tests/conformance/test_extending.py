"""Training a run beyond the length that it was started with."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import rltf
from rltf.agents import AgentACER, AgentDQN, AgentPPO
from rltf.cli.main import main
from tests.support import ROOT, Cue, assert_same_run, make, own, read_csv, record, reload, run_python

FALLING = "linear:0.004:0.001"
COLUMNS = ("lr", "actor_lr", "critic_lr", "epsilon", "clip_range", "prioritized_beta")


def scheduled(agent_type, **settings):
    schedules = own(agent_type, **dict.fromkeys(COLUMNS, FALLING), prioritized=True)
    return make(agent_type, **({"max_steps": 100} | schedules | settings))


def values(row):
    return {round(row[name], 6) for name in COLUMNS if name in row}


@pytest.mark.slow
@pytest.mark.parametrize("way", ["restore", "train"])
def test_schedules_stretch_with_the_run(agent_type, way):
    agent = scheduled(agent_type, model_dir="run").train()
    if way == "restore":
        agent.close()
        agent = reload(agent_type, "run", model_dir="run", max_steps=300)
    assert list(map(values, record(agent, None if way == "restore" else 200).rows)) == [{0.002}, {0.001}]
    assert "over 300 steps instead of 100" in agent.console.notes[-1]


@pytest.mark.slow
@pytest.mark.parametrize("steps", [100, 50])
def test_a_chosen_schedule_length_stays(agent_type, steps):
    scheduled(agent_type, model_dir="run", schedule_steps=steps).train().close()
    agent = reload(agent_type, "run", model_dir="run", max_steps=200)
    assert values(record(agent).rows[0]) == values(record(agent, 100).rows[0]) == {0.001}
    assert agent.config.schedule_steps == steps and "hold their last values" in agent.console.notes[-1]


@pytest.mark.slow
def test_a_stretched_run_resumes_exactly(agent_type):
    class Stopping(rltf.Callback):
        def on_log(self, agent, row):
            agent.stop()

    scheduled(agent_type, model_dir="run").train().train(300, [Stopping()]).close()
    resumed = reload(agent_type, "run", model_dir="run")
    assert (resumed.step, resumed.config.schedule_steps) == (200, 400)
    assert_same_run(resumed.train(200), scheduled(agent_type).train().train(300))


def test_exploration_noise_stretches_too():
    agent = make(rltf.agents.AgentDDPG, n_envs=2, max_steps=20, noise_sigma=FALLING).train().train(20)
    assert [noise.sigma.value(20) for noise in agent.explorer.noises] == [0.0025] * 2


@pytest.mark.slow
def test_a_schedule_length_written_into_a_runs_config_stays():
    scheduled(AgentPPO, model_dir="run").train().close()
    config = Path("run/config.toml")
    config.write_text(config.read_text().replace("schedule_steps = 100", "schedule_steps = 50"))
    assert reload(AgentPPO, "run", max_steps=200).config.schedule_steps == 50


def test_a_released_run_stretches():
    agent = rltf.load(ROOT / "tests/runs/format_1/dqn", max_steps=10**6, verbose=0)
    assert agent.config.schedule_steps == 10**6


@pytest.mark.slow
def test_a_trial_that_is_trained_further_scores_as_a_fresh_run(capsys):
    assert main(["train", "ppo", "--env", "CartPole-v1", "--max-steps", "1000", "--model-dir", "run"]) == 0
    assert main(["train", "ppo", "--restore", "run", "--max-steps", "30000"]) == 0
    assert "lr goes from 1e-05 to 0.00193" in capsys.readouterr().err
    assert float(read_csv("run/eval.csv")[-1]["return_mean"]) > 400


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent_type", "settings"), [(AgentDQN, {}), (AgentDQN, {"prioritized": True}), (AgentACER, {})]
)
def test_results_do_not_depend_on_how_the_buffer_grew(agent_type, settings, monkeypatch):
    def run():
        agent = make(agent_type, max_steps=60, obs_hist_len=2, n_envs=2, model_dir="run", **settings).train()
        capacities = [agent.memory.store.capacity, agent.train(100).memory.store.capacity]
        agent.close()
        agent = reload(agent_type, "run", max_steps=240).train()
        capacities += [agent.memory.store.capacity, agent.train(400).memory.store.capacity]
        shutil.rmtree("run")
        return agent, capacities

    whole, constant = run()
    monkeypatch.setattr("rltf.memory.buffers.LARGE_BYTES", 0)
    grown, growing = run()
    assert growing == sorted(set(growing)) and growing[-1] == constant[0]
    assert_same_run(whole, grown)


def wide_env():
    return Cue(spaces.Discrete(2), spaces.Box(0, 1, (10_000,)), lambda cue: np.full(10_000, cue, np.float32))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
@pytest.mark.parametrize("name", ["AgentDQN", "AgentACER"])
@pytest.mark.parametrize("realtime", [False, True])
def test_a_short_run_needs_no_room_for_steps_that_it_never_takes(name, realtime):
    program = (
        "import resource; resource.setrlimit(resource.RLIMIT_AS, (8 * 10**9,) * 2)\n"
        "import rltf.agents; from tests.conformance.test_extending import wide_env\n"
        f"agent = rltf.agents.{name}(wide_env, max_steps=1200, memory_size=10**6, hidden=8, realtime={realtime})\n"
        "assert agent.train().train(100).step >= 1300"
    )
    done = run_python("-c", program)
    assert done.returncode == 0, done.stderr
