import numpy as np
import pytest

from rltf.backend import tf
from rltf.memory.store import TERMINATED
from rltf.models.normalizers import ReturnNormalizer, RewardScale
from rltf.policies.running import RunningMoments


def test_a_constants_last_bit_is_not_a_signal():
    moments, constant = RunningMoments(1), np.float32(1000)
    moments.update(np.full((10, 1), constant))
    assert np.spacing(constant) / moments.std[0] < 1


@pytest.mark.parametrize(("reward", "std"), [(0, 1), (-30, 3)])
def test_rewards_that_never_vary_keep_a_scale(reward, std):
    scale = RewardScale(0.9, min_ratio=0.1)
    scale.update(np.full((5, 2), reward), np.full((5, 2), TERMINATED), episodic=True)
    assert scale.std == pytest.approx(std)


def test_older_targets_weigh_exponentially_less():
    normalizer, targets = ReturnNormalizer(), np.float32([[0, 2], [10, 30], [-5, 7]])
    normalizer.STEP = 0.5
    for batch in targets:
        normalizer.track(tf.constant(batch))
    each = np.repeat(targets, [1, 2, 4], axis=0)
    assert normalizer.moments.numpy()[:2] == pytest.approx([each.mean(), each.std()], rel=1e-5)
