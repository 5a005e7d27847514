"""DQN's policy, which takes the action with the highest Q."""

from typing import Any

import numpy as np

from rltf.exploration import epsilon_greedy
from rltf.networks import MLP, Architecture, Array, Inputs, Network, Ops, Params
from rltf.policies.policy import Policy
from rltf.policies.settings import GreedySettings
from rltf.schedules import run_schedule
from rltf.spaces import MASK, ActionSpec, Frames


class QNetwork(Network):
    """Returns [batch, action_dim, quantiles], whose mean over the last axis is Q. Plain DQN has one quantile."""

    def __init__(self, settings: GreedySettings, architecture: Architecture, actions: ActionSpec) -> None:
        self._dueling, self._shape = settings.dueling, (-1, actions.size + settings.dueling, settings.quantiles)
        self._mlp = MLP(architecture, settings.hidden, self._shape[1] * self._shape[2])
        self.layout = self._mlp.layout

    def __call__(self, ops: Ops, params: Params, *inputs: Any) -> Array:
        outputs = ops.reshape(self._mlp(ops, params, *inputs), self._shape)
        if not self._dueling:
            return outputs
        # Wang et al. 2016, eq. 9. The paper gives the value and the advantages a hidden layer each; here they share.
        value, advantages = outputs[:, :1], outputs[:, 1:]
        return value + advantages - ops.mean(advantages, axis=1)[:, None]


class GreedyPolicy(Policy):
    settings: GreedySettings
    network = staticmethod(QNetwork)

    @staticmethod
    def best_action(ops: Ops, outputs: Array, obs: Inputs) -> Array:
        q = ops.mean(outputs, axis=2)
        return ops.argmax(q if obs.mask is None else ops.where(obs.mask, q, -float("inf")))

    @property
    def epsilon(self) -> float:
        return run_schedule(self.settings.epsilon, self.settings).value(self.step)

    def sample_actions(self, stacks: Frames, rng: np.random.Generator) -> np.ndarray:
        return epsilon_greedy(self.actor.act, self.actions, stacks, self.epsilon, rng)

    def probabilities(self, stacks: Frames) -> np.ndarray:
        best = self.actor.act(stacks)[:, None] == np.arange(self.actions.size)
        allowed = stacks[MASK][:, -1] if MASK in stacks else np.ones_like(best)
        return (1 - self.epsilon) * best + self.epsilon * allowed / allowed.sum(axis=1, keepdims=True)
