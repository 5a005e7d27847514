"""Plays an agent's policy on its evaluation environment, leaving training untouched."""

import functools
from collections.abc import Callable

from rltf.agents.core.algorithm import Algorithm
from rltf.agents.core.collector import Collector
from rltf.agents.core.environments import Environments
from rltf.agents.core.evaluation import DEFAULT_STEP_LIMIT, Evaluation, Moment, OnStep, choose_step_limit, run_episodes
from rltf.agents.core.setup import Setup
from rltf.agents.core.signals import exit_is_failure
from rltf.agents.core.threads import one_blas_thread
from rltf.envs.base import Envs
from rltf.envs.source import SHARING
from rltf.monitoring.console import Console
from rltf.settings import check_count, label
from rltf.streams import Streams


class Evaluator:
    def __init__(
        self, algorithm: Algorithm, setup: Setup, collector: Collector, environments: Environments, console: Console
    ) -> None:
        self._algorithm, self._setup, self._collector = algorithm, setup, collector
        self._config, self._environments, self._console = setup.config, environments, console

    @exit_is_failure("in an evaluation")
    def run(
        self,
        episodes: int,
        seed: int | None = None,
        deterministic: bool = True,
        stopping: Callable[[], bool] = bool,
        on_step: OnStep | None = None,
        on_episode: Callable[[list[Moment]], None] | None = None,
        default_limit: int = DEFAULT_STEP_LIMIT,
    ) -> Evaluation:
        """`default_limit` ends episodes if neither `eval_step_limit` nor the environment sets a limit."""
        config = self._config
        episodes = check_count("episodes", episodes, least=1)
        streams = Streams(config.seed if seed is None else check_count("seed", seed, least=0)).child("evaluation")
        policy = functools.partial(self._algorithm.act, rng=None if deterministic else streams.generator("actions"))
        wrapper_states = self._collector.wrapper_states()

        def play(envs: Envs) -> Evaluation:
            with one_blas_thread(), envs.visiting(wrapper_states):
                return run_episodes(
                    envs,
                    self._algorithm.action_type(envs.action_space),
                    policy,
                    episodes,
                    streams,
                    step_limit=config.eval_step_limit or choose_step_limit(envs, default_limit),
                    obs_hist_len=config.obs_hist_len,
                    state_size=config.state_size,
                    stopping=stopping,
                    on_step=on_step,
                    on_episode=on_episode,
                )

        envs = self._environments.training if self._setup.single_env else self._environments.evaluation
        if SHARING in envs.notes:
            self._console.note(envs.notes[SHARING])
        moves_training = self._setup.single_env or self._environments.may_share_world
        evaluation = self._collector.borrow(lambda _: play(envs)) if moves_training else play(envs)
        if evaluation.cut_short:
            why = "" if config.eval_step_limit else ", since no time limit ended them"
            self._console.note(
                f"Evaluation episodes were ended after {evaluation.step_limit:,} steps{why}; "
                f"{label('eval_step_limit')} sets that length."
            )
        return evaluation
