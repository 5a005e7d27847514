"""Epsilon-greedy choice among discrete actions."""

from collections.abc import Callable

import numpy as np

from rltf.spaces import ActionSpec, Frames, batch_size


def epsilon_greedy(
    greedy: Callable[[Frames], np.ndarray],
    actions: ActionSpec,
    stacks: Frames,
    epsilon: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Each environment takes a random action with probability `epsilon`. If all do, the network is not run."""
    explores = [chance < epsilon for chance in rng.random(batch_size(stacks)).tolist()]
    if not any(explores):
        return greedy(stacks)
    random = actions.uniform(rng, stacks)
    return random if all(explores) else np.where(explores, random, greedy(stacks))
