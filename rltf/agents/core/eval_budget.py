"""Keeps evaluation to a small share of a run, where there is no time limit and episodes may never end."""

from rltf.agents.core.config import AgentConfig
from rltf.agents.core.evaluation import DEFAULT_STEP_LIMIT, Evaluation
from rltf.agents.core.progress import Progress
from rltf.envs.atari import is_atari

SHARE = 0.1  # of the steps between two evaluations
SHORTEST_LIMIT = 100
SEARCH_SHARE, SHORTEST_SEARCH = 0.25, 2_000  # how long an episode may take to show that it ends: of the run, and steps
PAUSE = 5  # training steps that must follow each step of an evaluation episode that was cut short


def step_limits(config: AgentConfig, progress: Progress) -> tuple[int, int]:
    """Return the step limit that a periodic evaluation tries, and the shorter one for when an episode outlasts it.

    The second is at least twice the longest episode that has ended by itself. It grows by doubling, since scores that
    were cut at different limits cannot be compared. After one evaluation was cut short, it is the only limit.
    """
    another_task = config.eval_env or config.eval_env_kwargs  # whose episodes may be far longer than training's
    if is_atari(config.eval_env or config.env) or (another_task and progress.longest_episode):
        return DEFAULT_STEP_LIMIT, DEFAULT_STEP_LIMIT
    interval = min(config.eval_freq or config.max_steps, config.max_steps)
    limit = max(int(SHARE * interval / config.eval_episodes), SHORTEST_LIMIT)
    while limit < 2 * progress.longest_episode:
        limit *= 2
    first = limit if progress.next_eval else max(limit, int(SEARCH_SHARE * config.max_steps), SHORTEST_SEARCH)
    return min(first, DEFAULT_STEP_LIMIT), min(limit, DEFAULT_STEP_LIMIT)


def account_for(evaluation: Evaluation, config: AgentConfig, progress: Progress) -> None:
    """Record the longest episode. If episodes were cut short, pause the evaluations, unless `eval_freq` was set."""
    if not evaluation.cut_short:
        progress.longest_episode = max(progress.longest_episode, *evaluation.lengths)
    elif not config.eval_step_limit:
        pauses = config.eval_freq == type(config).model_fields["eval_freq"].default
        progress.next_eval = progress.step + pauses * PAUSE * evaluation.cut_short * max(evaluation.lengths)
