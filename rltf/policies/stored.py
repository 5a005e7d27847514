"""Describes a policy for a checkpoint, and builds it again from one without its model."""

import dataclasses
from types import SimpleNamespace
from typing import Any

from rltf.networks import Architecture, Style
from rltf.policies.encoder import Encoder
from rltf.policies.greedy import GreedyPolicy
from rltf.policies.policy import Actor, Policy
from rltf.policies.stochastic import StochasticPolicy
from rltf.policies.tanh import SquashedGaussianPolicy, TanhPolicy
from rltf.spaces import ActionSpec, any_actions, build_space
from rltf.spaces.observations import observation_spec
from rltf.state import State, is_plain
from rltf.streams import RandomStreams

POLICY_TYPES: dict[str, type[Policy]] = {
    "tanh": TanhPolicy,
    "squashed gaussian": SquashedGaussianPolicy,
    "greedy": GreedyPolicy,
    "stochastic": StochasticPolicy,
}


def describe_policy(policy: Policy, weights: str, architecture: Architecture) -> State | None:
    """Return what `restore_policy` needs besides the settings, or None if it would need the user's code.

    `weights` is the key of the acting network in the model's state.
    """
    kind = next((name for name, known in POLICY_TYPES.items() if known is type(policy)), None)
    user_actions = type(policy.actions).__module__ != ActionSpec.__module__
    if kind is None or user_actions or policy.user_sampler or policy.user_predict:
        return None
    names = sorted({*getattr(policy.settings, "__class_vars__", ()), "state_size"})
    constants = {name: getattr(policy.settings, name) for name in names}
    return {
        "type": kind,
        "weights": weights,
        "style": dataclasses.asdict(architecture.style),
        "torso": {"bottleneck": architecture.bottleneck, "attention": architecture.attention},
        "view": next((leaf.path[0] for leaf in policy.observations.leaves if leaf.view), None),
        "constants": {name: value for name, value in constants.items() if is_plain(value)},
    }


def restore_policy(state: State, settings: Any = None) -> Policy:
    """Build the policy of a checkpoint that describes one, with the checkpoint's settings unless others are given."""
    described, streams = state["policy"], RandomStreams(state["config"]["seed"])
    settings = settings or SimpleNamespace(**state["config"] | described["constants"])
    observation_space, action_space = (build_space(state["spaces"][name]) for name in ("observation", "action"))
    observations = observation_spec(settings, observation_space, action_space, described["view"])
    encoder, actions, kind = Encoder(observations, settings), any_actions(action_space), POLICY_TYPES[described["type"]]
    encoder.load_state_dict(state["encoder"])
    style = Style(**described["style"])
    network = kind.network(settings, Architecture(encoder.shape, style, streams, **described["torso"]), actions)
    actor = Actor(encoder, network, network.layout.join(state["model"][described["weights"]]), kind.best_action)
    policy = kind(settings, observations, actions, actor, streams.generator("predict"))
    policy.step = state["step"]
    return policy
