"""Adaptive parameter-space noise (Plappert et al. 2018)."""

import numpy as np

from rltf.distributed import world
from rltf.state import Stateful

ADAPTATION = 1.01  # the paper's alpha
UPDATES_PER_ADAPTATION = 50  # as in Baselines


class ParameterNoise(Stateful):
    """Keeps one standard normal draw for each environment's episode, and adds it, scaled, to the current parameters.

    Args:
        perturbable: 1 for each entry of the flat parameter vector that takes noise, 0 for the others.
        spread: the initial standard deviation of the noise.
        target: the desired root-mean-square distance between unperturbed and perturbed actions.
    """

    saved = ("spread", "draws", "adaptations", "rng")

    def __init__(
        self, perturbable: np.ndarray, n_envs: int, spread: float, target: float, rng: np.random.Generator
    ) -> None:
        self._perturbable, self._target, self.rng = perturbable, target, rng
        self.spread, self.adaptations = spread, 0
        self.draws = np.stack([self.draw() for _ in range(n_envs)])

    def draw(self) -> np.ndarray:
        return self.rng.standard_normal(self._perturbable.shape, np.float32) * self._perturbable

    def reset(self, env: int) -> None:
        self.draws[env] = self.draw()

    def perturb(self, parameters: np.ndarray, draw: np.ndarray) -> np.ndarray:
        return parameters + np.float32(self.spread) * draw

    def adapt(self, actions: np.ndarray, perturbed_actions: np.ndarray) -> float:
        """Adapt the standard deviation towards the target distance (eq. 1), and return the distance (appendix C.2)."""
        distance = float(np.sqrt(world().mean(np.mean(np.square(actions - perturbed_actions)))))
        self.spread *= ADAPTATION if distance <= self._target else 1 / ADAPTATION
        self.adaptations += 1
        return distance
