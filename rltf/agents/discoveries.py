"""Tracks the best return and the places that a run has reached, and records the episodes that reached them."""

from typing import Any

import numpy as np

from rltf.envs.episodes import Episode
from rltf.memory import RUNNING, SKIPPED
from rltf.spaces import ActionSpec
from rltf.state import Stateful

MAX_SCORES = 10_000  # With continuous rewards, every episode has a distinct return.

Arrays = dict[str, np.ndarray]


class Discoveries(Stateful):
    saved = ("best", "scores", "visited")

    def __init__(self) -> None:
        self.best: float | None = None
        self.scores: set[float] = set()
        self.visited: dict[str, set[Any]] = {}

    def add(self, episode: Episode) -> bool:
        """Record an episode, and return whether it has the best return so far or has visited something new."""
        is_new = self.best is None or episode.return_ > self.best
        if is_new:
            self.best = episode.return_
        if len(self.scores) < MAX_SCORES:
            self.scores.add(episode.return_)
        for key, members in episode.visited.items():
            is_new |= not members <= self.visited.setdefault(key, set())
            self.visited[key].update(members)
        return is_new

    def statistics(self) -> dict[str, float]:
        if self.best is None:
            return {}
        totals = {f"info_{key}_total": len(members) for key, members in self.visited.items()}
        return {"best_return": self.best, "distinct_scores": len(self.scores), **totals}


class EpisodeRecorder(Stateful):
    """Keeps the steps of running episodes, since bonuses are known only after the rollout in which an episode ends."""

    saved = ("wanted", "running", "next_row")

    def __init__(self, actions: ActionSpec) -> None:
        self._actions = actions
        self.forget()

    def forget(self) -> None:
        self.wanted: dict[tuple[int, int], tuple[int, int, int]] = {}  # episodes to save, by (last row, environment)
        self.running: dict[int, Arrays] = {}
        self.next_row = 0

    def want(self, row: int, episode: Episode, env: int) -> None:
        self.wanted[row, env] = episode.step, episode.env, episode.length

    def add(
        self, row: int, action: np.ndarray, reward: np.ndarray, bonus: np.ndarray, end: np.ndarray
    ) -> list[tuple[str, Arrays]]:
        """Add a rollout that begins at `row`, and return the (name, arrays) of the wanted episodes that end in it."""
        if row != self.next_row:
            self.running = {}
        self.next_row, found = row + len(end), []
        for env in range(end.shape[1]):
            actions = self._actions.to_env(action[:, env])
            columns = {"actions": actions, "rewards": reward[:, env], "bonuses": bonus[:, env]}
            for times in np.split(np.arange(len(end)), np.flatnonzero(end[:-1, env] != RUNNING) + 1):
                before = self.running.pop(env, {})
                steps = {
                    name: np.concatenate([before.get(name, part[:0]), part[times]]) for name, part in columns.items()
                }
                if end[times[-1], env] == RUNNING:
                    self.running[env] = steps
                elif end[times[-1], env] != SKIPPED and (key := (row + int(times[-1]), env)) in self.wanted:
                    last_step, index, length = self.wanted[key]
                    found.append((f"episode_{last_step}", steps | {"env": np.array(index), "length": np.array(length)}))
        self.wanted = {key: episode for key, episode in self.wanted.items() if key[0] >= self.next_row}
        return found
