"""Plays a policy on a run's evaluation environment, leaving training untouched."""

import contextlib
import functools
from collections.abc import Callable

from rltf.agents.core.collector import Collector
from rltf.agents.core.environments import Environments
from rltf.agents.core.evaluation import (
    DEFAULT_STEP_LIMIT,
    Evaluation,
    OnStep,
    RecordedStep,
    choose_step_limit,
    run_episodes,
)
from rltf.agents.core.setup import Setup
from rltf.agents.core.signals import exit_is_failure
from rltf.agents.core.threads import one_blas_thread
from rltf.envs.source import SHARING
from rltf.errors import label
from rltf.monitoring.console import Console
from rltf.policies.policy import Policy
from rltf.settings import check_count
from rltf.state import State
from rltf.streams import RandomStreams


class Evaluator:
    """It needs no model. `training` is an agent's collector, or else the states of a checkpoint's wrappers."""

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
        stopping: Callable[[], bool] = bool,
        on_step: OnStep | None = None,
        on_episode: Callable[[list[RecordedStep]], None] | None = None,
        limits: tuple[int, int] = (DEFAULT_STEP_LIMIT, DEFAULT_STEP_LIMIT),
    ) -> Evaluation:
        """`limits` act if neither `eval_step_limit` nor the environment sets one.

        If an episode outlasts the first, all are played again with the second, if that is lower.
        """
        config, training = self.setup.config, self._training
        episodes = check_count("episodes", episodes, least=1)
        streams = RandomStreams(config.seed if seed is None else check_count("seed", seed, least=0)).child("evaluation")
        envs = self.environments.training if self.setup.single_env else self.environments.evaluation
        if SHARING in envs.notes:
            self._console.note(envs.notes[SHARING])
        with contextlib.ExitStack() as stack:
            wrapper_states = training.wrapper_states() if isinstance(training, Collector) else training
            if isinstance(training, Collector) and (moved := self.environments.watch_training(envs)):
                stack.enter_context(training.lending_environments(moved))
            stack.enter_context(one_blas_thread())
            stack.enter_context(envs.using_wrapper_states(wrapper_states))
            actions = self.environments.action_type(envs.action_space)
            play = functools.partial(run_episodes, envs, actions, self.policy, episodes, streams, stopping=stopping)
            play = functools.partial(play, deterministic=deterministic, on_step=on_step, on_episode=on_episode)
            first, second = (config.eval_step_limit or choose_step_limit(envs, limit) for limit in limits)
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
