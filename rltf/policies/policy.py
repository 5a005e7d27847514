"""The base class of policies, which map raw observations to the environment's actions, and the actor that it runs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from rltf.backend import Plan, make_plan, tf
from rltf.engine.tracing import Traced
from rltf.errors import UsageError
from rltf.networks import Architecture, Array, Inputs, Network, NumpyOps, Ops, TensorOps
from rltf.networks.weights import split_tensor
from rltf.policies.encoder import Encoder
from rltf.policies.history import History, push, remember
from rltf.policies.settings import PolicySettings
from rltf.spaces import ActionSpec, Frames, ObservationSpec

Head = Callable[..., Array]  # a function, not a layer: (ops, the network's outputs, its inputs, *extra) -> actions
Sample = Callable[[Frames, np.random.Generator], np.ndarray]


class Actor:
    """Runs a float32 copy of whichever network acts: an actor-critic's actor, or DQN's Q-network.

    It runs in NumPy, or in TensorFlow if the network has convolutions or Keras layers.
    """

    def __init__(
        self, encoder: Encoder, network: Network, parameters: np.ndarray, best_action: Head, plan: Plan | None = None
    ) -> None:
        self.encoder, self.network, self.best_action = encoder, network, best_action
        self._numpy_ops = None if network.layout.needs_tensorflow else NumpyOps()
        self._plan = plan or (Plan() if self._numpy_ops else make_plan(0, convolutions=True, engine="graph"))
        self._compiled: dict[Head, Traced] = {}
        self.publish(parameters)

    def publish(self, parameters: np.ndarray) -> None:
        """Act with this flat vector from now on."""
        self.parameters, self._prepared = parameters, self.prepare(parameters)

    def prepare(self, parameters: np.ndarray) -> Any:
        """Convert a flat parameter vector to the form that `act` takes as `params`."""
        if not self._numpy_ops:
            with self._plan.on_device():
                return tf.constant(parameters)
        # With a batch axis, a bias has the shape of one observation's activations, and NumPy adds it twice as fast.
        params = self.network.layout.split(parameters)
        return {name: part[None] if part.ndim == 1 else part for name, part in params.items()}

    def act(self, stacks: Frames, head: Head | None = None, *extra: np.ndarray, params: Any = None) -> Any:
        """Return the best actions in the policy's units, or what `head` computes from the network's outputs."""
        head, params = head or self.best_action, self._prepared if params is None else params
        if self._numpy_ops:
            return self.forward(self._numpy_ops, head, params, stacks, self.encoder.affine, extra)
        if head not in self._compiled:
            self._compiled[head] = Traced(functools.partial(self._forward_flat, head), self._plan)
        return self._compiled[head](params, stacks, self.encoder.affine, extra)

    def inputs(self, stacks: Frames) -> Inputs:
        """Encode stacks as the tensors that a model's methods take."""
        with self._plan.on_device():
            return self.encoder(TensorOps(self._plan), stacks, self.encoder.affine)

    def forward(self, ops: Ops, head: Head, params: Any, stacks: Frames, affine: Array, extra: Any = ()) -> Array:
        obs = self.encoder(ops, stacks, affine)
        return head(ops, self.network(ops, params, obs), obs, *extra)

    def _forward_flat(self, head: Head, flat: tf.Tensor, *inputs: Any) -> Any:
        return self.forward(TensorOps(), head, split_tensor(self.network.layout, flat), *inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy traces its own functions, on a device of the process that it is in."""
        return Actor, (self.encoder, self.network, self.parameters, self.best_action)


class Policy:
    """The env thread, `predict`, evaluation and exports all act through a policy. It knows nothing of training.

    A subclass supplies `network` and `best_action`, and either `sample_actions` or its own `act`. Actions in the
    "policy's units" lie between -1 and 1, or are indices from zero.

    Attributes:
        step: the step of the run that its parameters are from, at which noise schedules are evaluated.
        user_predict: whether the agent overrides `predict`, so that this policy alone would act differently.
        user_sampler: a user's function that replaces `sample_actions`.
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
        self.step, self._rng, self.user_predict = 0, rng, False
        self.user_sampler: Sample | None = None

    @staticmethod
    def network(settings: Any, architecture: Architecture, actions: ActionSpec) -> Network:
        raise NotImplementedError("a model needs a policy_type, or an acting network of its own")

    @staticmethod
    def best_action(ops: Ops, outputs: Array, obs: Inputs) -> Array:
        """Return the deterministic actions in the policy's units, from the outputs of the network."""
        raise NotImplementedError("a model needs a policy_type, or a best_action of its own")

    def actions_before_noise(self, stacks: Frames, rng: np.random.Generator, params: Any = None) -> np.ndarray:
        """Return the actions, sampled in SAC's case, that an explorer adds noise to. `params` replace the actor's."""
        return self.actor.act(stacks, params=params)

    def sample_actions(self, stacks: Frames, rng: np.random.Generator) -> np.ndarray:
        """Return random actions in the policy's units."""
        raise UsageError("this policy cannot act at random: its agent has no sample_actions")

    def probabilities(self, stacks: Frames) -> np.ndarray:
        """Return the probability that `sample_actions` draws each discrete value, in the layout of an action mask."""
        raise UsageError("this policy does not give the probabilities of its actions")

    def best_action_and_state(self, ops: Ops, outputs: Array, obs: Inputs) -> tuple[Array, Array]:
        """Return the best actions and the next recurrent state. This is a `head` for `Actor.act`."""
        return self.actor.best_action(ops, outputs, obs), outputs.state if self.settings.state_size else None

    def act(self, stacks: Frames, rng: np.random.Generator | None = None) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the best actions, or with `rng` random ones, and the next recurrent state."""
        if rng is None:
            return self.actor.act(stacks, self.best_action_and_state)
        return (self.user_sampler or self.sample_actions)(stacks, rng), None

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
        """Return actions in the environment's space for one raw observation or a batch, and the state to pass next.

        `state` holds the stacked frames as well as any recurrent state. Without it, the call starts a new episode.
        """
        frames, single = self.observations.batch(obs, action_mask)
        stacks = self.push(state, frames, episode_start)
        actions, recurrent_state = self.act(stacks, None if deterministic else self._rng)
        actions = self.actions.to_env(actions)
        return actions[0] if single else actions, remember(stacks, recurrent_state)
