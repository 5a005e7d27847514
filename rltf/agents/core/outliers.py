"""Warns about observations and rewards that lie far outside all others, which often come from a faulty sensor."""

import numpy as np

from rltf.distributed import world
from rltf.memory import SKIPPED, Store
from rltf.monitoring.console import Console
from rltf.policies.encoder import Encoder
from rltf.policies.running import RECURRING, RewardLimit

OUTLIER_STDS = 1000  # An observation is reported if it is this many standard deviations from the mean.
MAX_WARNINGS = 5
REWARD = "the reward"


class OutlierWarnings:
    """Reports the first outlier of each observation feature, and of the reward."""

    def __init__(self, console: Console) -> None:
        self._note = console.note_own
        self._named: set[str] = set()

    def check(self, store: Store, rows: range, step: int, encoder: Encoder, rewards: RewardLimit | None) -> None:
        """Check the rows that were stored after `step`. The running statistics must already include them."""
        if len(self._named) >= MAX_WARNINGS or not rows:
            return
        reward, end = (column.ravel() for column in store.rewards_and_ends(rows.start, rows.stop))
        # Until the reward limit has seen three large rewards, the usual size is taken from these rows.
        usual = rewards and (rewards.largest[0] or np.sort(np.abs(reward))[-RECURRING:][0])
        cells = np.flatnonzero(np.abs(reward) > RewardLimit.PRIZE_CAP * usual)[:1].tolist() if usual else []
        found = [(cell, REWARD, float(reward[cell])) for cell in cells]
        for cell, name, value in found + encoder.outliers(store.frames_of(rows.start, rows.stop), OUTLIER_STDS):
            if name not in self._named and len(self._named) < MAX_WARNINGS:
                self._named.add(name)
                at = step + world().size * np.count_nonzero(end[: cell + (name == REWARD)] != SKIPPED)
                treatment = "is capped for learning" if name == REWARD else "sets no scale"
                self._note(
                    f"At step {at:,}, {name} was {value:g}, far beyond its other values. "
                    f"Unless that recurs, it {treatment}."
                )
