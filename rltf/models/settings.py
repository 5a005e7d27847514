"""The settings that every model has."""

import itertools
from typing import Literal

from rltf.backend import Engine, Precision
from rltf.networks.ops import Activation
from rltf.settings import Count, Settings, Widths, setting


class ModelSettings(Settings):
    """Networks"""

    hidden: Widths = setting((256, 256), "widths of the hidden layers", fixed="network", sizes="width")
    activation: Activation = setting("relu", "nonlinearity of the hidden layers", fixed="network")
    layer_norm: bool = setting(False, "LayerNorm before each nonlinearity", fixed="network")
    obs_hist_len: Count = setting(
        1, "observations stacked into one input", ge=1, le=1024, fixed="network", sizes="factor"
    )
    normalize_observations: bool = setting(
        True, "standardise vectors, and brighten dim images, by running statistics", fixed="network"
    )
    observation_scaling: Literal["robust", "clipped"] = setting(
        "robust",
        "robust ignores constants and outliers, and compresses the tails; clipped is Baselines' plain clipping",
        needs={"normalize_observations": [True]},
        fixed="network",
    )
    observation_range: float = setting(
        5.0,
        "standard deviations from the mean beyond which observations are compressed or clipped",
        gt=0,
        needs={"normalize_observations": [True]},
        fixed="network",
    )
    pad_images: bool = setting(True, "pad images so that the convolutions reach every pixel", fixed="network")
    optimizer: Literal["adam", "rmsprop"] = setting("adam", "update rule", fixed="run")
    clip_norm: float = setting(0.0, "largest norm of each tensor's gradient; 0 for no limit", ge=0)
    clip_global_norm: float = setting(0.0, "largest norm of each network's gradient; 0 for no limit", ge=0)
    schedule_steps: Count = setting(0, "steps that schedules run over; 0 for the run's length", ge=0)
    engine: Literal["auto", Engine] = setting("auto", "how TensorFlow runs updates; eager is for debuggers")
    precision: Precision = setting("float32", "type of the hidden layers' matrix products and convolutions in training")
    threads: Count = setting(0, "TensorFlow's threads within one operation; 0 to choose by the model", ge=0, le=1024)

    def weight_count(self, inputs: int) -> int:
        """Estimate how many weights the trained networks have, for an input of this size."""
        return mlp_weight_count(inputs, self.hidden)

    @property
    def other_weights(self) -> int:
        """An estimate of the weights in any networks that `weight_count` leaves out."""
        return 0

    @property
    def state_size(self) -> int:
        """The size of the recurrent state; 0 without recurrence."""
        return 0


def mlp_weight_count(inputs: int, hidden: tuple[int, ...]) -> int:
    return sum(before * after for before, after in itertools.pairwise((inputs, *hidden, 1)))
