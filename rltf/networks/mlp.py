"""The network that actors and critics are made of: a torso, hidden layers and a linear head."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rltf.networks.inputs import Inputs, InputShape
from rltf.networks.keras_torso import KerasTorso
from rltf.networks.layers import Dense, Layout, Linear, Network, Params, Style, dense_initializers
from rltf.networks.ops import Array, Ops
from rltf.networks.torsos import Torso
from rltf.streams import RandomStreams


class VectorTorso(NamedTuple):
    """An observation without images is already a vector of features."""

    features: int

    def __call__(self, ops: Ops, params: Params, obs: Inputs) -> Array:
        return obs.vector


@dataclass(frozen=True)
class Architecture:
    """What all of a model's networks have in common. `network` is the user's Keras torso, if any."""

    inputs: InputShape
    style: Style
    streams: RandomStreams
    network: Any = None
    bottleneck: bool = False  # `Torso` explains this and `attention`.
    attention: bool = False

    def torso(self, layout: Layout, name: str) -> VectorTorso | Torso | KerasTorso:
        if self.network is not None:
            return KerasTorso(layout, name, self.inputs, self.network, self.streams.seed("keras", layout.size))
        if self.inputs.images:
            return Torso(layout, name, self.inputs, self.style, self.bottleneck, self.attention)
        return VectorTorso(self.inputs.vector)


class Layers:
    """Hidden layers and a linear head. With an `action_dim`, an action joins the input of layer `action_layer`."""

    def __init__(
        self,
        layout: Layout,
        name: str,
        widths: Sequence[int],
        style: Style,
        *,
        action_dim: int = 0,
        action_layer: int = 0,
        head_gain: float = 0.0,
    ) -> None:
        """`widths` are those of the features, of each hidden layer, and of the outputs."""
        self._action_layer = action_layer if action_dim else None
        self._layers: list[Linear] = []
        inputs = list(widths[:-1])
        inputs[action_layer] += action_dim
        for index, width in enumerate(widths[1:-1]):
            exact = index in (0, self._action_layer)  # bfloat16's eight bits are too few for observations and actions.
            self._layers.append(Dense(layout, f"{name}hidden{index}", inputs[index], width, style, exact))
        small = dense_initializers(3e-3, head_gain)  # The first outputs are near zero (Lillicrap et al. 2016).
        self._layers.append(Linear(layout, f"{name}head/", (inputs[-1], widths[-1]), small, head=True))

    def __call__(self, ops: Ops, params: Params, x: Array, action: Array = None) -> Array:
        for index, layer in enumerate(self._layers):
            if index == self._action_layer:
                x = ops.concat([x, action])
            x = layer(ops, params, x)
        return x


class MLP(Network):
    """A torso, then `Layers`. With a `layout`, it is the part called `name` of a larger network."""

    def __init__(
        self,
        architecture: Architecture,
        hidden: Sequence[int],
        outputs: int,
        *,
        action_dim: int = 0,
        action_layer: int = 0,
        layout: Layout | None = None,
        name: str = "",
    ) -> None:
        self.layout = layout or Layout()
        self._torso = architecture.torso(self.layout, name)
        widths, style = (self._torso.features, *hidden, outputs), architecture.style
        self._layers = Layers(self.layout, name, widths, style, action_dim=action_dim, action_layer=action_layer)

    def __call__(self, ops: Ops, params: Params, *inputs: Any) -> Array:
        return self._layers(ops, params, self._torso(ops, params, inputs[0]), *inputs[1:])


class Critics(Network):
    """Independent Q networks. `(obs, action)` gives [batch, critics]; `(obs, action, index)` runs only that critic."""

    def __init__(
        self, architecture: Architecture, hidden: Sequence[int], count: int, action_dim: int, layer: int
    ) -> None:
        self.layout = Layout()
        critic = functools.partial(MLP, action_dim=action_dim, action_layer=layer, layout=self.layout)
        self._members = [critic(architecture, hidden, 1, name=f"q{index}/") for index in range(count)]

    def __call__(self, ops: Ops, params: Params, *inputs: Any) -> Array:
        obs, action, *only = inputs
        members = [self._members[index] for index in only] or self._members
        return ops.concat([member(ops, params, obs, action) for member in members])
