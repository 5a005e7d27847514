import numpy as np
import pytest

from rltf.backend import tf
from rltf.networks import MLP, Architecture, Inputs, InputShape, NumpyOps, Style, TensorOps, Weights
from rltf.state import Registry
from rltf.streams import RandomStreams

X = np.random.default_rng(0).normal(3, 2, (16, 4)).astype(np.float32)


@pytest.fixture
def weights():
    network = MLP(Architecture(InputShape(4), Style("tanh", batch_norm=True), RandomStreams(0)), (5,), 2)
    return Weights(network, network.layout.initial(np.random.default_rng(1)), TensorOps(), Registry())


def hidden(params):
    return X @ params["hidden0/kernel"] + params.get("hidden0/bias", 0)


def outputs(params, mean, variance):
    return np.tanh((hidden(params) - mean) / np.sqrt(variance + 1e-3)) @ params["head/kernel"] + params["head/bias"]


def test_training_mode_takes_the_batchs_statistics_and_moves_the_running_ones(weights):
    before = weights.state_dict()
    mean, variance = hidden(before).mean(axis=0), hidden(before).var(axis=0)
    assert weights(Inputs(X, ()), training=True).numpy() == pytest.approx(outputs(before, mean, variance), abs=1e-6)
    after = weights.state_dict()
    assert after["hidden0/mean"] == pytest.approx(0.01 * mean, abs=1e-6)
    assert after["hidden0/variance"] == pytest.approx(0.99 + 0.01 * variance, abs=1e-6)
    expected = pytest.approx(outputs(after, after["hidden0/mean"], after["hidden0/variance"]), abs=1e-6)
    assert weights(Inputs(X, ())).numpy() == expected == weights.network(NumpyOps(), after, Inputs(X, ()))


def test_a_frozen_copy_keeps_its_state_and_no_gradient_reaches_any(weights):
    target = weights.frozen_copy()
    target(Inputs(X, ()), training=True)
    assert not target.state_dict()["hidden0/mean"].any()
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(weights(Inputs(X, ())) + weights(Inputs(X, ()), training=True) ** 2)
    gradient = tape.gradient(loss, weights.variable).numpy()
    assert gradient.any() and not (gradient * weights.layout.mask("state")).any()
