"""The settings that say which environments to make."""

from typing import Literal

from rltf.settings import Count, Keywords, Names, Settings, setting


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
    render: Literal["none", "train", "eval", "both"] = setting("none", "show the first environment in a window")
