"""Renders a policy's episodes, to a video or a window."""

import contextlib
import ctypes.util
import math
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rltf.agents import Agent
from rltf.agents.core.evaluation import Evaluation, Evaluator
from rltf.backend import muted_stderr
from rltf.envs.atari import frame_rate, is_emulated
from rltf.envs.base import EnvBatch
from rltf.errors import RunError, UsageError, import_extra
from rltf.files import output_file, require_new_file
from rltf.spaces import Frames
from rltf.workflows.overlays import Overlays

CODECS = {".mp4": "vp09", ".webm": "VP90", ".gif": ""}  # Browsers play VP9, and OpenCV's wheel cannot write H.264.
LEAST_HEIGHT = 400  # Smaller images are enlarged by a whole factor.
GIF_RATE, GIF_HEIGHT = 25, 240

Show = Callable[[np.ndarray, float], None]  # takes an RGB image and the frame rate


def has_display() -> bool:
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER")))


def choose_renderer() -> None:
    """Without a display, tell MuJoCo which library to draw with. It reads that once, when it is imported."""
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        find = ctypes.util.find_library
        has_egl = find("EGL") and (find("EGL_mesa") or find("EGL_nvidia"))
        os.environ.setdefault("MUJOCO_GL", "egl" if has_egl else "disable")


def check_video_path(path: Path) -> None:
    if path.suffix.lower() not in CODECS:
        raise UsageError(f"{path} should end in {', '.join(CODECS)}")
    require_new_file(path)


def film(agent: Agent | Evaluator, show: Show, painter: Overlays | None = None, **options: Any) -> Evaluation:
    """Play episodes as `agent.evaluate` does with these `options`. The agent must have been made with render="film"."""
    envs = agent.environments.evaluation
    env = next(iter(envs.envs), None)  # None if it is in a worker process
    if env and os.environ.get("MUJOCO_GL") == "disable" and hasattr(env.unwrapped, "mujoco_renderer"):
        raise UsageError("without a display, MuJoCo needs a library to draw with: run `apt install libegl1`")
    metadata = env.metadata if env else envs.get_attr("metadata")[0]
    rate = frame_rate(env) if is_emulated(env) else metadata.get("render_fps") or 30

    def on_step(envs: EnvBatch, stacks: Frames, actions: np.ndarray) -> None:
        try:
            image = envs.call("render")[0]
        except NotImplementedError:
            image = None
        if image is None or np.ndim(image) != 3 or np.shape(image)[2] != 3:
            raise UsageError('the environment\'s render() must give an RGB array when its render_mode is "rgb_array"')
        factor = math.ceil(LEAST_HEIGHT / len(image))
        image = np.asarray(image, np.uint8).repeat(factor, axis=0).repeat(factor, axis=1)
        show(painter(image, stacks, actions, first=not envs.lengths[0]) if painter else image, rate)

    return agent.evaluate(on_step=on_step, **options)


@contextlib.contextmanager
def video(path: Path) -> Iterator[Show]:
    """Yield a function that adds an image to the video. The file appears only when it is complete."""
    check_video_path(path)
    with (_gif if path.suffix.lower() == ".gif" else _vp9)(path) as show:
        yield show


@contextlib.contextmanager
def window() -> Iterator[Show]:
    pygame = import_extra("pygame", "render")
    clock = pygame.time.Clock()

    def show(image: np.ndarray, rate: float) -> None:
        screen = pygame.display.get_surface() or pygame.display.set_mode(image.shape[1::-1])
        pygame.surfarray.blit_array(screen, image.swapaxes(0, 1))
        pygame.display.flip()
        if pygame.event.get(pygame.QUIT):
            raise KeyboardInterrupt
        clock.tick(rate)

    try:
        yield show
    finally:
        pygame.display.quit()


@contextlib.contextmanager
def _vp9(path: Path) -> Iterator[Show]:
    import cv2

    writer, size = cv2.VideoWriter(), list[int]()
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, f"film{path.suffix.lower()}")

        def show(image: np.ndarray, rate: float) -> None:
            if not size:
                size.extend(side + side % 2 for side in image.shape[1::-1])
                with muted_stderr():  # FFmpeg complains of the tag in WebM, and then does the right thing.
                    opened = writer.open(str(draft), cv2.VideoWriter.fourcc(*CODECS[draft.suffix]), rate, size)
                if not opened:
                    raise RunError(f"this build of OpenCV cannot write {draft.suffix}; a .gif needs no codec")
            writer.write(cv2.resize(image[..., ::-1], size))

        try:
            yield show
        finally:
            writer.release()
        with output_file(path) as file, draft.open("rb") as source:
            shutil.copyfileobj(source, file)


@contextlib.contextmanager
def _gif(path: Path) -> Iterator[Show]:
    """Write a small GIF, skipping frames to stay within the frame rate that browsers show."""
    pillow, kept, rates = import_extra("PIL.Image", "plot"), list[Any](), list[float]()

    def show(image: np.ndarray, rate: float) -> None:
        if len(rates) % math.ceil(rate / GIF_RATE) == 0:
            kept.append(pillow.fromarray(image))
            kept[-1].thumbnail((4 * GIF_HEIGHT, GIF_HEIGHT))
        rates.append(rate / math.ceil(rate / GIF_RATE))

    yield show
    with output_file(path) as file:
        kept[0].save(file, "GIF", save_all=True, append_images=kept[1:], duration=1000 / rates[0], loop=0)
