"""An agent's deterministic policy as one TensorFlow function, with all that `predict` does around the network."""

from __future__ import annotations

import keyword
import re
from typing import Any

import numpy as np

from rltf.agents import Agent
from rltf.backend import tf
from rltf.envs.observations import MASK, STATE, Leaf
from rltf.envs.pictures import GREY_WEIGHTS, ROUNDING, channel_last_shape, resizing_matrix
from rltf.networks.ops import TensorOps

ACTION, STATE_IN, STATE_OUT = "action", "policy_state", "next_policy_state"


class Standalone:
    """`inputs` are its arguments by name, each with an axis of `batch`, or for None of any length.

    With frame stacks or recurrence it has a state: one float32 vector, which is all zeros at an episode's start.
    """

    def __init__(self, agent: Agent, batch: int | None = None) -> None:
        self.batch = batch
        self._agent, self._ops, observations = agent, TensorOps(), agent.environments.observations
        self.leaves = _by_input_name(observations.leaves)
        self.inputs = {name: ((*leaf.raw_shape,), _input_type(leaf)) for name, leaf in self.leaves.items()}
        if observations.masked_actions:
            self.inputs[MASK] = (observations.masked_actions,), np.dtype(bool)
        self._earlier = agent.config.obs_hist_len - 1  # frames that the state holds
        # A flag for an episode that has begun, the earlier frames of each leaf, and the recurrent state.
        self._sizes = [1, *(self._earlier * leaf.size for leaf in observations.leaves), agent.config.state_size]
        if self._earlier or agent.config.state_size:
            self.inputs[STATE_IN] = (sum(self._sizes),), np.dtype(np.float32)

    def function(self) -> Any:
        """A `tf.function` that takes the inputs by name or in their order, and gives the outputs in a dict."""
        specs = [tf.TensorSpec((self.batch, *shape), dtype, name) for name, (shape, dtype) in self.inputs.items()]
        return tf.function(
            lambda *given: self._step(dict(zip(self.inputs, given, strict=True))), specs, autograph=False
        )

    def _step(self, given: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        agent, ops = self._agent, self._ops
        frames = {leaf.name: _as_stored(leaf, given[name]) for name, leaf in self.leaves.items()}
        stacks, kept = {name: frame[:, None] for name, frame in frames.items()}, []
        if STATE_IN in given:
            ends = np.cumsum(self._sizes).tolist()
            begun, *earlier, stacks[STATE] = (
                given[STATE_IN][:, end - n : end] for end, n in zip(ends, self._sizes, strict=True)
            )
            for leaf, old in zip(self.leaves.values(), earlier if self._earlier else (), strict=False):
                new = tf.reshape(frames[leaf.name], (-1, leaf.size))
                stack = tf.concat([begun * old + (1 - begun) * tf.tile(new, (1, self._earlier)), new], axis=1)
                stacks[leaf.name] = tf.reshape(stack, (-1, self._earlier + 1, *leaf.shape))
                kept.append(stack[:, leaf.size :])
        if MASK in given:
            stacks[MASK] = given[MASK][:, None]
        obs, weights = agent.encoder(ops, stacks, agent.encoder.affine), agent.model.acting
        params = {name: tf.constant(part) for name, part in weights.layout.split(agent.actor.parameters).items()}
        outputs = weights.network(ops, params, obs)
        results = {ACTION: self._in_env_units(agent.model.best_action(ops, outputs, obs))}
        if STATE_IN in given:
            recurrent = [outputs.state] if agent.config.state_size else []
            results[STATE_OUT] = tf.concat([0 * begun + 1, *kept, *recurrent], axis=1)
        return results

    def _in_env_units(self, action: tf.Tensor) -> tf.Tensor:
        spec = self._agent.environments.actions
        if spec.counts:
            action = tf.reshape(action, (-1, len(spec.counts))) + spec.start
        else:
            scale, shift, low, high = spec.scaling.clip(-3e38, 3e38).astype(np.float32)
            action = self._ops.clip(action * scale + shift, low, high)
            action = action if spec.space.dtype.kind == "f" else tf.cast(tf.round(action), tf.int64)
        return tf.reshape(action, (-1, *spec.space.shape))


def _by_input_name(leaves: list[Leaf]) -> dict[str, Leaf]:
    """obs, or a Dict's key, in a form that every runtime takes as the name of an argument."""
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
    """What `Retouch` would make of a batch, in float32."""
    x = tf.cast(raw, tf.float32)
    if not leaf.retouch:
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
