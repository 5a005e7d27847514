"""The settings that say which environments to make."""

from typing import Literal

from gymnasium import spaces

from rltf.envs.observations import ObservationSpec
from rltf.envs.pictures import Retouch
from rltf.settings import Count, Keywords, Names, Settings, Widths, setting


class EnvSettings(Settings):
    """Environment"""

    env: str = setting("", "a Gymnasium id, module:ID for one that a module registers, or module:function")
    env_kwargs: Keywords = setting({}, "keyword arguments for the environment, as JSON")
    wrapper: Names = setting((), "wrappers, innermost first, each module:Class or module:Class=JSON")
    max_episode_steps: Count = setting(0, "time limit of an episode; 0 keeps the environment's own", ge=0)
    n_envs: Count = setting(1, "environments stepped side by side", ge=1, le=65_536, fixed="run")
    eval_env: str = setting("", "another environment to evaluate on")
    eval_env_kwargs: Keywords = setting(
        {}, "keyword arguments for evaluation, laid over env_kwargs unless eval_env is given"
    )
    info_keys: Names = setting((), "entries of an episode's last info to log, besides is_success")
    imports: Names = setting((), "modules to import first, and to allow when a run directory names them")
    image_size: Widths = setting((), "resize pictures to this height and width", max_length=2, fixed="network")
    grayscale: bool = setting(False, "turn RGB pictures grey", fixed="network")
    atari_preprocessing: bool = setting(
        True, "for Atari ids: no-op starts, frame skip, 84x84 grey, 4 frames, clipped rewards", fixed="network"
    )
    render: Literal["none", "train", "eval", "both"] = setting("none", "show the first environment in a window")

    @property
    def masks_actions(self) -> bool:
        return False

    def observation_spec(self, observation_space: spaces.Space, action_space: spaces.Space) -> ObservationSpec:
        retouch = Retouch((self.image_size * 2)[:2], self.grayscale) if self.image_size or self.grayscale else None
        masked = int(action_space.n) if self.masks_actions and isinstance(action_space, spaces.Discrete) else 0
        return ObservationSpec(observation_space, retouch, masked)
