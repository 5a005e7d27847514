"""The settings that a policy reads. They come from an agent's config, or in `load_policy` from a checkpoint."""

from typing import Protocol

from rltf.networks.ops import Activation


class PolicySettings(Protocol):
    hidden: tuple[int, ...]
    activation: Activation
    layer_norm: bool
    obs_hist_len: int
    normalize_observations: bool
    observation_range: float
    pad_images: bool

    @property
    def observation_scaling(self) -> str: ...

    @property
    def state_size(self) -> int: ...
