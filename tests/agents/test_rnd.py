"""RND's variants on pictures, its rooms and its recordings."""

import contextlib
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rltf
from bench.envs import Drift
from rltf import UsageError
from rltf.agents import AgentRND
from rltf.envs.atari import make_atari
from rltf.envs.ego import EgoView
from rltf.state import same_state
from tests.support import Walk, assert_same_run, make, read_csv, record, reload, walk_for

MONTEZUMA = "ALE/MontezumaRevenge-v5"


def locate_square(env):
    return 18, (env.unwrapped.x + 4) % Drift.SIDE


VARIANTS = {
    "plain": {},
    "attention": {"attention": True},
    "ego": {"ego": True, "ego_crop": (20, 34), "locate": locate_square},
    "dynamics": {"dynamics": True},
}


class House(Walk):
    def step(self, action):
        *outcome, _ = super().step(action)
        self.rooms = (self.rooms if self.time > 1 else set()) | {round(3 * self.x)}
        return *outcome, {"rooms": self.rooms, "doors": {frozenset("front"), self.time > 5}}


def recordings(run):
    return {path.stem: dict(np.load(path)) for path in Path(run, "recordings").glob("*")}


def test_any_set_is_counted_for_each_episode_and_for_the_run():
    agent = make(AgentRND, walk_for(AgentRND, House), model_dir="run", info_keys=["doors"])
    seen = record(agent)
    ends = seen.column("terminated") | seen.column("truncated")
    rooms = [info["rooms"] for info, end in zip([x for s in seen.steps for x in s.infos], ends, strict=True) if end]
    returns, row = [episode.return_ for episode in seen.episodes], seen.rows[-1]
    assert [float(episode["info_rooms"]) for episode in read_csv("run/episodes.csv")] == list(map(len, rooms))
    assert (row["info_rooms_total"], row["info_doors_total"]) == (len(set().union(*rooms)), 3)
    assert (row["best_return"], row["distinct_scores"]) == (max(returns), len(set(returns)))


@pytest.mark.parametrize("overlap", [False, True])
def test_episodes_with_a_best_return_or_a_new_room_are_recorded_whole(overlap):
    settings = {"n_envs": 2, "n_steps": 4, "record_episodes": True, "overlap": overlap, "max_steps": 400}
    agent, bonuses = make(AgentRND, walk_for(AgentRND, House), model_dir="run", **settings), np.zeros(400)
    publish = agent.learner.publish_rollout

    def watch(result, step):
        bonuses[2 * result.row :][:8] = result.streams[1].reward.ravel()
        publish(result, step)

    agent.learner.publish_rollout = watch
    seen = record(agent)
    best, rooms, expected = -np.inf, set(), {}
    for episode in seen.episodes:
        if episode.return_ > best or episode.visited["rooms"] - rooms:
            expected[episode.step] = episode
        best, rooms = max(best, episode.return_), rooms | episode.visited["rooms"]
    found = {int(name.rpartition("_")[2]): arrays for name, arrays in recordings("run").items()}
    assert found.keys() == expected.keys() and min(found) < 40 < max(found)
    for step, arrays in found.items():
        episode = expected[step]
        own = np.flatnonzero(seen.column("env")[:step] == episode.env)[-episode.length :]
        assert arrays["actions"].tolist() == seen.column("action")[own].tolist() and arrays["env"] == episode.env
        assert arrays["rewards"] == pytest.approx(seen.column("reward")[own])
        assert ((arrays["bonuses"] > 0) == (own >= 40)).all()  # There is no bonus during the warm-up.
        assert arrays["bonuses"] == pytest.approx(bonuses[own])
    unrecorded = make(AgentRND, walk_for(AgentRND, House), **(settings | {"record_episodes": False})).train()
    assert same_state(agent.model.state_dict(), unrecorded.model.state_dict())


@pytest.mark.parametrize(("overlap", "fails_at"), [(True, 0), (True, 76), (False, 76)])
def test_episodes_that_are_never_learned_from_are_recorded(overlap, fails_at):
    class Improving(Walk):
        calls = 0

        def reward(self):
            self.calls += 1
            assert self.calls != fails_at
            return self.calls

    env = walk_for(AgentRND, Improving, limit=7, wall=100)
    agent = make(AgentRND, env, model_dir="run", record_episodes=True, overlap=overlap, max_steps=80)
    with pytest.raises(AssertionError) if fails_at else contextlib.nullcontext():
        agent.train()
    agent.save("run")
    found = {int(name.rpartition("_")[2]): len(arrays["bonuses"]) for name, arrays in recordings("run").items()}
    assert found.keys() == set(range(7, fails_at or 80, 7)) and found[max(found)] == 7


