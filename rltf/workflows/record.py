"""Keeps the observations and actions of whole episodes, in the file that behaviour cloning reads."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from rltf.agents import Agent
from rltf.agents.core.evaluation import Evaluation, RecordedStep
from rltf.agents.core.evaluator import Evaluator
from rltf.files import require_new_file, users_file
from rltf.memory.datasets import ACTIONS, REWARDS, STARTS, file_keys
from rltf.spaces import MASK
from rltf.streams import RandomStreams


def record(
    agent: Agent | Evaluator, path: str | Path, episodes: int = 10, seed: int = 0, deterministic: bool = True
) -> Evaluation:
    """Write episodes to a new .npz file. Their starts are not those of any evaluation, which may judge a clone."""
    path = Path(path).expanduser()
    require_new_file(path)
    keys = {leaf.name: key for key, leaf in file_keys(agent.environments.observations).items()} | {MASK: MASK}
    columns: dict[str, list[Any]] = defaultdict(list)

    def keep(moments: list[RecordedStep]) -> None:
        for time, moment in enumerate(moments):
            row = {keys[name]: frame for name, frame in moment.frames.items()}
            for key, value in (row | {ACTIONS: moment.action, REWARDS: moment.reward, STARTS: time == 0}).items():
                columns[key].append(value)

    evaluation = agent.evaluate(
        episodes, seed=RandomStreams(seed).seed("recording"), deterministic=deterministic, on_episode=keep
    )
    arrays: dict[str, Any] = {key: np.array(column) for key, column in columns.items()}
    with users_file(path) as file:
        np.savez_compressed(file, **arrays, episode_returns=evaluation.returns)
    return evaluation
