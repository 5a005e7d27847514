"""The network that actors and critics are made of: a torso, hidden layers and a linear head."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rltf.networks.inputs import InputShape
from rltf.networks.keras_torso import KerasTorso
from rltf.networks.layers import Dense, Head, Layout, Network, Params, Style
from rltf.networks.ops import Array, Ops
from rltf.networks.torsos import Torso, TorsoStyle
from rltf.streams import RandomStreams


@dataclass(frozen=True)
class Architecture:
    """What all of a model's networks have in common. `network` is the user's Keras torso, if any."""

    inputs: InputShape
    style: Style
    streams: RandomStreams
    network: Any = None
    bottleneck: bool = False  # these two as in TorsoStyle
    attention: bool = False

    def torso(self, layout: Layout, name: str) -> Torso | KerasTorso:
        if self.network is None:
            return Torso(layout, name, self.inputs, TorsoStyle(self.style, self.bottleneck, self.attention))
        return KerasTorso(layout, name, self.inputs, self.network, self.streams.seed("keras", layout.size))


class Layers:
    """Hidden layers and a linear head: [batch, outputs] from features and, with `actions` dimensions, an action that
    enters at `action_layer`.
    """

    def __init__(
        self,
        layout: Layout,
        name: str,
        widths: Sequence[int],
        style: Style,
        *,
        actions: int = 0,
        action_layer: int = 0,
        head_gain: float = 0.0,
    ) -> None:
        """`widths` are those of the features, of each hidden layer, and of the outputs."""
        self._action_layer = action_layer if actions else None
        self._layers: list[Dense | Head] = []
        inputs = list(widths[:-1])
        inputs[action_layer] += actions
        for index, width in enumerate(widths[1:-1]):
            exact = index in (0, self._action_layer)  # Eight bits of an observation or an action are too few.
            self._layers.append(Dense(layout, f"{name}hidden{index}", inputs[index], width, style, exact))
        self._layers.append(Head(layout, f"{name}head", inputs[-1], widths[-1], head_gain))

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
        actions: int = 0,
        action_layer: int = 0,
        layout: Layout | None = None,
        name: str = "",
    ) -> None:
        self.layout = layout or Layout()
        self._torso = architecture.torso(self.layout, name)
        widths = (self._torso.features, *hidden, outputs)
        self._layers = Layers(self.layout, name, widths, architecture.style, actions=actions, action_layer=action_layer)

    def __call__(self, ops: Ops, params: Params, *inputs: Any) -> Array:
        return self._layers(ops, params, self._torso(ops, params, inputs[0]), *inputs[1:])
