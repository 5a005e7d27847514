"""Refuses networks and batches that would not fit in memory, and names the setting or space that makes them large."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from rltf.errors import label
from rltf.machine import require_memory
from rltf.spaces import ActionSpec, ObservationSpec

BYTES_PER_WEIGHT = 24  # float32 for the weight, its target, its gradient, two optimizer slots and the acting copy
BYTES_PER_ACTIVATION = 10  # as measured, with its gradient and its value in a target network
WEIGHTS_PER_PIXEL = 40  # a lower bound, for the dense layer after the convolutions
BYTES_PER_PICK = 24  # for each step in each epoch: its index, its weight and their copies


def require_weights(count: int, settings: Any, observations: ObservationSpec, actions: ActionSpec) -> None:
    """Refuse to train this many weights if they would not fit."""
    require_memory(BYTES_PER_WEIGHT * count, "training these networks", _remedy(settings, observations, actions, {}))


def require_networks(settings: Any, observations: ObservationSpec, actions: ActionSpec) -> None:
    """Refuse networks that are too large, by an estimate before they are built. `Model.weights` checks exactly."""
    vector, pixels = _input_sizes(observations)
    outputs = actions.size * getattr(settings, "quantiles", 1) * (settings.hidden or (1,))[-1]
    count = settings.weight_count(settings.obs_hist_len * vector) + settings.other_weights
    require_weights(count + WEIGHTS_PER_PIXEL * pixels + outputs, settings, observations, actions)


def require_updates(settings: Any, observations: ObservationSpec, actions: ActionSpec) -> None:
    """Refuse a round or an update that would not fit in memory. The update's peak is a rough estimate."""
    steps, batch_setting = settings.update_size, "batch_size" if "batch_size" in dict(settings) else "n_steps"
    if rollout := getattr(settings, "rollout_rows", 0) * settings.n_envs:
        steps, batch_setting = min(steps, rollout), batch_setting if settings.batch_size else "n_steps"
        picks = BYTES_PER_PICK * rollout * settings.n_epochs
        require_memory(picks, "shuffling a rollout", f"lower {label('n_epochs')} or {label('n_steps')}")
    round_bytes = getattr(settings, "round_steps", 0) * observations.nbytes
    require_memory(round_bytes, "a round", f"lower {label('round_steps')}")
    vector, pixels = _input_sizes(observations)
    quantiles, samples = getattr(settings, "quantiles", 1), getattr(settings, "dueling_samples", 1)
    widths = sum(int(np.sum(getattr(settings, name))) for name in settings.sizing("width"))
    if getattr(settings, "critic_hidden", None) == ():  # The critic is then as wide as the actor.
        widths += sum(settings.hidden)
    activations = settings.obs_hist_len * vector + 2 * pixels + quantiles * (actions.size + 3 * quantiles)
    activations += widths * (1 if actions.counts else samples)
    step_bytes = BYTES_PER_ACTIVATION * activations + 2 * settings.obs_hist_len * observations.nbytes
    remedy = _remedy(settings, observations, actions, {label(batch_setting): steps})
    require_memory(steps * step_bytes, f"an update on {steps:,} steps", remedy)


@contextlib.contextmanager
def explaining_exhaustion(settings: Any, raised: type[Exception], *errors: type[Exception]) -> Iterator[None]:
    """Turn running out of memory, which the estimates can miss, into an error that names the largest settings."""
    caught: tuple[type[Exception], ...] = (MemoryError, *errors)
    try:
        yield
    except caught as error:
        names = (*settings.sizing("width", "factor"), "batch_size", "n_steps", "n_envs", "memory_size", "image_size")
        sizes = _setting_sizes(settings, names)
        largest = ", ".join(sorted(sizes, key=sizes.__getitem__, reverse=True)[:3])
        raise raised(f"the run is out of memory; the largest of the settings that take it are {largest}") from error


def _input_sizes(observations: ObservationSpec) -> tuple[int, int]:
    """Return the size of one observation's encoded vector, and the number of pixels in its images."""
    vector = sum(leaf.encoded_size for leaf in observations.leaves if not leaf.image_axes)
    pixels = sum(leaf.shape[axes[0]] * leaf.shape[axes[1]] for leaf in observations.leaves if (axes := leaf.image_axes))
    return vector, pixels


def _remedy(settings: Any, observations: ObservationSpec, actions: ActionSpec, others: dict[str, int]) -> str:
    """Advise shrinking the largest of the settings, spaces and `others`, and any within a factor of four of it."""
    vector, pixels = _input_sizes(observations)
    spaces = {f"the observation space {observations.space}": vector, f"the action space {actions.space}": actions.size}
    images = {f"the images, by {label('image_size')}": pixels // 8}  # A pixel has fewer weights than a vector's entry.
    sizes = _setting_sizes(settings, settings.sizing("width", "factor")) | spaces | images | others
    return "shrink " + " or ".join(name for name, size in sizes.items() if 4 * size >= max(sizes.values()))


def _setting_sizes(settings: Any, names: tuple[str, ...]) -> dict[str, int]:
    values = {name: value for name, value in settings if name in names and value}
    return {label(name): max(value) if isinstance(value, tuple) else value for name, value in values.items()}
