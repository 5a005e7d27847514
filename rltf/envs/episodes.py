"""Records finished episodes, and validates the rewards, flags and infos that environments return."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rltf.errors import UsageError
from rltf.state import is_plain

SUCCESS, ROOMS = "is_success", "rooms"  # entries of info that are always logged
_NUMBERS = (int, float, np.number, np.bool_, np.ndarray)


@dataclass(frozen=True)
class Episode:
    """Describes a finished episode, in the environment's own units. `step` is the total step count at its end."""

    step: int
    env: int
    return_: float
    length: int
    info: dict[str, float]
    visited: dict[str, frozenset[Any]] = field(default_factory=dict)  # the sets whose sizes are in `info`
    test: bool = False  # whether it comes from a test environment, which is never trained on


def read_info(info: dict[str, Any], keys: tuple[str, ...]) -> tuple[dict[str, float], dict[str, frozenset[Any]]]:
    """Extract `Episode.info` and `Episode.visited` from an episode's last info, given the `keys` to log."""
    visited = {key: frozenset(map(_plain, info[key])) for key in (*keys, ROOMS) if isinstance(info.get(key), Set)}
    info = info | {key: len(members) for key, members in visited.items()} if visited else info
    metrics = {key: _metric(key, info[key]) for key in (*keys, *visited) if info.get(key) is not None}
    if SUCCESS not in metrics and isinstance(info.get(SUCCESS), _NUMBERS) and np.size(info[SUCCESS]) == 1:
        metrics = {SUCCESS: _metric(SUCCESS, info[SUCCESS]), **metrics}  # Other types are skipped, not refused.
    return metrics, visited


def as_reward(value: Any) -> float:
    try:
        return float(value.item() if isinstance(value, np.ndarray) else value)
    except (TypeError, ValueError):
        raise UsageError(f"a reward must be one number, but the environment gave {value!r}") from None


def require_order(reward: Any, terminated: Any, truncated: Any) -> None:
    """Raise if the types of a step's results show that they are in the wrong order. Flags may be numbers."""
    order = "step must return (observation, reward, terminated, truncated, info)"
    if isinstance(truncated, Mapping):
        raise UsageError(f"truncated and the info seem to be swapped: {order}")
    for name, flag in (("terminated", terminated), ("truncated", truncated)):
        if (value := np.asarray(flag)).dtype.kind in "iuf" and value.size == 1:
            number = value.item()
            like_reward = name == "terminated" and (value.dtype.kind == "f" or number > 1)
            if number < 0 or number % 1 or (like_reward and np.asarray(reward).dtype == bool):
                raise UsageError(
                    f"the reward and {name} seem to be swapped: {order}, but {name} is {flag} and the reward {reward}"
                )


def _plain(member: Any) -> Any:
    """Convert a member of a set to a form that a checkpoint can hold."""
    return member if is_plain(member) else repr(sorted(map(repr, member)) if isinstance(member, Set) else member)


def _metric(key: str, value: Any) -> float:
    try:
        return as_reward(value)
    except UsageError:
        raise UsageError(f"info[{key!r}] cannot be logged: {value!r} is neither one number nor a set") from None
