"""Steps a user's Gymnasium vector environment, in any of the three autoreset modes."""

import contextlib
import random
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import iterate

from rltf.envs.base import EnvBatch, ReplayFailure, StepResult
from rltf.envs.episodes import as_reward, require_order
from rltf.envs.global_streams import GlobalStreams
from rltf.envs.layers import Attributes, copy_states, layers_of, load_states, stateful_parts
from rltf.envs.settings import EnvSettings
from rltf.errors import UsageError
from rltf.streams import RandomStreams

# Where Gymnasium 1, Gymnasium 0.29 and Stable-Baselines3 keep the last observation of an episode in same-step mode.
_FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation")


class VectorEnvs(EnvBatch):
    def __init__(self, env: VectorEnv, streams: RandomStreams, settings: EnvSettings, owned: bool) -> None:
        self._mode = _declared_mode(env)
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space, settings, owned)
        self.env, self.envs = env, [env]
        if isinstance(env.unwrapped, AsyncVectorEnv) and self._mode is AutoresetMode.NEXT_STEP:
            if not env.unwrapped.shared_memory:
                self.close()
                raise UsageError(
                    "without shared memory, an AsyncVectorEnv in next-step mode resets again after a reset; make it "
                    "with shared_memory=True or another autoreset_mode"
                )
            if type(env) is AsyncVectorEnv:
                self._mode = AutoresetMode.DISABLED  # A masked reset pre-empts its own, and no step is spent on it.
        self._streams = GlobalStreams(waits=not settings.on_hardware)  # for all its environments in this process
        self._attributes = Attributes(layers_of(env))
        if type(env.unwrapped).__module__.startswith("ale_py."):
            self.notes["reward"] = "Unless it is made with reward_clipping=False, ale_py clips the logged scores too."
        self._seeds: list[int] | None = None
        self._first: list[tuple[Any, dict[str, Any]]] = []  # In same-step mode, the results of the autoresets.
        self._resetting: set[int] = set()  # In next-step mode, the environments whose next step is their reset.
        self.restart(streams)

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        if hasattr(self.env.unwrapped, "call"):
            return self.env.unwrapped.call(name, *args, **kwargs)
        found = self._attributes.get(name)  # It simulates all its environments at once, and they share this.
        return (found(*args, **kwargs) if callable(found) else found,) * self.count

    def set_attr(self, name: str, value: Any) -> None:
        if hasattr(self.env.unwrapped, "set_attr"):
            self.env.unwrapped.set_attr(name, [value] * self.count)
        else:
            self._attributes.set(name, value)
        self._assigned.add(name)

    def close(self) -> None:
        if self.owned:
            with contextlib.suppress(OSError, EOFError):  # Its workers may have died of a Ctrl-C.
                self.env.close()

    def _seed(self, seeds: dict[int, int]) -> None:
        if seeds:  # All of them: no vector environment is replayed in part.
            self._seeds = list(seeds.values())
            self._streams.seed(self._seeds[0])

    def _reset(self, indices: list[int]) -> None:
        if self._seeds is not None:
            separate = isinstance(self.env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
            seed: Any = self._seeds if separate else self._seeds[0]
            if isinstance(self.env.unwrapped, AsyncVectorEnv):
                self.env.unwrapped.set_attr("_global_seed", list(map(_GlobalSeed, self._seeds)))
            first = self._reset_rows(seed=seed)
            self._seeds, self._resetting = None, set()
        elif self._mode is AutoresetMode.DISABLED:
            first = self._reset_rows(options={"reset_mask": np.isin(np.arange(self.count), indices)})
        elif self._mode is AutoresetMode.SAME_STEP:
            first = self._first
        else:
            self._resetting = set(indices)
            return
        for index in indices:
            self.observations.write(*first[index], self.frames, index)

    def _step(self, actions: np.ndarray, group: range) -> list[StepResult | None]:
        batch, rewards, terminated, truncated, infos = self._streams.step(self.env.step, actions)
        if np.asarray(terminated).dtype != bool:
            for outcome in zip(rewards, terminated, truncated, strict=True):
                require_order(*outcome)
        self._first = self._rows(batch, infos)
        results: list[StepResult | None] = []
        for index, (observation, info) in enumerate(self._first):
            if terminated[index] or truncated[index]:
                observation, info = self._ending(observation, info)
            self.observations.write(observation, info, self.frames, index, terminated[index])
            result = StepResult(as_reward(rewards[index]), bool(terminated[index]), bool(truncated[index]), info)
            results.append(None if index in self._resetting else result)
        self._resetting = set()
        return results

    def _ending(self, observation: Any, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Return an episode's last observation and info, and raise if they contradict the declared autoreset mode."""
        key = next((key for key in _FINAL_KEYS if key in info), None)
        if self._mode is AutoresetMode.NEXT_STEP and key == "final_obs":
            raise UsageError(
                f"the vector environment declares AutoresetMode.NEXT_STEP, but its info has {key!r}, as in SAME_STEP; "
                "correct its metadata['autoreset_mode']"
            )
        if self._mode is not AutoresetMode.SAME_STEP:
            return observation, info
        if key is None:
            raise UsageError(
                "the vector environment resets in the step that ends an episode, so its info must hold the last "
                "observation, as 'final_obs' or 'terminal_observation'"
            )
        return info[key], info.get("final_info", info)

    def _reset_rows(self, **options: Any) -> list[tuple[Any, dict[str, Any]]]:
        return self._rows(*self._streams.call(self.env.reset, **options))

    def _rows(self, batch: Any, infos: Any) -> list[tuple[Any, dict[str, Any]]]:
        """Split a batch into each environment's observation and info. `infos` may be a dict of arrays or a list."""
        own = infos if isinstance(infos, list | tuple) else [_row_of(infos, index) for index in self.all]
        return list(zip(iterate(self.env.observation_space, batch), own, strict=True))

    def _snapshot(self) -> Any:
        snapshot = {"started": self.steps > 0, "states": copy_states(stateful_parts(self.env))}
        return snapshot | ({"attributes": assigned} if (assigned := self._attributes.state_dict()) else {})

    def _recover(self, snapshot: Any, replay: bool) -> dict[int, ReplayFailure]:
        if isinstance(snapshot, dict):
            load_states(stateful_parts(self.env), snapshot["states"])
            self._attributes.load_state_dict(snapshot.get("attributes", {}))
            if not snapshot["started"]:
                return {}
        return dict.fromkeys(range(self.count), ReplayFailure("this kind of vector environment cannot be replayed"))


class _GlobalSeed(int):
    """Seeds `np.random` and `random` in the process that unpickles it, as forked workers would all draw alike."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _seed_globals, (int(self),)


def _seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(random.getrandbits(32))


def _declared_mode(env: VectorEnv) -> AutoresetMode:
    """Return the declared autoreset mode. It is never guessed: a wrong one would silently shift every episode."""
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    try:
        return AutoresetMode(mode)
    except ValueError:
        raise UsageError(
            f"the vector environment {type(env.unwrapped).__name__} does not say when it resets: its "
            f"metadata['autoreset_mode'] is {mode!r}, and must be Gymnasium's AutoresetMode.NEXT_STEP, SAME_STEP or "
            "DISABLED"
        ) from None


def _row_of(infos: dict[str, Any], index: int) -> dict[str, Any]:
    """Extract one environment's info from a dict of arrays, in which `_key` says which environments gave `key`."""
    return {
        key: _row_of(value, index) if isinstance(value, dict) else value[index]
        for key, value in infos.items()
        if not (str(key).startswith("_") and key[1:] in infos)
        and (isinstance(value, dict) or np.shape(value))
        and (f"_{key}" not in infos or infos[f"_{key}"][index])
    }
