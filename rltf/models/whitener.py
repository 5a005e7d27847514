"""Normalises observations for RND's target and predictor networks (Burda et al. 2019, section 2.4)."""

import copy
import dataclasses

import numpy as np

from rltf.distributed import world
from rltf.models.settings import ModelSettings
from rltf.networks import Inputs, InputShape, NumpyOps
from rltf.policies.encoder import Encoder
from rltf.policies.running import RunningMoments, TrimmedMoments
from rltf.spaces import Frames, ObservationSpec, batch_size
from rltf.state import Stateful

LIMIT = np.float32(5)  # standard deviations, as in the paper


class Whitener(Stateful):
    """Standardises and clips every entry of every Box, pixels too. Categories are one-hot, and an ego view is left out.

    Unlike the policy's encoder, it magnifies a change in an entry that has been constant, since that is novelty.
    """

    saved = ("count", "moments")

    def __init__(self, observations: ObservationSpec, settings: ModelSettings) -> None:
        observations = copy.copy(observations)
        self._leaves = observations.leaves = [leaf for leaf in observations.leaves if not leaf.view]
        self._boxes = [leaf for leaf in self._leaves if leaf.is_box]
        self._encoders = {  # by the number of frames in a stack
            n: Encoder(observations, settings.model_copy(update={"obs_hist_len": n, "normalize_observations": False}))
            for n in {1, settings.obs_hist_len}
        }
        robust = settings.observation_scaling == "robust"
        kinds = [TrimmedMoments if robust and not leaf.image_axes else RunningMoments for leaf in self._boxes]
        self.count, self.moments = 0, [kind(leaf.size) for kind, leaf in zip(kinds, self._boxes, strict=True)]

    def __call__(self, stacks: Frames) -> Inputs:
        whitened = {leaf.name: stacks[leaf.name] for leaf in self._leaves}
        for leaf, moments in zip(self._boxes, self.moments, strict=True):
            shift, scale = (part.astype(np.float32).reshape(leaf.shape) for part in (moments.mean, 1 / moments.std))
            values = whitened[leaf.name] = stacks[leaf.name] - shift
            values *= scale
            values.clip(-LIMIT, LIMIT, out=values)
        encoder = self._encoders[next(iter(whitened.values())).shape[1]]
        return encoder(NumpyOps(), whitened, np.array([0, 1], np.float32))  # no further shift or scale

    def shape(self, history: int) -> InputShape:
        """Return the shape of the network inputs for stacks of `history` frames."""
        shape = self._encoders[history].shape
        return InputShape(shape.vector, tuple(dataclasses.replace(image, scale=1.0) for image in shape.images))

    def update(self, frames: Frames) -> None:
        self.count += int(world().sum(batch_size(frames)))
        for leaf, moments in zip(self._boxes, self.moments, strict=True):
            moments.update(frames[leaf.name].reshape(-1, leaf.size))