def test_a_restore_drops_later_recordings_and_makes_them_again():
    class Failing(rltf.Callback):
        def on_log(self, agent, row):
            assert agent.step < 300

    settings = {"record_episodes": True, "save_freq": 120, "attention": True, "attention_freq": 100, "obs_hist_len": 2}
    make(AgentRND, Drift, model_dir="unbroken", **settings).train()
    with make(AgentRND, Drift, model_dir="run", **settings) as agent, pytest.raises(AssertionError):
        agent.train(callbacks=[Failing()])
    restored = reload(AgentRND, "run", Drift, model_dir="run")
    assert "step_200_attention" in recordings("run") and "step_300_attention" not in recordings("run")
    restored.train()
    assert same_state(recordings("run"), recordings("unbroken"))
    saved = recordings("run")["step_300_attention"]
    assert {name: part.shape for name, part in saved.items()} == {
        "obs": (20, 36, 36),
        "maps0": (20, 8, 3, 3),
        "maps1": (20, 8, 1, 1),
    }
    maps = restored.attention_maps(saved["obs"][5], restored.predict(saved["obs"][4])[1])[0]
    assert maps == pytest.approx(saved["maps0"][5], abs=1e-6) and maps.sum(axis=(1, 2)) == pytest.approx(1)


def test_the_view_is_centred_on_the_agent_and_black_past_the_edge():
    picture = np.zeros((3, 40, 60), np.uint8)
    picture[0], picture[1, 4:6, 49:51] = 200, 255
    space = spaces.Box(0, 255, picture.shape, np.uint8)
    env = EgoView(
        gymnasium.wrappers.TransformObservation(Walk(), lambda _: picture, space), lambda _: (5, 50), (30, 51)
    )
    obs, _ = env.reset()
    assert env.observation_space.contains(obs) and obs["frame"] is picture
    assert np.argwhere(obs["ego"][..., 1]).tolist() == [[14, 24], [14, 25], [15, 24], [15, 25]]
    assert (obs["ego"][10:, :35, 0] == 200).all() and obs["ego"][..., 0].sum() == 200 * 20 * 35


def test_the_view_has_its_own_tower_and_the_bonus_does_not_see_it():
    agent = make(AgentRND, Drift, image_size=40, **VARIANTS["ego"]).train(60)
    assert [image.shape for image in agent.encoder.shape.images] == [(30, 51, 1), (40, 40, 1)]
    assert [image.shape for image in agent.model.whitener.shape(1).images] == [(40, 40, 1)]
    obs = EgoView(Drift(), locate_square).reset()[0]
    assert agent.value(obs) != agent.value(obs | {"ego": 0 * obs["ego"]})


def test_a_run_never_imports_its_locate_function_by_itself():
    Path("finder.py").write_text("def middle(env):\n    return 18, 18\n")
    make(AgentRND, "bench.envs:Drift", ego=True, locate="finder:middle").save("run")
    with pytest.raises(UsageError, match="--import finder"):
        rltf.load("run", verbose=0, imports=["bench.envs"]).train(20)
    assert rltf.load("run", verbose=0, imports=["bench.envs", "finder"]).train(20).step == 20


def test_in_montezuma_the_located_point_is_on_the_player():
    env, rng = EgoView(make_atari(MONTEZUMA)), np.random.default_rng(0)
    env.reset(seed=0)
    ale, places, hits = env.unwrapped.ale, set(), []
    for _ in range(60):
        action = rng.integers(18)
        for _ in range(5):
            *_, info = env.step(action)
        row, column = env._locate(env)
        shirt = np.argwhere((ale.getScreenRGB()[50:] == (200, 72, 72)).all(axis=2)) + np.array([50, 0])
        places.add((row // 10, column // 10))
        hits += [np.abs(shirt.mean(axis=0) - (row, column)).max() < 8] if len(shirt) else []
    assert len(places) > 8 and len(hits) > 50 and np.mean(hits) > 0.9 and info["rooms"] == {1}


@pytest.mark.parametrize("variant", ["plain", *(pytest.param(x, marks=pytest.mark.slow) for x in ("attention", "ego"))])
def test_montezuma_trains_resumes_and_logs_rooms(variant):
    settings = {} if variant == "plain" else {variant: True}
    agent = make(AgentRND, MONTEZUMA, max_episode_steps=30, max_steps=100, n_epochs=1, **settings).train(60)
    agent.save("run")
    assert record(agent).rows[-1]["info_rooms_total"] == 1
    assert_same_run(rltf.load("run", verbose=0).train(), agent)


@pytest.mark.slow
@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant_learns_motion_from_pictures(variant):
    """One frame, or no learning, earns 5; the best is 9.5."""
    settings = {"n_envs": 4, "n_steps": 64, "batch_size": 64, "obs_hist_len": 2, "gamma": 0.5, "warmup_steps": 256}
    agent = AgentRND(Drift, max_steps=6000, log_freq=1000, verbose=0, eval_freq=0, **settings, **VARIANTS[variant])
    losses = [row["predictor_loss"] for row in record(agent).rows]
    assert agent.evaluate(100).return_mean > 8.8 and losses[-1] < losses[0] / 2
