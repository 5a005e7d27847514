"""Records the observations and actions of whole episodes, in the file format that behaviour cloning reads."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from rltf.agents import Agent
from rltf.agents.core.evaluation import Evaluation, Evaluator, RecordedStep
from rltf.files import output_file, require_new_file
from rltf.memory.datasets import ACTIONS, REWARDS, STARTS, file_keys
from rltf.spaces import MASK
from rltf.streams import RandomStreams


def record(
    agent: Agent | Evaluator, path: str | Path, episodes: int = 10, seed: int = 0, deterministic: bool = True
) -> Evaluation:
    """Write episodes to a new .npz file. Their seeds differ from any evaluation's, so a clone is judged fairly."""
    path = Path(path).expanduser()
    require_new_file(path)
    keys = {leaf.name: key for key, leaf in file_keys(agent.environments.observations).items()} | {MASK: MASK}
    columns: dict[str, list[Any]] = defaultdict(list)

    def keep(steps: list[RecordedStep]) -> None:
        for time, step in enumerate(steps):
            row = {keys[name]: frame for name, frame in step.frames.items()}
            for key, value in (row | {ACTIONS: step.action, REWARDS: step.reward, STARTS: time == 0}).items():
                columns[key].append(value)

    evaluation = agent.evaluate(
        episodes, seed=RandomStreams(seed).seed("recording"), deterministic=deterministic, on_episode=keep
    )
    arrays: dict[str, Any] = {key: np.array(column) for key, column in columns.items()}
    with output_file(path) as file:
        np.savez_compressed(file, **arrays, episode_returns=evaluation.returns)
    return evaluation
