"""Whole episodes with a fixed policy."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from gymnasium.wrappers import TimeLimit

from rltf.envs.base import EnvBatch
from rltf.envs.episodes import Episode
from rltf.envs.layers import layers_of
from rltf.errors import RunError
from rltf.monitoring.statistics import info_means
from rltf.policies.history import History, remember
from rltf.policies.policy import Policy
from rltf.spaces.actions import ActionSpec
from rltf.spaces.observations import Frames
from rltf.streams import RandomStreams

RECENT_STEPS = 256
DEFAULT_STEP_LIMIT = 30_000  # for an environment without a time limit; an Atari game lasts up to 27,000 steps

OnStep = Callable[[EnvBatch, Frames, np.ndarray], None]  # the environments, their stacks, and the actions chosen


class Abandoned(Exception):
    """An evaluation was given up, because the run is stopping."""


class RecordedStep(NamedTuple):
    """One step of one environment: what it showed, and the action and reward that followed."""

    frames: Frames
    action: np.ndarray
    reward: float


@dataclass(frozen=True)
class Evaluation:
    returns: list[float]
    lengths: list[int]
    info: dict[str, float]  # means over the episodes, by column name
    cut_short: int = 0  # episodes that the step limit ended
    recent: list[tuple[Frames, np.ndarray]] = field(default_factory=list, repr=False, compare=False)  # stacks, actions
    step_limit: int | None = field(default=None, compare=False)  # None if it was left to the environment's time limit

    @property
    def return_mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def return_std(self) -> float:
        return float(np.std(self.returns))

    @property
    def length_mean(self) -> float:
        return float(np.mean(self.lengths))

    @property
    def scores(self) -> dict[str, float]:
        returns = {"return_mean": self.return_mean, "return_std": self.return_std}
        return returns | {"length_mean": self.length_mean, **self.info}


def choose_step_limit(envs: EnvBatch, default: int) -> int | None:
    """None if a time limit surely ends the episodes. Else `default`, or more to reach a time limit that may."""
    if envs.time_limit:
        return None
    layers = (layer for env in envs.envs[:1] for layer in layers_of(env) if isinstance(layer, TimeLimit))
    return max(default, min(max((layer._max_episode_steps for layer in layers), default=0), DEFAULT_STEP_LIMIT))


def run_episodes(
    envs: EnvBatch,
    actions: ActionSpec,
    policy: Policy,
    episodes: int,
    streams: RandomStreams,
    *,
    step_limit: int | None,
    until_cut: bool = False,
    deterministic: bool = True,
    stopping: Callable[[], bool] = bool,
    on_step: OnStep | None = None,
    on_episode: Callable[[list[RecordedStep]], None] | None = None,
) -> Evaluation:
    """Each environment plays a fixed share of the episodes, so that short ones are not over-counted.

    With `until_cut`, no more are played once `step_limit` has ended one.
    """
    owed = [(episodes + envs.count - 1 - index) // envs.count for index in range(envs.count)]
    finished: list[Episode] = []
    recent: deque[tuple[Frames, np.ndarray]] = deque(maxlen=max(RECENT_STEPS // envs.count, 1))
    history: History = None
    moments: list[list[RecordedStep]] = [[] for _ in owed]
    cut_short, rng = 0, None if deterministic else streams.generator("actions")
    envs.restart(streams)
    envs.steps, envs.finished = 0, []
    while any(owed) and not (until_cut and cut_short):
        if stopping():
            raise Abandoned
        try:
            frames = {name: frame.copy() for name, frame in envs.observe().items()}
            starts = [length == 0 for length in envs.lengths]
            stacks = policy.push(history, frames, starts)
            chosen, state = policy.act(stacks, rng)
            history = remember(stacks, state)
            recent.append((stacks, chosen))
            if on_step:
                on_step(envs, stacks, chosen)
            effects = envs.step(actions.to_env(chosen))
        except RunError as error:
            raise RunError(f"in an evaluation, {error}") from None
        for index, effect in enumerate(effects if on_episode else ()):
            if effect:
                own = {name: frame[index] for name, frame in frames.items()}
                moments[index].append(RecordedStep(own, actions.to_env(chosen)[index], effect.reward))
        if step_limit and max(envs.lengths) >= step_limit:
            for index, effect in enumerate(effects):
                if effect and envs.lengths[index] >= step_limit:
                    envs.finish(index, effect.info)
                    cut_short += owed[index] > 0
            envs.restart(streams.child("after a cut", envs.steps))  # Some vector environments reset only as a whole.
        for episode in envs.finished:
            if owed[episode.env]:
                owed[episode.env] -= 1
                finished.append(episode)
                if on_episode:
                    on_episode(moments[episode.env][-episode.length :])
            moments[episode.env] = []
        envs.finished.clear()
    returns, lengths = [episode.return_ for episode in finished], [episode.length for episode in finished]
    info = info_means(episode.info for episode in finished)
    return Evaluation(returns, lengths, info, cut_short, list(recent), step_limit)
