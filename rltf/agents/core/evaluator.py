"""Plays an agent's policy on its evaluation environment, leaving training untouched."""

import functools
from collections.abc import Callable

from rltf.agents.core.algorithm import Algorithm
from rltf.agents.core.collector import Collector
from rltf.agents.core.environments import Environments
from rltf.agents.core.evaluation import Evaluation, Moment, OnStep, run_episodes
from rltf.agents.core.setup import Setup
from rltf.agents.core.threads import one_blas_thread
from rltf.envs.base import Envs
from rltf.monitoring.console import Console
from rltf.settings import check_count
from rltf.streams import Streams, seeded_random


class Evaluator:
    def __init__(
        self, algorithm: Algorithm, setup: Setup, collector: Collector, environments: Environments, console: Console
    ) -> None:
        self._algorithm, self._setup, self._collector = algorithm, setup, collector
        self._config, self._environments, self._console = setup.config, environments, console

    def run(
        self,
        episodes: int,
        seed: int | None = None,
        deterministic: bool = True,
        stopping: Callable[[], bool] = bool,
        on_step: OnStep | None = None,
        on_episode: Callable[[list[Moment]], None] | None = None,
    ) -> Evaluation:
        episodes = check_count("episodes", episodes, least=1)
        streams = Streams(self._config.seed if seed is None else check_count("seed", seed, least=0)).child("evaluation")
        policy = functools.partial(self._algorithm.act, rng=None if deterministic else streams.generator("actions"))
        wrapper_states = self._collector.wrapper_states()

        def play(envs: Envs) -> Evaluation:
            with one_blas_thread(), envs.visiting(wrapper_states), seeded_random(streams.seed("random")):
                actions = self._algorithm.action_type(envs.action_space)
                return run_episodes(
                    envs, actions, policy, episodes, streams, self._config, stopping, on_step, on_episode
                )

        if self._setup.single_env:
            evaluation = self._collector.borrow(play)
        else:
            evaluation = play(self._environments.evaluation)
        if evaluation.cut_short:
            self._console.note(
                f"Evaluation episodes were ended after eval_step_limit, {self._config.eval_step_limit:,} steps."
            )
        return evaluation
