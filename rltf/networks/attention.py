"""Attention-augmented convolutions (Bello et al. 2019)."""

import numpy as np

from rltf.backend import tf
from rltf.networks.layers import Conv, ConvSpec, Layout, Params, scaled_uniform, uniform
from rltf.networks.ops import Array, TensorOps

HEADS = 8
KEY_DEPTH, VALUE_DEPTH = 4, 2  # for each head; in the paper's terms, with 64 filters, kappa is 0.5 and upsilon 0.25


class SelfAttention:
    """Multi-head attention between the positions of a [batch, height, width, channels] map (section 3.1)."""

    def __init__(self, layout: Layout, name: str, shape: tuple[int, int, int]) -> None:
        self._height, self._width, channels = shape
        self.features = HEADS * VALUE_DEPTH
        self._queries, self._keys, self._values = (
            layout.add(f"{name}/{part}", (channels, HEADS * depth), "kernel", scaled_uniform(1.0))
            for part, depth in (("queries", KEY_DEPTH), ("keys", KEY_DEPTH), ("values", VALUE_DEPTH))
        )
        self._rows, self._columns = (  # an embedding for each offset, shared by the heads
            layout.add(f"{name}/{part}", (2 * side - 1, KEY_DEPTH), "kernel", uniform((3 / KEY_DEPTH) ** 0.5))
            for part, side in (("rows", self._height), ("columns", self._width))
        )
        self._mix = layout.add(f"{name}/mix", (self.features, self.features), "kernel", scaled_uniform(1.0))

    def __call__(self, params: Params, x: Array) -> tuple[Array, Array]:
        """Return the output map (eq. 1 and 2), and the attention weights [batch, heads, queries, height, width]."""
        height, width, positions = self._height, self._width, self._height * self._width

        def heads(kernel: str, depth: int) -> Array:
            projected = tf.reshape(x, (-1, x.shape[-1])) @ params[kernel]
            return tf.transpose(tf.reshape(projected, (-1, positions, HEADS, depth)), (0, 2, 1, 3))

        queries = heads(self._queries, KEY_DEPTH) * KEY_DEPTH**-0.5
        # Eq. 3 is q_i . (k_j + r_row[y_j - y_i] + r_column[x_j - x_i]). Each query is extended by its product with the
        # embedding of every row and column, and each key by its own row and column, one-hot. One product does the rest.
        grid = tf.reshape(queries, (-1, HEADS, height, width, KEY_DEPTH))
        by_row = tf.einsum("bhyxd,yjd->bhyxj", grid, tf.gather(params[self._rows], _offsets(height)))
        by_column = tf.einsum("bhyxd,xjd->bhyxj", grid, tf.gather(params[self._columns], _offsets(width)))
        queries = tf.reshape(
            tf.concat([grid, by_row, by_column], -1), (-1, HEADS, positions, KEY_DEPTH + height + width)
        )
        keys = heads(self._keys, KEY_DEPTH)
        indices = np.hstack([np.repeat(np.eye(height), width, axis=0), np.tile(np.eye(width), (height, 1))])
        keys = tf.concat([keys, tf.zeros_like(keys[..., :1]) + indices.astype(np.float32)], -1)
        weights = tf.nn.softmax(tf.matmul(queries, keys, transpose_b=True))
        attended = tf.transpose(weights @ heads(self._values, VALUE_DEPTH), (0, 2, 1, 3))
        mixed = tf.reshape(attended, (-1, self.features)) @ params[self._mix]
        return (
            tf.reshape(mixed, (-1, height, width, self.features)),
            tf.reshape(weights, (-1, HEADS, positions, height, width)),
        )


class AugmentedConv:
    """A convolution in which self-attention replaces a quarter of the filters (section 3.2).

    The input to attention is average-pooled with the convolution's size and stride, so both outputs have one shape.
    """

    def __init__(self, layout: Layout, name: str, shape: tuple[int, int, int], spec: ConvSpec) -> None:
        self._spec = spec
        self._attention = SelfAttention(layout, f"{name}/attention", (*spec.output_shape(shape)[:2], shape[2]))
        self._conv = Conv(layout, name, shape[2], spec._replace(filters=spec.filters - self._attention.features))

    def __call__(self, ops: TensorOps, params: Params, x: Array, maps: list[Array] | None) -> Array:
        pooled = tf.nn.avg_pool2d(ops.to_float(x), self._spec.size, self._spec.stride, "VALID")
        attended, weights = self._attention(params, pooled)
        if maps is not None:
            maps.append(weights)
        return ops.concat([self._conv(ops, params, x), attended])


def _offsets(side: int) -> np.ndarray:
    """Return a matrix whose entry [i, j] is the index of the embedding of the offset j - i."""
    return np.arange(side) - np.arange(side)[:, None] + side - 1
