import typing

import numpy as np
import pytest

from rltf.backend import Plan, tf
from rltf.networks import MLP, Architecture, Inputs, InputShape, Weights
from rltf.networks.inputs import ImageShape
from rltf.networks.layers import Style, scaled_uniform
from rltf.networks.ops import Activation, NumpyOps, TensorOps
from rltf.state import Registry
from rltf.streams import RandomStreams

RNG = np.random.default_rng(0)


def build(inputs, activation="relu", layer_norm=False, hidden=(8, 6), **options):
    return MLP(Architecture(inputs, Style(activation, layer_norm), RandomStreams(0)), hidden, 3, **options)


@pytest.mark.parametrize("activation", typing.get_args(Activation))
@pytest.mark.parametrize("layer_norm", [False, True])
def test_numpy_and_tensorflow_agree(activation, layer_norm):
    network = build(InputShape(5), activation, layer_norm, action_dim=2, action_layer=1)
    flat = RNG.normal(size=network.layout.size).astype(np.float32)
    obs, action = Inputs(RNG.normal(size=(7, 5)).astype(np.float32), ()), RNG.normal(size=(7, 2)).astype(np.float32)
    in_numpy = network(NumpyOps(), network.layout.split(flat), obs, action)
    assert in_numpy.dtype == np.float32
    assert in_numpy == pytest.approx(Weights(network, flat, TensorOps(), Registry())(obs, action).numpy(), abs=1e-4)


def test_layer_norm_standardises_each_sample():
    x = NumpyOps().layer_norm(RNG.normal(3, 5, (4, 50)), gain=2, shift=1)
    assert (x.mean(axis=1), x.std(axis=1)) == (pytest.approx([1] * 4), pytest.approx([2] * 4, abs=1e-4))


def test_the_papers_critic_has_its_shapes_and_ranges():
    layout = build(InputShape(11), hidden=(400, 300), action_dim=2, action_layer=1).layout
    kernels = [part for name, part in layout.split(layout.initial(RNG)).items() if name.endswith("kernel")]
    assert [kernel.shape for kernel in kernels] == [(11, 400), (402, 300), (300, 3)]
    assert [np.abs(kernel).max() for kernel in kernels] == pytest.approx([11**-0.5, 402**-0.5, 3e-3], rel=0.01)


@pytest.mark.parametrize(
    ("shape", "padded", "rows", "columns"),
    [((84, 84, 4), True, 0, 0), ((37, 50, 3), False, 0, 0), ((37, 50, 3), True, 7, 2)],
)
def test_the_convolution_stack_is_dqns(shape, padded, rows, columns):
    network = build(InputShape(0, (ImageShape(shape, 1 / 255, padded),)), hidden=())
    flat = network.layout.initial(RNG)
    p, image = network.layout.split(flat), RNG.integers(0, 256, (2, *shape), np.uint8)
    x = np.pad(image.astype(np.float32) / 255, ((0, 0), (0, rows), (0, columns), (0, 0)))
    for index, (size, stride, filters) in enumerate([(8, 4, 32), (4, 2, 64), (3, 1, 64)]):
        kernel, bias = p[f"image0/conv{index}/kernel"], p[f"image0/conv{index}/bias"]
        assert kernel.shape == (size, size, x.shape[-1], filters)
        x = tf.nn.relu(tf.nn.conv2d(x, kernel, stride, "VALID") + bias).numpy()
    x = np.maximum(x.reshape(2, -1) @ p["image0/dense/kernel"] + p["image0/dense/bias"], 0)
    outputs = Weights(network, flat, TensorOps(), Registry())(Inputs(None, (image,))).numpy()
    assert outputs == pytest.approx(x @ p["head/kernel"] + p["head/bias"], abs=1e-6)


def test_bfloat16_is_close_but_not_equal():
    network = build(InputShape(5), hidden=(64, 64))
    flat, obs = network.layout.initial(RNG), Inputs(RNG.normal(size=(7, 5)).astype(np.float32), ())
    exact, rough = (
        Weights(network, flat, TensorOps(Plan(precision=precision)), Registry())(obs).numpy()
        for precision in ("float32", "bfloat16")
    )
    assert 0 < np.abs(exact - rough).max() < 0.02 * np.abs(exact).max()


def test_layer_norm_comes_between_each_product_and_its_activation():
    network = build(InputShape(5), layer_norm=True)
    p, obs = network.layout.split(RNG.normal(size=network.layout.size)), RNG.normal(size=5)
    x = obs
    for layer in ("hidden0", "hidden1"):
        x = x @ p[f"{layer}/kernel"] + p[f"{layer}/bias"]
        x = np.maximum((x - x.mean()) / x.std() * p[f"{layer}/gain"] + p[f"{layer}/shift"], 0)
    assert network(NumpyOps(), p, Inputs(obs, ())) == pytest.approx(x @ p["head/kernel"] + p["head/bias"], abs=1e-3)


@pytest.mark.parametrize("shape", [(100, 400), (400, 100)])
def test_a_scale_keeping_kernel_has_the_norm_of_an_orthogonal_one(shape):
    assert np.linalg.norm(scaled_uniform(2)(RNG, shape)) == pytest.approx(2 * np.linalg.norm(np.eye(*shape)), rel=0.02)
