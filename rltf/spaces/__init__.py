"""Describes observations and actions, as networks, memory and environments all need them."""

from rltf.spaces.actions import (
    ActionSpec,
    BoundedActions,
    ContinuousActions,
    DiscreteActions,
    MultiDiscreteActions,
    any_actions,
)
from rltf.spaces.observations import MASK, STATE, Frames, Leaf, ObservationSpec, batch_size
from rltf.spaces.structure import build_space, describe_space, leaf_spaces, same_shape
