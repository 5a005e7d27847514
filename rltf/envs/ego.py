"""The ego view: a second image, cropped around the agent."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rltf.envs.atari import game_of, is_emulated, locate_in_montezuma
from rltf.envs.names import import_object
from rltf.envs.settings import EnvSettings
from rltf.errors import UsageError, label
from rltf.settings import Widths, setting
from rltf.spaces.images import ImageTransform, channel_last_shape, find_image_axes

FRAME, EGO = "frame", "ego"
VIEW_SIZE = (30, 51)

Locate = Callable[[Any], tuple[float, float]]


class EgoSettings(EnvSettings):
    """Ego view"""

    code_settings = (*EnvSettings.code_settings, "locate")

    ego: bool = setting(False, "the policy also sees a view cropped around the agent", fixed="network")
    ego_crop: Widths = setting(
        (60, 102),
        "height and width of the ego view's crop",
        min_length=2,
        max_length=2,
        needs={"ego": [True]},
        fixed="network",
        sizes="factor",
    )
    locate: str = setting(
        "",
        "module:function that takes the environment and gives the agent's row and column; built in for Montezuma",
        needs={"ego": [True]},
    )

    def own_wrappers(self, objects: Mapping[str, Any]) -> list[Callable[..., Any]]:
        if not self.ego:
            if "locate" in objects:
                raise UsageError(f"locate has no effect while {label('ego')} is False")
            return []
        locate = objects.get("locate") or (import_object(self.locate) if self.locate else None)
        return [functools.partial(EgoView, locate=locate, crop=self.ego_crop)]

    @property
    def view_key(self) -> str | None:
        return EGO if self.ego else None


class EgoView(gymnasium.ObservationWrapper):
    """Observations become {"frame": as before, "ego": the crop, resized to 30x51}. Past the edge, a crop is black.

    `locate(env)` returns the agent's row and column in the image, or in an Atari game, on the unprocessed screen.
    """

    def __init__(self, env: gymnasium.Env, locate: Locate | None = None, crop: tuple[int, ...] = (60, 102)) -> None:
        super().__init__(env)
        space: Any = env.observation_space
        if not (axes := find_image_axes(space)):
            raise UsageError(f"{label('ego')} needs observations that are an image, not {space}")
        if locate is None and game_of(env) != "montezuma_revenge":
            raise UsageError(f"{label('ego')} needs {label('locate')}, a function that finds the agent in the image")
        if locate is not None and not callable(locate):
            raise UsageError(f"locate must be a function or module:function, not {locate!r}")
        self._locate, self._crop, self._axes = locate or locate_in_montezuma, crop, axes
        self._ale = env.get_wrapper_attr("ale") if is_emulated(env) else None
        view: Any
        if self._ale:
            view = spaces.Box(0, 255, (*VIEW_SIZE, 1), np.uint8)
        else:
            shape = (*VIEW_SIZE, channel_last_shape(space.shape, axes)[2])
            dtype = np.uint8 if space.dtype in (np.uint8, np.bool_) else np.float32
            view = spaces.Box(min(float(space.low.min()), 0), float(space.high.max()), shape, dtype)
        self.observation_space, self._dtype = spaces.Dict({FRAME: space, EGO: view}), view.dtype

    def observation(self, observation: Any) -> dict[str, Any]:
        if self._ale:
            image = self._ale.getScreenGrayscale()[..., None]
        else:
            image = ImageTransform()(np.asarray(observation, self._dtype), self._axes)
        found = self._locate(self.env)
        if np.shape(found) != (2,) or not np.isfinite(found).all():
            raise UsageError(f"locate must give a row and a column, not {found!r}")
        centre = [round(float(coordinate)) for coordinate in found]
        rows, columns = (at - side // 2 + np.arange(side) for at, side in zip(centre, self._crop, strict=True))
        inside = ((rows >= 0) & (rows < len(image)))[:, None] & (columns >= 0) & (columns < image.shape[1])
        crop = image.take(rows, axis=0, mode="clip").take(columns, axis=1, mode="clip") * inside[..., None]
        return {FRAME: observation, EGO: ImageTransform(VIEW_SIZE)(crop, (0, 1, 2))}
