"""The policies of DDPG, TD3 and SAC, which squash their actions into the bounds with tanh."""

from typing import Any

import numpy as np

from rltf.formulas import SquashedGaussian
from rltf.networks import MLP, Architecture, Array, Inputs, Network, Ops
from rltf.policies.policy import Policy
from rltf.policies.settings import TanhSettings
from rltf.schedules import run_schedule
from rltf.spaces import ActionSpec, Frames, batch_size


class TanhPolicy(Policy):
    settings: TanhSettings

    @staticmethod
    def network(settings: TanhSettings, architecture: Architecture, actions: ActionSpec) -> Network:
        return MLP(architecture, settings.hidden, actions.size)

    @staticmethod
    def best_action(ops: Ops, outputs: Array, obs: Inputs) -> Array:
        return ops.tanh(outputs)

    def sample_actions(self, stacks: Frames, rng: np.random.Generator) -> np.ndarray:
        """Add Gaussian noise of the current `noise_sigma`."""
        actions, sigma = self.actions_before_noise(stacks, rng), run_schedule(self.settings.noise_sigma, self.settings)
        return np.clip(actions + rng.normal(0, sigma.value(self.step), actions.shape), -1, 1).astype(np.float32)


class SquashedGaussianPolicy(TanhPolicy):
    @staticmethod
    def network(settings: TanhSettings, architecture: Architecture, actions: ActionSpec) -> Network:
        return MLP(architecture, settings.hidden, 2 * actions.size)

    @staticmethod
    def best_action(ops: Ops, outputs: Array, obs: Inputs) -> Array:
        return SquashedGaussian(ops, outputs).mode()

    @staticmethod
    def sampled_action(ops: Ops, outputs: Array, obs: Inputs, noise: Array) -> Array:
        return SquashedGaussian(ops, outputs).sample(noise)

    def actions_before_noise(self, stacks: Frames, rng: np.random.Generator, params: Any = None) -> np.ndarray:
        noise = rng.standard_normal((batch_size(stacks), self.actions.size), np.float32)
        return self.actor.act(stacks, self.sampled_action, noise, params=params)

    def sample_actions(self, stacks: Frames, rng: np.random.Generator) -> np.ndarray:
        return self.actions_before_noise(stacks, rng)
