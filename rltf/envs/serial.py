"""Steps single environments one after another in this process, like Gymnasium's SyncVectorEnv."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from rltf.envs.base import EnvBatch, ReplayFailure, StepResult
from rltf.envs.replayable import ReplayableEnv
from rltf.envs.settings import EnvSettings
from rltf.errors import UsageError
from rltf.spaces.observations import Frames
from rltf.streams import RandomStreams


def require_same_spaces(spaces: list[tuple[gymnasium.Space, gymnasium.Space]]) -> None:
    if any(pair != spaces[0] for pair in spaces):
        raise UsageError("the environments do not all have the same observation and action spaces")


class SerialEnvs(EnvBatch):
    def __init__(
        self,
        envs: Sequence[gymnasium.Env],
        streams: RandomStreams,
        settings: EnvSettings,
        owned: bool,
        frames: Frames | None = None,
    ) -> None:
        """If `frames` is given, observations are written to those arrays, such as a worker's shared memory."""
        require_same_spaces([(env.observation_space, env.action_space) for env in envs])
        super().__init__(len(envs), envs[0].observation_space, envs[0].action_space, settings, owned)
        self.frames = frames or self.frames
        self.envs = list(envs)
        self._members = [
            ReplayableEnv(env, settings, self.observations, self.frames, row) for row, env in enumerate(envs)
        ]
        self.time_limit = self._members[0].time_limit
        self.restart(streams)

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        found = [env.get_wrapper_attr(name) for env in self.envs]
        return tuple(attribute(*args, **kwargs) if callable(attribute) else attribute for attribute in found)

    def set_attr(self, name: str, value: Any) -> None:
        for member in self._members:
            member.note_changes()
            member.attributes.set(name, value)
            member.note_changes()
        self._assigned.add(name)

    def note_changes(self) -> None:
        for member in self._members:
            member.note_changes()

    def close(self) -> None:
        for env in self.envs if self.owned else ():
            env.close()

    def _seed(self, seeds: dict[int, int]) -> None:
        for index, seed in seeds.items():
            self._members[index].seed = seed

    def _reset(self, indices: list[int]) -> None:
        for index in indices:
            self._members[index].reset()

    def _step(self, actions: np.ndarray, group: range) -> list[StepResult | None]:
        members = self._members[group.start : group.stop]
        return [member.step(actions[row, ...]) for row, member in enumerate(members)]

    def _snapshot(self) -> Any:
        return [member.snapshot() for member in self._members]

    def _recover(self, snapshot: Any, replay: bool) -> dict[int, ReplayFailure]:
        if not isinstance(snapshot, list):
            return dict.fromkeys(range(self.count), ReplayFailure("it was saved from a vector environment"))
        failures = [member.recover(saved, replay) for member, saved in zip(self._members, snapshot, strict=True)]
        return {index: failure for index, failure in enumerate(failures) if failure}
