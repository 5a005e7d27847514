"""Keeps evaluation to a small share of a run, where there is no time limit and episodes may never end."""

from rltf.agents.core.config import AgentConfig
from rltf.agents.core.evaluation import DEFAULT_STEP_LIMIT, Evaluation
from rltf.envs.atari import is_atari

SHARE = 0.1  # of the steps between two evaluations
SHORTEST_LIMIT = 100
PAUSE = 5  # training steps that must follow each step of an evaluation episode that was cut short


def affordable_limit(config: AgentConfig, longest_episode: int) -> int:
    """The step limit of a run's own evaluations, given the longest episode that its training has finished.

    It is at least twice that length, so that episodes which end by themselves are played whole. It grows by doubling,
    since scores that were cut at different limits cannot be compared.
    """
    another_task = config.eval_env or config.eval_env_kwargs  # whose episodes may be far longer than training's
    if is_atari(config.eval_env or config.env) or (another_task and longest_episode):
        return DEFAULT_STEP_LIMIT
    interval = min(config.eval_freq or config.max_steps, config.max_steps)
    limit = max(int(SHARE * interval / config.eval_episodes), SHORTEST_LIMIT)
    while limit < 2 * longest_episode:
        limit *= 2
    return min(limit, DEFAULT_STEP_LIMIT)


def pause_after(config: AgentConfig, evaluation: Evaluation) -> int:
    """How many steps to train before the next periodic evaluation. A limit that the user chose brings no pause."""
    return 0 if config.eval_step_limit else PAUSE * evaluation.cut_short * (evaluation.step_limit or 0)
