"""Evaluates a policy by playing whole episodes, without affecting training."""

import contextlib
import functools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from gymnasium.wrappers import TimeLimit

from rltf.agents.core.collector import Collector
from rltf.agents.core.environments import Environments
from rltf.agents.core.setup import Setup
from rltf.agents.core.signals import exit_is_failure
from rltf.agents.core.threads import one_blas_thread
from rltf.envs.base import EnvBatch
from rltf.envs.episodes import Episode
from rltf.envs.layers import layers_of
from rltf.envs.source import SHARING
from rltf.errors import RunError, label
from rltf.monitoring.console import Console
from rltf.monitoring.statistics import info_means
from rltf.policies.history import History, remember
from rltf.policies.policy import Policy
from rltf.settings import check_count
from rltf.spaces import Frames
from rltf.state import State
from rltf.streams import RandomStreams

RECENT_STEPS = 256  # how many of its last steps an evaluation keeps, for statistics such as the mean Q-value
DEFAULT_STEP_LIMIT = 30_000  # for an environment without a time limit; an Atari game lasts up to 27,000 steps

OnStep = Callable[[EnvBatch, Frames, np.ndarray], None]  # takes the environments, stacked frames and actions
OnEpisode = Callable[[list["RecordedStep"]], None]


class EvaluationInterrupted(Exception):
    """Raised inside an evaluation when the run is stopping."""


class RecordedStep(NamedTuple):
    """One step of one environment: the observation, and the action and reward that followed."""

    frames: Frames
    action: np.ndarray
    reward: float


@dataclass(frozen=True)
class Evaluation:
    """The result of an evaluation, with a return and a length for each episode."""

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


class Evaluator:
    """Plays a policy on a run's evaluation environment. It needs no model.

    `training` supplies the wrappers' statistics: it is an agent's collector, or the wrapper states from a checkpoint.
    """

    def __init__(
        self, policy: Policy, setup: Setup, environments: Environments, console: Console, training: Collector | State
    ) -> None:
        self.policy, self.setup, self.environments = policy, setup, environments
        self._console, self._training = console, training

    @exit_is_failure("in an evaluation")
    def evaluate(
        self,
        episodes: int,
        seed: int | None = None,
        deterministic: bool = True,
        on_step: OnStep | None = None,
        on_episode: OnEpisode | None = None,
        stopping: Callable[[], bool] = bool,
        limits: tuple[int, int] = (DEFAULT_STEP_LIMIT, DEFAULT_STEP_LIMIT),
    ) -> Evaluation:
        """Play `episodes` episodes. `limits` cap their steps if neither `eval_step_limit` nor the environment does.

        If an episode outlasts the first limit, all are played again with the second, if that is lower.
        """
        config, training = self.setup.config, self._training
        episodes = check_count("episodes", episodes, least=1)
        streams = RandomStreams(config.seed if seed is None else check_count("seed", seed, least=0)).child("evaluation")
        envs = self.environments.training if self.setup.single_env else self.environments.evaluation
        if SHARING in envs.notes:
            self._console.note(envs.notes[SHARING])
        with contextlib.ExitStack() as stack:
            wrapper_states = training.wrapper_states() if isinstance(training, Collector) else training
            if isinstance(training, Collector) and (moved := self.environments.change_detector(envs)):
                stack.enter_context(training.restoring_environments(moved))
            stack.enter_context(one_blas_thread())
            stack.enter_context(envs.using_wrapper_states(wrapper_states))
            play = functools.partial(self._play, envs, episodes, streams, deterministic, on_step, on_episode, stopping)
            first, second = (config.eval_step_limit or _choose_step_limit(envs, limit) for limit in limits)
            evaluation = play(step_limit=first, until_cut=first != second)
            if evaluation.cut_short and first != second:
                evaluation = play(step_limit=second)
        if evaluation.cut_short:
            why = "" if config.eval_step_limit else ", since no time limit ended them"
            self._console.note(
                f"Evaluation episodes were ended after {evaluation.step_limit:,} steps{why}; "
                f"{label('eval_step_limit')} sets that length."
            )
        return evaluation

    def _play(
        self,
        envs: EnvBatch,
        episodes: int,
        streams: RandomStreams,
        deterministic: bool,
        on_step: OnStep | None,
        on_episode: OnEpisode | None,
        stopping: Callable[[], bool],
        step_limit: int | None,
        until_cut: bool = False,
    ) -> Evaluation:
        """Play a fixed share of the episodes in each environment, so that short episodes are not over-counted.

        With `until_cut`, stop as soon as `step_limit` has ended an episode.
        """
        to_env = self.environments.action_type(envs.action_space).to_env
        remaining = [(episodes + envs.count - 1 - index) // envs.count for index in range(envs.count)]
        finished: list[Episode] = []
        recent: deque[tuple[Frames, np.ndarray]] = deque(maxlen=max(RECENT_STEPS // envs.count, 1))
        history: History = None
        trajectories: list[list[RecordedStep]] = [[] for _ in remaining]
        cut_short, rng = 0, None if deterministic else streams.generator("actions")
        envs.restart(streams)
        envs.steps, envs.finished = 0, []
        while any(remaining) and not (until_cut and cut_short):
            if stopping():
                raise EvaluationInterrupted
            try:
                frames = {name: frame.copy() for name, frame in envs.observe().items()}
                starts = [length == 0 for length in envs.lengths]
                stacks = self.policy.push(history, frames, starts)
                chosen, state = self.policy.act(stacks, rng)
                history = remember(stacks, state)
                recent.append((stacks, chosen))
                if on_step:
                    on_step(envs, stacks, chosen)
                results = envs.step(to_env(chosen))
            except RunError as error:
                raise RunError(f"in an evaluation, {error}") from None
            for index, result in enumerate(results if on_episode else ()):
                if result:
                    own = {name: frame[index] for name, frame in frames.items()}
                    trajectories[index].append(RecordedStep(own, to_env(chosen)[index], result.reward))
            if step_limit and max(envs.lengths) >= step_limit:
                for index, result in enumerate(results):
                    if result and envs.lengths[index] >= step_limit:
                        envs.finish(index, result.info)
                        cut_short += remaining[index] > 0
                envs.restart(streams.child("after a cut", envs.steps))  # Some vector envs reset only as a whole.
            for episode in envs.finished:
                if remaining[episode.env]:
                    remaining[episode.env] -= 1
                    finished.append(episode)
                    if on_episode:
                        on_episode(trajectories[episode.env][-episode.length :])
                trajectories[episode.env] = []
            envs.finished.clear()
        returns, lengths = [episode.return_ for episode in finished], [episode.length for episode in finished]
        info = info_means(episode.info for episode in finished)
        return Evaluation(returns, lengths, info, cut_short, list(recent), step_limit)


def _choose_step_limit(envs: EnvBatch, default: int) -> int | None:
    """Return `default`, raised to reach any `TimeLimit` wrapper's limit; None if a time limit surely ends episodes."""
    if envs.time_limit:
        return None
    layers = (layer for env in envs.envs[:1] for layer in layers_of(env) if isinstance(layer, TimeLimit))
    return max(default, min(max((layer._max_episode_steps for layer in layers), default=0), DEFAULT_STEP_LIMIT))
