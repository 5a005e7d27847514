"""The setting that says which parts of an observation are images."""

import numpy as np
import pytest
from gymnasium import spaces

from rltf import UsageError
from rltf.agents import AgentDQN
from rltf.envs.settings import EnvSettings
from tests.support import Cue, make, reload

WINDOW = spaces.Box(0, 1, (50, 40))
PARTS = spaces.Dict(
    camera=spaces.Box(0, 255, (40, 40, 3), np.uint8),
    board=spaces.Box(-5, 5, (12, 8, 8)),
    depth=spaces.Box(0, np.inf, (40, 40)),
    speed=spaces.Box(0, 1, (2,)),
)


def convolved(images):
    spec = EnvSettings(images=images).observation_spec(PARTS, spaces.Discrete(2))
    return {leaf.path[0]: leaf.image_axes for leaf in spec.leaves if leaf.image_axes}


@pytest.mark.parametrize(
    ("images", "axes"),
    [
        ("auto", {"camera": (0, 1, 2)}),
        ("none", {}),
        ("board:chw", {"board": (1, 2, 0)}),
        (("camera", "board:hcw"), {"camera": (0, 1, 2), "board": (0, 2, 1)}),
    ],
)
def test_the_setting_decides_what_is_convolved(images, axes):
    assert convolved(images) == axes


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ("camra", "some of board, camera, depth, speed"),
        (("auto", "board"), "auto alone"),
        ("speed", "rank 2 to 4"),
        ("depth", "bounds"),
        ("board:hw", "one h, one w"),
        ("board:hwx", "one h, one w"),
    ],
)
def test_a_part_that_cannot_be_an_image_is_refused(images, message):
    with pytest.raises(UsageError, match=f"--images.*{message}"):
        convolved(images)


def showing(space):
    return lambda: Cue(spaces.Discrete(2), space, lambda cue: np.full(space.shape, cue, np.float32))


def test_a_new_run_says_what_it_takes_for_an_image():
    (note,) = make(AgentDQN, showing(WINDOW)).console.notes
    assert "obs:hw (50, 40)" in note and "--images" in note
    overruled = make(AgentDQN, showing(WINDOW), images="none")
    assert overruled.console.notes == [] and overruled.encoder.shape.vector == 2000


def test_a_small_grid_is_convolved_if_asked_and_a_restore_keeps_to_that():
    env = showing(spaces.Box(-5, 5, (12, 8, 8)))
    make(AgentDQN, env, images="obs:chw").train(80).save("run")
    assert [image.shape for image in reload(AgentDQN, "run", env).encoder.shape.images] == [(8, 8, 12)]
    with pytest.raises(UsageError, match="--images"):
        reload(AgentDQN, "run", env, images="none")
