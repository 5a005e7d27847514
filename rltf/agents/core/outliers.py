"""Tells the user of readings and rewards that lie far outside all others, which are often a sensor's faults."""

import numpy as np

from rltf.distributed import world
from rltf.memory import SKIPPED, Store
from rltf.monitoring.console import Console
from rltf.policies.encoder import Encoder
from rltf.policies.running import RECURRING, RewardLimit

DEVIATIONS = 1000
MOST_NAMED = 5
REWARD = "the reward"


class OutlierNotes:
    """Names the first outlier of each feature, and of the reward."""

    def __init__(self, console: Console) -> None:
        self._note = console.note_own
        self._named: set[str] = set()

    def check(self, store: Store, rows: range, step: int, encoder: Encoder, rewards: RewardLimit | None) -> None:
        """Look through these rows, which follow the run's `step` and which the statistics have taken in."""
        if len(self._named) >= MOST_NAMED or not rows:
            return
        reward, end = (column.ravel() for column in store.effects_of(rows.start, rows.stop))
        # Until the limit has seen three occasions, these rows show what is usual.
        usual = rewards and (rewards.largest[0] or np.sort(np.abs(reward))[-RECURRING:][0])
        cells = np.flatnonzero(np.abs(reward) > RewardLimit.PRIZE_CAP * usual)[:1].tolist() if usual else []
        found = [(cell, REWARD, float(reward[cell])) for cell in cells]
        for cell, name, value in found + encoder.outliers(store.frames_of(rows.start, rows.stop), DEVIATIONS):
            if name not in self._named and len(self._named) < MOST_NAMED:
                self._named.add(name)
                at = step + world().size * np.count_nonzero(end[: cell + (name == REWARD)] != SKIPPED)
                treatment = "is capped for learning" if name == REWARD else "sets no scale"
                self._note(
                    f"At step {at:,}, {name} was {value:g}, far beyond its other values. "
                    f"Unless that recurs, it {treatment}."
                )
