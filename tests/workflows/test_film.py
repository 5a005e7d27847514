from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from bench.envs import Drift
from rltf.agents import AgentDDPG, AgentPPO, AgentRND
from rltf.cli import main
from rltf.workflows.overlays import STRIP_HEIGHT, Overlays
from tests.support import make, run_python


class Visible(Drift):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode = render_mode

    def render(self):
        return self._draw()[..., None] * np.uint8([1, 0, 0])


VISIBLE = "tests.workflows.test_film:Visible"
IMPORT = ["--import", "tests.workflows.test_film"]


def frames_of(path):
    capture, frames = cv2.VideoCapture(path), []
    while (read := capture.read())[0]:
        frames.append(read[1][..., ::-1])
    return np.array(frames), capture.get(cv2.CAP_PROP_FPS), int(capture.get(cv2.CAP_PROP_FOURCC)).to_bytes(4, "little")


@pytest.mark.parametrize("name", ["film.mp4", "film.webm"])
def test_a_video_is_vp9_with_a_frame_for_each_step_in_its_true_colours(name, capfd):
    make(AgentPPO, VISIBLE).save("run")
    assert main(["play", "run", "--video", name, "--episodes", "2", *IMPORT]) == 0 and capfd.readouterr().err == ""
    frames, rate, codec = frames_of(name)
    assert (frames.shape, rate, codec.upper()[:2]) == ((20, 432, 432, 3), 10, b"VP")
    assert frames.mean(axis=(0, 1, 2)) == pytest.approx([255 * 12 * 8 / 36**2, 0, 0], abs=3)
    assert main(["play", "run", "--video", name, *IMPORT]) == 2 and "exists already" in capfd.readouterr().err


def test_a_gif_keeps_its_pace_and_overlays_are_drawn():
    make(AgentRND, VISIBLE, attention=True, dynamics=True, obs_hist_len=2).train(60).save("run")
    assert main(["play", "run", "--video", "a.gif", "--episodes", "1", "--overlay", "bonus", "attention", *IMPORT]) == 0
    with Image.open("a.gif") as gif:
        assert (gif.n_frames, gif.info["duration"], gif.height) == (10, 100, 240)
        assert gif.width / gif.height == pytest.approx(432 / (432 + STRIP_HEIGHT), abs=0.01)


def test_attention_is_drawn_where_its_position_looks():
    agent, maps = make(AgentRND, Drift, attention=True), np.zeros((1, 8, 3, 3), np.float32)
    maps[..., 0, 1] = 1
    agent.model.attention_maps = lambda obs: [agent.model.ops.to_float(maps)]
    picture = Overlays(agent, ["attention"])(
        np.zeros((72, 108, 3), np.uint8), {"obs": np.zeros((1, 1, 36, 36))}, None, True
    )
    assert picture[20, :, 0].argmax() == 3 * 18 and picture[21:, 54, 0].argmin() + 21 == 2 * 18


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "no display"),
        ("--video a.avi", "should end in"),
        ("--video a.mp4 --overlay bonus", "this is ppo"),
        ("--video a.mp4 --record a.npz", "not allowed with"),
        ("--video a.mp4 --env bench.envs:Drift", "render_mode"),
    ],
)
def test_what_cannot_be_shown_is_refused(flags, message, monkeypatch, capsys):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("sys.platform", "linux")
    make(AgentPPO, VISIBLE).save("run")
    assert main(["play", "run", *flags.split(), *IMPORT]) == 2 and message in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == ["run"]


@pytest.mark.parametrize("flags", [[], ["--overlay", "bonus"]])
def test_an_environment_without_a_window_of_its_own_gets_one(flags, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    shown = []
    monkeypatch.setattr("pygame.display.flip", lambda: shown.append(1))
    make(AgentRND, VISIBLE).train(40).save("run")
    assert main(["play", "run", "--episodes", "1", *flags, *IMPORT]) == 0 and len(shown) == 10


@pytest.mark.parametrize("renderer", [pytest.param(None, marks=pytest.mark.slow), "disable"])
def test_mujoco_is_filmed_without_a_display_or_the_package_is_named(renderer, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.setenv("MUJOCO_GL", renderer) if renderer else monkeypatch.delenv("MUJOCO_GL", raising=False)
    make(AgentDDPG, "Reacher-v4", max_episode_steps=4).save("run")
    done = run_python("-m", "rltf", "play", "run", "--video", "a.mp4", "--episodes", 1)
    if done.returncode or renderer:
        assert done.returncode == 2 and "apt install" in done.stderr and not Path("a.mp4").exists()
    else:
        assert done.stderr == "" and frames_of("a.mp4")[0].std(axis=(1, 2, 3)).min() > 10
