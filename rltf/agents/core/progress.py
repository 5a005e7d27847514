"""Where a run is."""

import dataclasses

from rltf.agents.core.callbacks import Callbacks
from rltf.distributed import world
from rltf.envs.episodes import Episode
from rltf.state import Stateful


class Progress(Stateful):
    """The loop's own state. `Training` moves it on, and the other parts read it."""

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
        self._n_envs, self._ranks, self.callbacks = n_envs, world(), Callbacks()
        self.step = 0  # of all ranks, as of the last hand-over
        self.unsettled = 0  # of those, the steps that a checkpoint from inside a round holds without their hand-over
        self.own_steps = 0  # this rank's share of those
        self.rows_seen = 0  # of the store, as of the last hand-over
        self.loaded_schedule_steps = 0  # of the run that the model came from, until `train` has reported a change
        self.target = 0  # train(steps=N) adds to it, so two calls end where one would
        self.last_eval = self.last_log = self.last_save = 0
        self.next_eval = 0  # Periodic evaluations before this step are skipped, to pay for a long one.
        self.longest_episode = 0  # of those that training has finished

    def step_at(self, own_steps: int) -> int:
        """The run's step inside a round, when this rank has taken that many. The other ranks are taken to keep pace."""
        return self.step + (own_steps - self.own_steps) * self._ranks.size

    def for_the_run(self, episode: Episode) -> Episode:
        """One of this round's episodes, with its step and its environment counted over all ranks."""
        ranks = self._ranks
        if ranks.size == 1:
            return episode
        step, env = self.step_at(episode.step) - (ranks.size - 1 - ranks.rank), episode.env + ranks.rank * self._n_envs
        return dataclasses.replace(episode, step=step, env=env, test=episode.test or not ranks.trains)
