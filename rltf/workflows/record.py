"""Keeps the observations and actions of whole episodes, in the file that behaviour cloning reads."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from rltf.agents import Agent
from rltf.agents.evaluation import Evaluation, Moment
from rltf.envs.demonstrations import ACTIONS, REWARDS, STARTS, key_of
from rltf.envs.observations import MASK
from rltf.errors import RunError, UsageError
from rltf.monitoring.files import replacing


def require_new_file(path: Path) -> None:
    if path.exists():
        raise UsageError(f"{path} exists already; choose another name")
    if not path.parent.is_dir():
        raise UsageError(f"cannot write {path}: there is no directory {path.parent}")


def record(agent: Agent, path: str | Path, episodes: int = 10, **options: Any) -> Evaluation:
    """Play episodes as `agent.evaluate` does, which takes the `options`, and write them to a new .npz file."""
    path = Path(path).expanduser()
    require_new_file(path)
    keys = {leaf.name: key_of(leaf) for leaf in agent.environments.observations.leaves} | {MASK: MASK}
    columns: dict[str, list[Any]] = defaultdict(list)

    def keep(moments: list[Moment]) -> None:
        for time, moment in enumerate(moments):
            row = {keys[name]: frame for name, frame in moment.frames.items()}
            for key, value in (row | {ACTIONS: moment.action, REWARDS: moment.reward, STARTS: time == 0}).items():
                columns[key].append(value)

    evaluation = agent.evaluate(episodes, on_episode=keep, **options)
    arrays: dict[str, Any] = {key: np.array(column) for key, column in columns.items()}
    try:
        with replacing(path) as file:
            np.savez_compressed(file, **arrays, episode_returns=evaluation.returns)
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror or error}") from None
    return evaluation
