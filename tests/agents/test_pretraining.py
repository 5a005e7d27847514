"""Demonstration files, from `rltf play --record` to a cloned policy."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import rltf
from bench.envs import Drift, Tank
from rltf import UsageError
from rltf.agents import AgentDDPG, AgentDQN, AgentPPO
from rltf.agents.core.cloning import hold_out
from rltf.cli import main
from rltf.state import same_state
from rltf.workflows.record import record
from tests.support import Masked, Recall, Walk, make

GOOD = {"obs": np.zeros((6, 2)), "actions": np.zeros((6, 2)), "episode_starts": np.arange(6) % 3 == 0}


def test_play_records_a_file_that_pretrain_takes(capsys):
    expert = make(AgentDDPG, "bench.envs:Tank").train()
    expert.save("expert")
    play = ["play", "expert", "--import", "bench.envs", "--episodes", "12", "--record", "tank.npz"]
    assert main(play) == 0 and "over 12 episodes" in capsys.readouterr().out
    saved, written = dict(np.load("tank.npz")), Path("tank.npz").read_bytes()
    obs = {key: saved[f"obs/{key}"] for key in Tank().observation_space}
    assert saved["actions"] == pytest.approx(expert.predict(obs)[0], abs=1e-5)
    returns = np.add.reduceat(saved["rewards"], np.flatnonzero(saved["episode_starts"]))
    assert returns == pytest.approx(saved["episode_returns"])
    assert not set(saved["episode_returns"]) & set(expert.evaluate(12, seed=0).returns)
    assert main(play) == 2 and "exists already" in capsys.readouterr().err and Path("tank.npz").read_bytes() == written

    flags = "--env bench.envs:Tank --pretrain tank.npz --max-steps 0 --model-dir clone"
    assert main(["train", "ppo", *flags.split()]) == 0 and "on the held-out steps" in capsys.readouterr().out
    assert (
        np.abs(rltf.load("clone").predict(obs)[0] - saved["actions"]).mean() < 0.2 * saved["actions"].std(axis=0).mean()
    )
    assert main(["train", "ppo", "--restore", "clone", "--pretrain", "tank.npz"]) == 2
    assert rltf.load("clone", max_steps=500).config.schedule_steps == 500
    assert main(["train", "ppo", "--env", "CartPole-v1", "--pretrain-epochs", "3"]) == 2


def test_play_opens_a_window(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    shown = []
    monkeypatch.setattr("pygame.display.flip", lambda: shown.append(1))
    make(AgentPPO, "CartPole-v1", max_episode_steps=3).save("run")
    assert main(["play", "run", "--episodes", "2"]) == 0 and len(shown) == 2 * (1 + 3)


def test_masks_are_recorded_and_cloned_with():
    def env():
        return Masked(spaces.Discrete(3))

    record(make(AgentDQN, env, action_mask=True), "masked.npz", 5)
    saved = dict(np.load("masked.npz"))
    assert (saved["action_mask"] == (np.arange(3) != saved["obs"][:, 1:] % 3)).all()
    assert make(AgentPPO, env, action_mask=True).pretrain("masked.npz", epochs=1).train_loss < np.log(2) + 0.01
    np.savez("forbidden.npz", **saved | {"actions": 0 * saved["actions"]})
    with pytest.raises(UsageError, match="0 in row 0, which its action_mask forbids"):
        make(AgentDQN, env, action_mask=True, pretrain="forbidden.npz")


def test_a_recurrent_policy_is_cloned_over_whole_episodes():
    cues, obs = np.random.default_rng(0).integers(2, size=50), np.zeros((50, 4, 2))
    obs[:, 0, 0], obs[:, :, 1] = 2 * cues - 1, np.arange(4)
    np.savez("recall.npz", obs=obs.reshape(-1, 2), actions=cues.repeat(4), episode_starts=np.arange(200) % 4 == 0)
    agent = make(AgentPPO, lambda: Recall(spaces.Discrete(2)), recurrent="lstm", engine="xla")
    assert agent.pretrain("recall.npz", epochs=40, batch_size=6).validation_loss < 0.01
    assert agent.evaluate(20).return_mean == 1


def test_stacked_and_resized_pictures_are_cloned():
    env, rows = Drift(), []
    for seed in range(20):
        obs, _ = env.reset(seed=seed)
        for time in range(10):
            rows.append((obs, int(env.direction > 0), time == 0))
            obs = env.step(0)[0]
    np.savez("drift.npz", **dict(zip(GOOD, map(np.array, zip(*rows, strict=True)), strict=True)))
    agent = make(
        AgentPPO, Drift, obs_hist_len=2, image_size=40, pretrain="drift.npz", pretrain_epochs=25, pretrain_lr=5e-4
    )
    assert agent.evaluate(30).return_mean > 8.8


def test_held_out_steps_choose_the_epoch():
    """The last tenth of one long episode asks for the opposite action."""
    np.savez("two.npz", obs=np.zeros((1000, 2)), actions=np.where(np.arange(1000) < 900, 0.5, -0.5)[:, None] * [1, 1])
    agent = make(AgentDDPG)
    assert (
        agent.pretrain("two.npz", epochs=100, batch_size=640).epoch == 1 and abs(agent.predict(np.zeros(2))[0][0]) < 0.1
    )
    assert agent.pretrain("two.npz", epochs=100, batch_size=640, validation=0).validation_loss is None
    assert agent.predict(np.zeros(2))[0] == pytest.approx(0.4, abs=0.03)


def test_whole_episodes_are_held_out():
    held = hold_out(np.arange(100) % 5 == 0, 0.1, np.random.default_rng(0)).reshape(20, 5)
    assert sorted(held.sum(axis=1)) == [0] * 18 + [5] * 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"obs": None, "observations": GOOD["obs"]}, "no 'obs'; its keys are"),
        ({"actions": None, "action": GOOD["actions"]}, "Did you mean action"),
        ({"episode_starts": None}, "no 'episode_starts'"),
        ({"obs/speed": GOOD["obs"]}, "obs/speed is no part"),
        ({"obs": np.zeros((7, 2))}, "obs has 7 rows, but actions has 6"),
        ({"obs": np.zeros((6, 3))}, r"obs has the shape \(6, 3\); expected \(6, 2\)"),
        ({"obs": np.full((6, 2), np.nan)}, "NaN or infinite in obs"),
        ({"obs": np.full((6, 2), "a")}, "obs must be numbers"),
        ({"obs": np.full(6, None)}, "obs is not a plain array"),
        ({"obs": np.zeros((0, 2))}, "obs must be numbers with a row"),
        ({"actions": np.zeros(6)}, "actions has the shape"),
        ({"actions": np.eye(6, 2, -4) * 2}, "in row 4, outside the action space"),
        ({"actions": np.full((6, 2), np.nan)}, "in row 0, outside"),
        ({"episode_starts": np.arange(6)}, "true or false"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_by_name_and_leaves_nothing(change, message):
    np.savez("bad.npz", **{key: value for key, value in (GOOD | change).items() if value is not None})
    with pytest.raises(UsageError, match=f"bad.npz.*{message}"):
        make(AgentDDPG, pretrain="bad.npz", obs_hist_len=2, model_dir="run")
    assert not Path("run").exists()


@pytest.mark.parametrize("actions", [[0, 1, 3], [0, 0.5, 1], [-1, 0, 1]])
def test_discrete_actions_outside_the_space_are_refused(actions):
    np.savez("bad.npz", obs=np.zeros((3, 2)), actions=actions)
    with pytest.raises(UsageError, match="outside the action space Discrete"):
        make(AgentDQN).pretrain("bad.npz")


def test_what_is_no_such_file_is_refused():
    np.savez("whole.npz", **GOOD)
    np.save("one.npy", GOOD["obs"])
    Path("cut.npz").write_bytes(Path("whole.npz").read_bytes()[:-30])
    for name, message in [("none.npz", "No such file"), ("one.npy", "not a whole .npz"), ("cut.npz", "not a whole")]:
        with pytest.raises(UsageError, match=message):
            make(AgentDDPG, pretrain=name)


def test_columns_and_other_types_give_the_same_policy():
    obs, actions = np.random.default_rng(0).normal(size=(30, 2)).astype(np.float32), np.arange(30) % 3
    np.savez("clean.npz", obs=obs, actions=actions)
    np.savez_compressed(
        "other.npz", obs=np.asfortranarray(obs[:, None], ">f8"), actions=actions[:, None] * 1.0, infos=[{}] * 30
    )
    clean, other = (make(AgentDQN, pretrain=name, pretrain_epochs=2) for name in ("clean.npz", "other.npz"))
    assert same_state(clean.model.state_dict(), other.model.state_dict())


def test_an_interrupted_cloning_leaves_the_agent_as_it_was():
    def interrupt(text):
        if "epoch" in text:
            raise KeyboardInterrupt

    np.savez("good.npz", **GOOD | {"obs": np.arange(12).reshape(6, 2)})
    agent = make(AgentPPO, Walk)
    agent.console.say = interrupt
    with pytest.raises(KeyboardInterrupt):
        agent.pretrain("good.npz")
    fresh = make(AgentPPO, Walk)
    assert same_state(agent.train(40).model.state_dict(), fresh.train(40).model.state_dict())


def test_cloning_after_a_failed_round_is_what_the_agent_acts_with():
    class Failing(Walk):
        calls = 0

        def step(self, action):
            self.calls += 1
            assert self.calls != 95
            return super().step(action)

    np.savez("good.npz", **GOOD)
    agent = make(AgentDDPG, Failing)
    with pytest.raises(AssertionError):
        agent.train()
    agent.pretrain("good.npz", epochs=2)
    agent.save("run")
    assert same_state(agent.actor.parameters, agent.model.acting.variable.numpy())


def test_a_cloned_dqn_starts_at_its_final_epsilon_unless_given_one():
    np.savez("good.npz", obs=GOOD["obs"], actions=np.zeros(6))
    settings = {"pretrain": "good.npz", "pretrain_epochs": 1}
    agents = [make(AgentDQN, epsilon=given, **settings) for given in (None, "linear:1")]
    assert [agent.explorer.statistics(None)["epsilon"] for agent in agents] == [0.05, 1]
