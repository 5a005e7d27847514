"""Makes Atari games with the preprocessing of Mnih et al. 2015."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import AtariPreprocessing

from rltf.errors import UsageError
from rltf.state import State

# Frame stacking and reward clipping are done by the replay buffer, not by wrappers.
ATARI_SETTINGS = {"obs_hist_len": 4, "clip_rewards": True}
ROOM_ADDRESSES = {"montezuma_revenge": 3, "pitfall": 1}  # in the console's RAM


def register_games() -> bool:
    """Import ale-py, which registers its ids, and return whether it is installed."""
    try:
        import ale_py
    except ImportError:
        return False
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    return True


def is_atari(env_id: str) -> bool:
    spec = gymnasium.registry.get(env_id.rpartition(":")[2])
    return spec is not None and spec.entry_point == "ale_py.env:AtariEnv"


def is_emulated(env: Any) -> bool:
    """Return whether `env` is a single Atari game. ale-py's vector environment does its own preprocessing."""
    return type(getattr(env, "unwrapped", env)).__module__ == "ale_py.env"


def make_atari(env_id: str, **keywords: Any) -> gymnasium.Env:
    """Make a game with up to 30 no-op starts, a frame skip of 4 that max-pools the last two, and 84x84 grayscale.

    Rewards are the true score, and a lost life does not end the episode. The id decides on sticky actions.
    """
    if keywords.get("obs_type", "grayscale") != "grayscale":
        raise UsageError("Atari preprocessing gives grey images; for another obs_type, add --no-atari-preprocessing")
    register_games()
    options = {"disable_env_checker": True, **keywords, "frameskip": 1, "obs_type": "grayscale"}
    env = Emulator(gymnasium.make(env_id, **options))
    can_wait = not keywords.get("continuous") and env.get_wrapper_attr("get_action_meanings")()[0] == "NOOP"
    game = AtariPreprocessing(env, 30 if can_wait else 0, keywords.get("frameskip", 4))
    env.unwrapped._obs_type = "ram"  # type: ignore[attr-defined]  # The wrapper reads the screen itself, half as often.
    return Rooms(game, ROOM_ADDRESSES[game_of(env)]) if game_of(env) in ROOM_ADDRESSES else game


def game_of(env: Any) -> str:
    return env.unwrapped._game if is_emulated(env) else ""


def frame_rate(env: Any) -> float:
    """Return the number of environment steps per second when the game runs in real time."""
    own = env.get_wrapper_attr("frame_skip") if env.has_wrapper_attr("frame_skip") else 1
    skips = env.unwrapped._frameskip  # a number, or the ends of a range to draw from
    return 60 / own / float(np.mean(range(*skips) if isinstance(skips, tuple) else skips))


def locate_in_montezuma(env: Any) -> tuple[int, int]:
    """Return the screen row and column of the player's centre, read from the console's RAM."""
    x, height = env.unwrapped.ale.getRAM()[42:44].tolist()
    return 318 - height, x + 3


class Rooms(gymnasium.Wrapper):
    """Reports the set of rooms visited in this episode as `info["rooms"]`."""

    def __init__(self, env: gymnasium.Env, address: int) -> None:
        super().__init__(env)
        self._ale, self._address = env.get_wrapper_attr("ale"), address
        self._visited: frozenset[int] = frozenset()

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**options)
        self._visited = frozenset()
        return observation, self._with_rooms(info)

    def step(self, action: Any) -> Any:
        *outcome, info = self.env.step(action)
        return *outcome, self._with_rooms(info)

    def _with_rooms(self, info: dict[str, Any]) -> dict[str, Any]:
        self._visited |= {int(self._ale.getRAM()[self._address])}
        return info | {"rooms": self._visited}


class Emulator(gymnasium.Wrapper):
    """Checkpoints the emulator's state. A replay must start from it, since it holds the game's random generator."""

    def state_dict(self) -> State:
        return {"emulator": self.get_wrapper_attr("ale").cloneState(include_rng=True).serialize()}

    def load_state_dict(self, state: State) -> None:
        import ale_py

        self.get_wrapper_attr("ale").restoreState(ale_py.ALEState(state["emulator"]))
