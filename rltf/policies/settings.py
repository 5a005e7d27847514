"""The settings that a policy reads. They come from an agent's config, or in `load_policy` from a checkpoint."""

from typing import Protocol


class PolicySettings(Protocol):
    hidden: tuple[int, ...]
    obs_hist_len: int
    normalize_observations: bool
    observation_range: float
    pad_images: bool

    @property
    def observation_scaling(self) -> str: ...

    @property
    def state_size(self) -> int: ...


class TanhSettings(PolicySettings, Protocol):
    noise_sigma: float | str


class GreedySettings(PolicySettings, Protocol):
    epsilon: float | str
    dueling: bool
    quantiles: int


class StochasticSettings(PolicySettings, Protocol):
    initial_std: float
    recurrent_size: int

    @property
    def recurrent(self) -> str: ...
