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
    count = batch_size(stacks)
    chances = [rng.random()] if count == 1 else rng.random(count).tolist()  # The same draw, in half the time.
    if min(chances) >= epsilon:
        return greedy(stacks)
    random = actions.uniform(rng, stacks)
    return random if max(chances) < epsilon else np.where(np.less(chances, epsilon), random, greedy(stacks))
