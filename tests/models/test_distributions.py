import itertools
import math

import numpy as np
import pytest

from rltf.formulas import MASKED, Categorical, Gaussian, SquashedGaussian
from rltf.networks.ops import NumpyOps, TensorOps

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(("counts", "shape"), [((4,), ()), ((2, 2), (2,)), ((3, 1, 2), (3,))])
def test_choices_have_the_probabilities_entropy_and_frequencies_of_their_softmaxes(counts, shape):
    logits = RNG.normal(size=sum(counts)).astype(np.float32)
    logits[0] = MASKED
    softmaxes = [np.exp(part) / np.exp(part).sum() for part in np.split(logits, np.cumsum(counts)[:-1])]
    actions = np.array(list(itertools.product(*map(range, counts))))
    chances = np.array([math.prod(part[value] for part, value in zip(softmaxes, row, strict=True)) for row in actions])

    policy = Categorical(TensorOps(), np.tile(logits, (len(actions), 1)), counts, shape)
    assert np.exp(policy.log_prob(actions.reshape(-1, *shape))) == pytest.approx(chances, abs=1e-6)
    assert float(policy.entropy()[0]) == pytest.approx(-sum(p * math.log(p) for p in chances if p), abs=1e-5)
    assert np.ravel(policy.mode()[0]).tolist() == actions[chances.argmax()].tolist()

    noise = Categorical.noise(RNG, (20_000, len(logits)))
    drawn = Categorical(NumpyOps(), logits[None], counts, shape).sample(noise).reshape(20_000, -1)
    assert [(drawn == row).all(axis=1).mean() for row in actions] == pytest.approx(chances, abs=0.012)
    assert (drawn[:, 0] > 0).all()


def test_a_gaussian_has_the_worked_density_and_entropy():
    outputs = np.float32([[1, -1, math.log(2), 0]])
    policy = Gaussian(TensorOps(), outputs)
    assert math.exp(policy.log_prob(np.float32([[3, -1]]))[0]) == pytest.approx(math.exp(-0.5) / (2 * 2 * math.pi))
    assert float(policy.entropy()[0]) == pytest.approx(math.log(2 * 2 * math.pi * math.e))
    assert Gaussian(NumpyOps(), outputs).sample(np.float32([[0.5, 1]])).tolist() == [[2, 0]]


def test_a_squashed_density_integrates_to_the_gaussians_probability():
    """tanh(u) is below tanh(mean + deviation) as often as a standard normal is below 1."""
    actions = np.linspace(-1, math.tanh(0.3 + 0.5), 2001, dtype=np.float32)
    densities = np.exp(
        SquashedGaussian(TensorOps(), np.float32([[0.3, math.log(0.5)]])).log_densities(actions[:, None])
    )
    assert densities.mean() * np.ptp(actions) == pytest.approx(0.8413, abs=1e-3)


def test_a_squashed_gaussians_log_deviation_is_bounded():
    policy = SquashedGaussian(NumpyOps(), np.float32([[0, 0, 9, -50]]))
    assert np.log(np.arctanh(policy.sample(np.float32(0.1))[0]) / 0.1) == pytest.approx([2, -20], abs=1e-4)
