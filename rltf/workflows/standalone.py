"""A deterministic policy as one TensorFlow function, with all that `predict` does around the network."""

from __future__ import annotations

import keyword
import re
from typing import Any

import numpy as np

from rltf.backend import tf
from rltf.networks import TensorOps
from rltf.policies.history import restack
from rltf.policies.policy import Policy
from rltf.spaces import MASK, STATE, ContinuousActions, Leaf, MultiDiscreteActions
from rltf.spaces.images import GREY_WEIGHTS, ROUNDING, channel_last_shape, resizing_matrix

ACTION, STATE_IN, STATE_OUT = "action", "policy_state", "next_policy_state"


class Standalone:
    """A policy to export. `inputs` gives each argument's shape and dtype, without the batch axis.

    That axis has length `batch`, or any length if that is None. With frame stacking or recurrence, the policy also
    takes and returns a state: one float32 vector, which is all zeros at an episode's start.
    """

    def __init__(self, policy: Policy, batch: int | None = None) -> None:
        self.batch = batch
        self._policy, self._ops, observations = policy, TensorOps(), policy.observations
        self.leaves = _by_input_name(observations.leaves)
        self.inputs = {name: (tuple(leaf.raw_shape), _input_type(leaf)) for name, leaf in self.leaves.items()}
        if observations.masked_actions:
            self.inputs[MASK] = (observations.masked_actions,), np.dtype(bool)
        self._earlier = policy.settings.obs_hist_len - 1  # how many past frames the state holds
        # The state is a flag that the episode has begun, the past frames of each leaf, and the recurrent state.
        self._sizes = [1, *(self._earlier * leaf.size for leaf in observations.leaves), policy.settings.state_size]
        if self._earlier or policy.settings.state_size:
            self.inputs[STATE_IN] = (sum(self._sizes),), np.dtype(np.float32)

    def function(self) -> Any:
        """Return a `tf.function` that takes the inputs by name or by position, and returns a dict of outputs."""
        specs = [tf.TensorSpec((self.batch, *shape), dtype, name) for name, (shape, dtype) in self.inputs.items()]
        return tf.function(
            lambda *given: self._step(dict(zip(self.inputs, given, strict=True))), specs, autograph=False
        )

    def _step(self, given: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        actor, ops = self._policy.actor, self._ops
        frames = {leaf.name: _as_stored(leaf, given[name]) for name, leaf in self.leaves.items()}
        stacks, kept = {name: frame[:, None] for name, frame in frames.items()}, []
        if STATE_IN in given:
            ends = np.cumsum(self._sizes).tolist()
            begun, *earlier, stacks[STATE] = (
                given[STATE_IN][:, end - n : end] for end, n in zip(ends, self._sizes, strict=True)
            )
            rows, goes_on = tf.range(tf.shape(begun)[0]), tf.cast(begun[:, 0], tf.int32)
            for leaf, old in zip(self.leaves.values(), earlier if self._earlier else (), strict=False):
                old = tf.reshape(old, (-1, self._earlier, leaf.size))
                new = tf.reshape(frames[leaf.name], (-1, leaf.size))
                stack = restack(ops, old, new, rows, goes_on)
                stacks[leaf.name] = tf.reshape(stack, (-1, self._earlier + 1, *leaf.shape))
                kept.append(tf.reshape(stack[:, 1:], (-1, self._earlier * leaf.size)))
        if MASK in given:
            stacks[MASK] = given[MASK][:, None]
        params = {name: tf.constant(part) for name, part in actor.network.layout.split(actor.parameters).items()}
        action, state = actor.forward(ops, self._policy.best_action_and_state, params, stacks, actor.encoder.affine)
        results = {ACTION: self._in_env_units(action)}
        if STATE_IN in given:
            results[STATE_OUT] = tf.concat([0 * begun + 1, *kept, *[state] * (state is not None)], axis=1)
        return results

    def _in_env_units(self, action: tf.Tensor) -> tf.Tensor:
        spec = self._policy.actions
        if isinstance(spec, MultiDiscreteActions):
            action = tf.reshape(action, (-1, len(spec.counts))) + spec.start
        else:
            assert isinstance(spec, ContinuousActions)
            scale, shift, low, high = spec.scaling.clip(-3e38, 3e38).astype(np.float32)
            action = self._ops.clip(action * scale + shift, low, high)
            action = action if spec.space.dtype.kind == "f" else tf.cast(tf.round(action), tf.int64)
        return tf.reshape(action, (-1, *spec.space.shape))


def _by_input_name(leaves: list[Leaf]) -> dict[str, Leaf]:
    """Name each leaf `obs`, or after its key in a Dict, in a form that every runtime accepts for an argument."""
    named: dict[str, Leaf] = {}
    for index, leaf in enumerate(leaves):
        name = re.sub(r"\W", "_", "_".join(map(str, leaf.path)), flags=re.ASCII).strip("_")
        if not name[:1].isalpha() or keyword.iskeyword(name) or name in ("self", ACTION, MASK, STATE_IN, STATE_OUT):
            name = f"obs_{name or index}" if leaf.path else "obs"
        while name.lower() in map(str.lower, named):
            name += f"_{index}"
        named[name] = leaf
    return named


def _input_type(leaf: Leaf) -> np.dtype:
    return leaf.dtype if leaf.is_box else np.dtype(np.int64)


def _as_stored(leaf: Leaf, raw: tf.Tensor) -> tf.Tensor:
    """Preprocess a batch as `ImageTransform` does, but with TensorFlow operations and in float32."""
    x = tf.cast(raw, tf.float32)
    if not leaf.transform:
        return x
    axes = leaf.raw_axes
    assert axes
    height, width, channels = channel_last_shape(leaf.raw_shape, axes)
    x = tf.reshape(tf.transpose(x, (0, *(axis + 1 for axis in axes))), (-1, height, width, channels))
    if channels != leaf.shape[2]:
        x = tf.reduce_sum(x * GREY_WEIGHTS, axis=-1, keepdims=True)
    if (height, width) != leaf.shape[:2]:
        for old, new in ((height, leaf.shape[0]), (width, leaf.shape[1])):  # Each pass moves its axis behind the other.
            rest = x.shape[2:]
            columns = tf.reshape(tf.transpose(x, (0, 2, 3, 1)), (-1, old)) @ resizing_matrix(old, new).T
            x = tf.transpose(tf.reshape(columns, (-1, *rest, new)), (0, 1, 3, 2))
    return tf.floor(x + ROUNDING) if leaf.dtype == np.uint8 else x
