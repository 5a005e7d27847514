from types import SimpleNamespace

import numpy as np
import pytest

from rltf import UsageError
from rltf.backend import tf
from rltf.optimizers import OptimizerConf
from rltf.optimizers.network_optimizer import NetworkOptimizer
from rltf.schedules import LinearSchedule

GRADIENTS = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)


def apply_gradients(conf, gradients):
    variable = tf.Variable(np.zeros(4, np.float32))
    optimizer = NetworkOptimizer("test", conf, variable, SimpleNamespace(sizes=[2, 2]), tf.Variable(0.1))
    norms = [float(optimizer.apply(tf.constant(gradient))) for gradient in gradients]
    assert norms == pytest.approx(np.linalg.norm(gradients, axis=1))
    return variable.numpy()


def test_adam_matches_the_paper():
    x = m = v = 0
    for t, g in enumerate(GRADIENTS, 1):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        x -= 0.1 * (m / (1 - 0.9**t)) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    assert apply_gradients(OptimizerConf("adam"), GRADIENTS) == pytest.approx(x, abs=1e-4)


def test_rmsprop_starts_at_one_with_epsilon_inside_the_root():
    x, mean_square = 0, 1
    for g in GRADIENTS:
        mean_square = 0.99 * mean_square + 0.01 * g * g
        x -= 0.1 * g / np.sqrt(mean_square + 0.5)
    assert apply_gradients(OptimizerConf("rmsprop", epsilon=0.5), GRADIENTS) == pytest.approx(x, abs=1e-5)


@pytest.mark.parametrize(
    ("clipping", "clipped"),
    [({"clip_norm": 1}, [0.6, 0.8, 0, 1]), ({"clip_global_norm": 6.5}, [1.5, 2, 0, 6])],
)
def test_the_clipped_gradient_is_the_one_applied(clipping, clipped):
    moved = apply_gradients(OptimizerConf("rmsprop", **clipping), np.float32([[3, 4, 0, 12]]))
    assert moved == pytest.approx(apply_gradients(OptimizerConf("rmsprop"), np.float32([clipped])))


def test_a_conf_carries_its_schedule():
    assert OptimizerConf("adam", LinearSchedule(1, 0, 100)).lr_value(25) == 0.75


@pytest.mark.parametrize("arguments", [{"opt_type": "sgd"}, {"betas": 1}, {"lr_schedule": -1}])
def test_a_wrong_conf_is_refused(arguments):
    with pytest.raises(UsageError):
        OptimizerConf(**arguments)


def test_adams_epsilon_is_added_before_the_bias_correction():
    g = GRADIENTS[0]
    step = 0.1 * g / (np.abs(g) + 0.5 / np.sqrt(1 - 0.999))
    assert apply_gradients(OptimizerConf("adam", epsilon=0.5), GRADIENTS[:1]) == pytest.approx(-step, rel=1e-4)


def test_rmsprops_momentum_repeats_a_share_of_the_last_step():
    gradients = np.float32([[1] * 4, [0] * 4])
    assert apply_gradients(OptimizerConf("rmsprop", momentum=0.5), gradients) == pytest.approx(-0.15, rel=1e-4)


@pytest.mark.parametrize(("limit", "clipped"), [(2**0.5 / 2, [0.3, 0.4, 0, 0.5]), (2, [0.6, 0.8, 0, 1])])
def test_the_global_limit_only_shrinks_what_the_limit_for_each_tensor_leaves(limit, clipped):
    moved = apply_gradients(OptimizerConf("rmsprop", clip_norm=1, clip_global_norm=limit), np.float32([[3, 4, 0, 12]]))
    assert moved == pytest.approx(apply_gradients(OptimizerConf("rmsprop"), np.float32([clipped])))
