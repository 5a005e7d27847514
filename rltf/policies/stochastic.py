"""The policy of the policy-gradient agents: a softmax or a Gaussian, with a critic and an optional recurrent cell."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from rltf.formulas import MASKED, Categorical, Gaussian
from rltf.networks import Architecture, Array, Inputs, Layers, Layout, Network, Ops
from rltf.networks.cells import CELLS
from rltf.networks.layers import Params, constant
from rltf.policies.policy import Policy
from rltf.policies.settings import StochasticSettings
from rltf.spaces import ActionSpec, Frames, batch_size
from rltf.spaces.structure import choice_starts


class PolicyNetwork(Network):
    """The policy and the critic have separate hidden layers, and share the torso and any recurrent cell."""

    def __init__(
        self, settings: StochasticSettings, architecture: Architecture, actions: ActionSpec, critic_outputs: int = 0
    ) -> None:
        style, self.layout, self.actions = architecture.style, Layout(), actions
        self.torso = architecture.torso(self.layout, "")
        self.features, self.cell, self.log_std = self.torso.features, None, None
        if settings.recurrent != "none":
            self.cell = CELLS[settings.recurrent](self.layout, "cell", self.features, settings.recurrent_size)
            self.features = self.cell.width
        widths = (self.features, *settings.hidden)
        policy_start = self.layout.size
        self.policy = Layers(self.layout, "policy/", (*widths, actions.size), style)
        if not actions.counts:
            self.log_std = self.layout.add("log_std", (actions.size,), "bias", constant(np.log(settings.initial_std)))
        critic_start = self.layout.size
        if critic_outputs:  # A policy that only acts has no critic.
            self.critic = Layers(self.layout, "critic/", (*widths, critic_outputs), style, head_gain=1.0)
        self.parts = {"policy": [slice(policy_start, critic_start)], "q": [slice(critic_start, self.layout.size)]}

    def __call__(self, ops: Ops, params: Params, *inputs: Any) -> PolicyOutputs:
        """`inputs` are the observations and, for sequences, the `continues` that `Cell` describes."""
        obs, *continues = inputs
        features, state = self.torso(ops, params, obs), None
        if self.cell:
            state = self.cell(ops, params, ops.to_float(features), obs.state, *continues)
            features = self.cell.output(ops, state)
        return PolicyOutputs(self, ops, params, features, obs.mask, state)

    def distribution(self, ops: Ops, statistics: Array) -> Categorical | Gaussian:
        spec = self.actions
        return Categorical(ops, statistics, spec.counts, spec.shape) if spec.counts else Gaussian(ops, statistics)


@dataclasses.dataclass
class PolicyOutputs:
    """Each head is computed when it is asked for, so that acting does not pay for the critic."""

    network: Any
    ops: Ops
    params: Params
    features: Array
    mask: Array
    state: Array  # after the observation; None without recurrence

    def policy(self) -> Array:
        """Return the distribution's parameters: logits, or the means and then the log standard deviations."""
        ops, outputs = self.ops, self.network.policy(self.ops, self.params, self.features)
        if self.network.log_std:
            return ops.concat([outputs, self.params[self.network.log_std] + ops.zeros_like(outputs)])
        return outputs if self.mask is None else ops.where(self.mask, outputs, MASKED)

    def critic(self) -> Array:
        return self.network.critic(self.ops, self.params, self.features)


class StochasticPolicy(Policy):
    network = staticmethod(PolicyNetwork)

    @staticmethod
    def best_action(ops: Ops, outputs: PolicyOutputs, obs: Inputs) -> Array:
        return outputs.network.distribution(ops, outputs.policy()).mode()

    @staticmethod
    def sampled_step(ops: Ops, outputs: PolicyOutputs, obs: Inputs, noise: Array) -> tuple[Array, Array, Array]:
        statistics = outputs.policy()
        return outputs.network.distribution(ops, statistics).sample(noise), outputs.state, statistics

    def sample(self, stacks: Frames, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        """Return sampled actions, the next recurrent state, and the parameters of the action distribution."""
        noise = (Categorical if self.actions.counts else Gaussian).noise(rng, (batch_size(stacks), self.actions.size))
        return self.actor.act(stacks, self.sampled_step, noise)

    def act(self, stacks: Frames, rng: np.random.Generator | None = None) -> tuple[np.ndarray, np.ndarray | None]:
        return super().act(stacks) if rng is None else self.sample(stacks, rng)[:2]

    def probabilities(self, stacks: Frames) -> np.ndarray:
        logits = self.sample(stacks, np.random.default_rng(0))[2]
        entries = np.split(logits, choice_starts(self.actions.counts)[1:], axis=1)
        weights = [np.exp(entry - entry.max(axis=1, keepdims=True)) for entry in entries]
        return np.hstack([entry / entry.sum(axis=1, keepdims=True) for entry in weights])
