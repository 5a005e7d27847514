"""An observation as networks take it."""

from dataclasses import dataclass
from typing import NamedTuple

from rltf.networks.ops import Array


class Inputs(NamedTuple):
    vector: Array  # [batch, features], normalised; None if the observation is all images
    images: tuple[Array, ...]  # each [batch, height, width, channels], in its stored type
    mask: Array = None  # [batch, action_dim], true for the allowed actions, if actions are masked
    state: Array = None  # [batch, size], the recurrent state before this observation


@dataclass(frozen=True)
class ImageShape:
    shape: tuple[int, int, int]
    scale: float  # brings pixels into [-1, 1]
    padded: bool = True  # whether to pad the image so that the convolutions reach every pixel


@dataclass(frozen=True)
class InputShape:
    vector: int
    images: tuple[ImageShape, ...] = ()
