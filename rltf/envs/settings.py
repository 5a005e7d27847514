"""Declares the settings that say which environments to make."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal

import numpy as np
from gymnasium import spaces

from rltf.errors import label
from rltf.machine import require_memory
from rltf.settings import Count, Keywords, Names, Settings, Widths, setting
from rltf.spaces.observations import ObservationSpec, observation_spec


class EnvSettings(Settings):
    """Environment"""

    code_settings: ClassVar[tuple[str, ...]] = ("wrapper",)  # those that name code to wrap around each environment

    env: str = setting("", "a Gymnasium id, module:ID for one that a module registers, or module:function")
    env_kwargs: Keywords = setting({}, "keyword arguments for the environment, as JSON")
    wrapper: Names = setting((), "wrappers, innermost first, each module:Class or module:Class=JSON")
    max_episode_steps: Count = setting(0, "time limit of an episode; 0 keeps the environment's own", ge=0)
    n_envs: Count = setting(1, "environments stepped side by side", ge=1, le=65_536, fixed="run")
    env_workers: Count = setting(0, "processes that share those environments; 0 steps them in this one", ge=0, le=1024)
    env_groups: Count = setting(
        1, "groups of them that take turns, so that one runs while the policy serves another", ge=1
    )
    eval_env: str = setting("", "another environment to evaluate on")
    eval_env_kwargs: Keywords = setting(
        {}, "keyword arguments for evaluation, laid over env_kwargs unless eval_env is given"
    )
    info_keys: Names = setting((), "entries of an episode's last info to log, besides is_success")
    imports: Names = setting((), "modules to import first, and to allow when a run directory names them")
    images: Names = setting(
        ("auto",),
        "the parts of the observation to convolve: auto, none, or their names, each with its axes if wanted: obs:chw",
        min_length=1,
        fixed="network",
    )
    image_size: Widths = setting((), "resize images to this height and width", max_length=2, fixed="network")
    grayscale: bool = setting(False, "convert RGB images to grayscale", fixed="network")
    atari_preprocessing: bool = setting(
        True, "for Atari ids: no-op starts, frame skip, 84x84 grey, 4 frames, clipped rewards", fixed="network"
    )
    render: Literal["none", "train", "eval", "both", "film"] = setting(
        "none", "show the first environment in a window; film is for rltf play, and opens none"
    )

    def named_code(self) -> dict[str, list[str]]:
        """Return the module:Name of each wrapper or other code of the user's, keyed by the setting that names it."""
        named = {name: np.atleast_1d(getattr(self, name)).tolist() for name in self.code_settings}
        return {name: [part.partition("=")[0] for part in parts] for name, parts in named.items()}

    def own_wrappers(self, objects: Mapping[str, Any]) -> list[Callable[..., Any]]:
        """Return the wrappers that the agent itself applies, outside the user's wrappers."""
        return []

    @property
    def on_hardware(self) -> bool:
        """This is true if the environment runs in real time."""
        return False

    @property
    def test_count(self) -> int:
        """This many environments, the last ones, are logged but never trained on."""
        return 0

    @property
    def view_key(self) -> str | None:
        return None

    def observation_spec(self, observation_space: spaces.Space, action_space: spaces.Space) -> ObservationSpec:
        spec = observation_spec(self, observation_space, action_space, self.view_key)
        culprit = label("image_size") if self.image_size else f"the observation space {observation_space}"
        culprit = f"the action space {action_space}" if 2 * spec.masked_actions > spec.nbytes else culprit
        # The environments hold the frames before and after a step, and the last ones of episodes.
        require_memory(3 * self.n_envs * spec.nbytes, "one step", f"shrink {culprit}, or lower {label('n_envs')}")
        return spec


class MaskSettings(EnvSettings):
    """Action masks"""

    action_mask: bool = setting(False, "take only the actions that info['action_mask'] allows", fixed="network")
