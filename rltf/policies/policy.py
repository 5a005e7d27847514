"""The base class of policies, which map raw observations to the environment's actions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rltf.errors import UsageError
from rltf.networks import Architecture, Array, Inputs, Network, Ops
from rltf.policies.actor import Actor
from rltf.policies.history import History, push, remember
from rltf.policies.settings import PolicySettings
from rltf.spaces import ActionSpec, Frames, ObservationSpec

Sample = Callable[[Frames, np.random.Generator], np.ndarray]


class Policy:
    """The env thread, `predict`, evaluation and exports all act through a policy. It knows nothing of training.

    A subclass supplies `network`, `best_action` and `sample_actions`.

    Attributes:
        step: the step of the run that its parameters are from, at which noise schedules are evaluated.
        own_sampler: a user's function that replaces `sample_actions`.
    """

    def __init__(
        self,
        settings: PolicySettings,
        observations: ObservationSpec,
        actions: ActionSpec,
        actor: Actor,
        rng: np.random.Generator,
    ) -> None:
        self.settings, self.observations, self.actions, self.actor = settings, observations, actions, actor
        self.step, self._rng = 0, rng
        self.own_sampler: Sample | None = None

    @staticmethod
    def network(settings: Any, architecture: Architecture, actions: ActionSpec) -> Network:
        raise NotImplementedError("a model needs a policy_type, or an acting network of its own")

    @staticmethod
    def best_action(ops: Ops, outputs: Array, obs: Inputs) -> Array:
        """Return the deterministic actions in the policy's units, from the outputs of the network."""
        raise NotImplementedError("a model needs a policy_type, or a best_action of its own")

    def sample_actions(self, stacks: Frames, rng: np.random.Generator) -> np.ndarray:
        """Return random actions in the policy's units."""
        raise UsageError("this policy cannot act at random: its agent has no sample_actions")

    def probabilities(self, stacks: Frames) -> np.ndarray:
        """Return the probability that `sample_actions` draws each discrete value, in the layout of an action mask."""
        raise UsageError("this policy does not give the probabilities of its actions")

    def best_step(self, ops: Ops, outputs: Array, obs: Inputs) -> tuple[Array, Array]:
        """Return the best actions and the next recurrent state. This is a `head` for `Actor.act`."""
        return self.actor.best_action(ops, outputs, obs), outputs.state if self.settings.state_size else None

    def act(self, stacks: Frames, rng: np.random.Generator | None = None) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the best actions, or with `rng` random ones, and the next recurrent state."""
        if rng is None:
            return self.actor.act(stacks, self.best_step)
        return (self.own_sampler or self.sample_actions)(stacks, rng), None

    def push(self, history: History, frames: Frames, starts: Any = None) -> Frames:
        """Return the stacks that end with `frames`."""
        return push(history, frames, starts, self.settings.obs_hist_len, self.settings.state_size)

    def predict(
        self,
        obs: Any,
        state: History = None,
        episode_start: Any = None,
        deterministic: bool = True,
        *,
        action_mask: Any = None,
    ) -> tuple[Any, History]:
        """Return actions in the environment's space for one raw observation or a batch, and the state to pass next."""
        frames, single = self.observations.batch(obs, action_mask)
        stacks = self.push(state, frames, episode_start)
        actions, recurrent_state = self.act(stacks, None if deterministic else self._rng)
        actions = self.actions.to_env(actions)
        return actions[0] if single else actions, remember(stacks, recurrent_state)
