import numpy as np
import pytest
from gymnasium import spaces

from rltf import UsageError
from rltf.agents import AgentDQN
from rltf.envs.atari import make_atari
from rltf.spaces.images import ImageTransform
from rltf.spaces.observations import ObservationSpec
from tests.support import AgentFake, Cue, assert_same_run, make, record, reload

ATARI = {"hidden": (), "batch_size": 4, "train_freq": 20, "obs_hist_len": 4}


@pytest.mark.parametrize(
    ("space", "axes"),
    [
        (spaces.Box(0, 255, (40, 50, 3), np.uint8), (0, 1, 2)),
        (spaces.Box(0, 255, (4, 40, 50), np.uint8), (1, 2, 0)),
        (spaces.Box(0, 255, (40, 50), np.uint8), (0, 1)),
        (spaces.Box(0, 255, (4, 40, 50, 3), np.uint8), (1, 2, 0, 3)),
        (spaces.Box(0, 255, (4, 3, 40, 50), np.uint8), (2, 3, 0, 1)),
        (spaces.Box(0, 1, (40, 50, 1)), (0, 1, 2)),
        (spaces.Box(0, 255, (7, 7, 3), np.uint8), None),
        (spaces.Box(-np.inf, np.inf, (40, 50, 3)), None),
    ],
)
def test_which_boxes_are_convolved(space, axes):
    assert ObservationSpec(space).leaves[0].image_axes == axes


@pytest.mark.parametrize("channel_first", [False, True])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_resizing_and_greying(channel_first, dtype):
    picture = np.zeros((80, 120, 3), dtype)
    picture[:40, :, 0] = 200  # red above black
    picture = picture.transpose(2, 0, 1) if channel_first else picture
    spec = ObservationSpec(spaces.Box(0, 255, picture.shape, dtype), ImageTransform((40, 60), grey=True))
    frame = spec.batch(picture)[0]["obs"]
    assert (frame.shape, frame.dtype) == ((1, 40, 60, 1), dtype)
    assert (frame[0, 0, 0, 0], frame[0, -1, 0, 0]) == pytest.approx((0.299 * 200, 0), abs=0.5)


def test_a_resizing_agent_predicts_on_raw_pictures():
    space = spaces.Box(0, 255, (100, 80, 3), np.uint8)
    env = Cue(spaces.Discrete(2), space, lambda cue: np.full(space.shape, 255 * cue, np.uint8))
    agent = make(AgentDQN, env, image_size=(36, 40), grayscale=True).train(80)
    assert agent.encoder.shape.images[0].shape == (36, 40, 1)
    assert agent.predict(np.stack([space.sample()] * 3))[0].shape == (3,)


def test_a_small_matrix_beside_a_picture_is_not_resized():
    space = spaces.Dict(camera=spaces.Box(0, 255, (2, 50, 50, 3), np.uint8), rotation=spaces.Box(-1, 1, (3, 3)))
    frames = ObservationSpec(space, ImageTransform((40, 40))).batch(space.sample())[0]
    assert [frame.shape for frame in frames.values()] == [(1, 40, 40, 6), (1, 3, 3)]


def test_the_activation_reaches_the_convolutions():
    obs = np.full((36, 36), 99, np.uint8)
    assert (
        len({make(AgentDQN, "bench.envs:Drift", hidden=(), activation=name).value(obs) for name in ("relu", "tanh")})
        == 2
    )


def test_atari_evaluates_on_another_game():
    agent = make(AgentDQN, "ALE/Pong-v5", eval_env="ALE/SpaceInvaders-v5", max_episode_steps=5, **ATARI)
    assert agent.evaluate(1).lengths == [5]


def test_atari_says_what_it_does_not_preprocess():
    with pytest.raises(UsageError, match="no-atari-preprocessing"):
        make(AgentDQN, "ALE/Pong-v5", env_kwargs={"obs_type": "ram"})
    assert "only with an id" in make(AgentDQN, make_atari("ALE/Pong-v5")).console.notes[0]


def test_resizing_without_a_picture_is_refused():
    with pytest.raises(UsageError, match="no image"):
        make(AgentFake, image_size=84)


def test_floats_are_never_cast_to_bytes():
    with pytest.raises(UsageError, match="float"):
        ObservationSpec(spaces.Box(0, 255, (40, 40), np.uint8)).batch(np.full((40, 40), 0.5))


@pytest.mark.parametrize(("env_id", "sticky"), [("ALE/Pong-v5", 0.25), ("PongNoFrameskip-v4", 0)])
def test_atari_takes_four_frames_a_step_under_both_kinds_of_id(env_id, sticky):
    agent = AgentDQN(env_id, preset=False, verbose=0, memory_size=100, round_steps=10)
    frames = [info["episode_frame_number"] for steps in record(agent, 10).steps for info in steps.infos]
    assert 4 < frames[0] <= 34 and set(np.diff(frames)) == {4}
    assert agent.envs.get_attr("ale")[0].getFloat("repeat_action_probability") == sticky
    assert (agent.encoder.shape.images[0].shape, agent.config.hidden) == ((84, 84, 4), ())


def test_a_lost_life_does_not_end_the_game_and_scores_are_unclipped():
    agent = make(AgentDQN, "ALE/SpaceInvaders-v5", start_train=10**6, memory_size=2000, **ATARI)
    seen = record(agent, 1500)
    game = seen.episodes[0]
    assert {info["lives"] for steps in seen.steps for info in steps.infos} >= {3, 2, 1}
    assert [info["lives"] for steps in seen.steps for info in steps.infos][game.length - 1] == 0
    assert game.return_ == seen.column("reward")[: game.length].sum() and seen.column("reward").max() > 1
    assert agent.memory.sample(5000, np.random.default_rng(0)).reward.max() == 1


def test_atari_with_sticky_actions_resumes_exactly():
    agent = make(AgentDQN, "ALE/Breakout-v5", max_episode_steps=70, **ATARI).train(100)
    agent.save("run")
    resumed = reload(AgentDQN, "run", "ALE/Breakout-v5").train(100)
    assert resumed.console.notes == []
    assert_same_run(agent.train(100), resumed)
