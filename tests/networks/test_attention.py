import numpy as np
import pytest

from rltf.backend import tf
from rltf.networks import Layout
from rltf.networks.attention import HEADS, KEY_DEPTH, VALUE_DEPTH, AugmentedConv, SelfAttention
from rltf.networks.inputs import ImageShape
from rltf.networks.layers import ConvSpec, Style
from rltf.networks.ops import TensorOps
from rltf.networks.torsos import Convolutions

RNG = np.random.default_rng(0)


def scrambled(layout):
    return layout.split(RNG.normal(0, 0.5, layout.size).astype(np.float32))


def plain_attention(params, name, x):
    """Bello et al. 2019, eq. 1 to 3, one position and one head at a time."""
    height, width, _ = x.shape
    queries, keys, values = (
        (x @ params[f"{name}/{part}"]).reshape(height, width, HEADS, -1) for part in ("queries", "keys", "values")
    )
    attended, weights = np.zeros((height, width, HEADS, VALUE_DEPTH)), np.zeros((HEADS, height, width, height, width))
    for head, iy, ix in np.ndindex(HEADS, height, width):
        logits = np.zeros((height, width))
        for jy, jx in np.ndindex(height, width):
            relative = params[f"{name}/rows"][jy - iy + height - 1] + params[f"{name}/columns"][jx - ix + width - 1]
            logits[jy, jx] = queries[iy, ix, head] @ (keys[jy, jx, head] + relative) / KEY_DEPTH**0.5
        weights[head, iy, ix] = np.exp(logits) / np.exp(logits).sum()
        attended[iy, ix, head] = np.tensordot(weights[head, iy, ix], values[:, :, head])
    return attended.reshape(height, width, -1) @ params[f"{name}/mix"], weights.reshape(HEADS, -1, height, width)


def test_attention_matches_a_plain_loop():
    layout = Layout()
    attention = SelfAttention(layout, "a", (3, 4, 5))
    params, x = scrambled(layout), RNG.normal(size=(2, 3, 4, 5)).astype(np.float32)
    for ours, plain in zip(
        attention(params, x), zip(*(plain_attention(params, "a", one) for one in x), strict=True), strict=True
    ):
        assert ours.numpy() == pytest.approx(np.array(plain), abs=1e-4)


def test_an_augmented_convolution_joins_filters_and_attention_over_the_same_windows():
    layout = Layout()
    conv = AugmentedConv(layout, "c", (8, 6, 3), ConvSpec(20, 4, 2))
    params, x = scrambled(layout), RNG.normal(size=(8, 6, 3)).astype(np.float32)
    windows = np.array([[x[y : y + 4, z : z + 4] for z in (0, 2)] for y in (0, 2, 4)])
    filtered = np.tensordot(windows, params["c/kernel"], 3) + params["c/bias"]
    attended, _ = plain_attention(params, "c/attention", windows.mean(axis=(2, 3)))
    assert conv(TensorOps(), params, x[None], None)[0].numpy() == pytest.approx(
        np.dstack([filtered, attended]), abs=1e-4
    )


@pytest.mark.parametrize("attention", [False, True])
def test_a_batch_taken_in_parts_equals_one_taken_whole(attention):
    layout = Layout()
    convolutions = Convolutions(layout, "c", ImageShape((44, 52, 1), 1 / 255), Style("relu"), attention)
    params, maps = layout.split(layout.initial(RNG)), []
    pictures = tf.constant(RNG.integers(256, size=(101, 44, 52, 1), dtype=np.uint8))
    whole = convolutions(TensorOps(), params, pictures, maps).numpy()
    assert convolutions(TensorOps(), params, pictures).numpy() == pytest.approx(whole, abs=1e-5)
    assert [part.shape[1:] for part in maps] == [(8, 20, 4, 5), (8, 6, 2, 3)] * attention
