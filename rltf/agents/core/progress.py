"""The training loop's counters."""

import dataclasses

from rltf.agents.core.callbacks import CallbackList
from rltf.distributed import world
from rltf.envs.episodes import Episode
from rltf.state import Stateful


class Progress(Stateful):
    """The loop's own state. `Training` advances it, and the other parts read it."""

    saved = (
        "step",
        "target",
        "last_eval",
        "last_log",
        "last_save",
        "callbacks",
        "next_eval",
        "longest_episode",
        "unsettled",
        "rows_seen",
    )

    def __init__(self, n_envs: int) -> None:
        self._n_envs, self._ranks, self.callbacks = n_envs, world(), CallbackList()
        self.step = 0  # environment steps of all ranks, at the end of the last round
        self.own_steps = 0  # this rank's share of `step`
        self.unsettled = 0  # steps that a mid-round checkpoint counts in `step`, but the learner has not yet taken in
        self.rows_seen = 0  # rows in the store at the end of the last round
        self.loaded_schedule_steps = 0  # the loaded model's `schedule_steps`, until `train` has reported any change
        self.target = 0  # the step to train to; train(steps=N) adds to it, so two calls end where one would
        self.last_eval = self.last_log = self.last_save = 0
        self.next_eval = 0  # Periodic evaluations before this step are skipped, to make up for a long one.
        self.longest_episode = 0  # the length of the longest finished training episode

    def step_at(self, own_steps: int) -> int:
        """Estimate the run's step inside a round from this rank's `own_steps`, assuming that all ranks keep pace."""
        return self.step + (own_steps - self.own_steps) * self._ranks.size

    def across_ranks(self, episode: Episode) -> Episode:
        """Return one of this round's episodes with its step and its environment index counted over all ranks."""
        ranks = self._ranks
        if ranks.size == 1:
            return episode
        step, env = self.step_at(episode.step) - (ranks.size - 1 - ranks.rank), episode.env + ranks.rank * self._n_envs
        return dataclasses.replace(episode, step=step, env=env, test=episode.test or not ranks.trains)
