"""The network that actors and critics are made of: a torso, hidden layers and a linear head."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rltf.networks.inputs import Inputs, InputShape
from rltf.networks.keras_torso import KerasTorso
from rltf.networks.layers import Dense, Head, Layout, Network, Params
from rltf.networks.ops import Activation, Array, Ops
from rltf.networks.torsos import Torso, TorsoStyle
from rltf.streams import Streams


@dataclass(frozen=True)
class Architecture:
    """What all of a model's networks have in common. `network` is the user's Keras torso, if any."""

    inputs: InputShape
    activation: Activation
    layer_norm: bool
    streams: Streams
    network: Any = None
    bottleneck: bool = False  # as in TorsoStyle

    def torso(self, layout: Layout, name: str) -> Torso | KerasTorso:
        if self.network is None:
            return Torso(layout, name, self.inputs, TorsoStyle(self.activation, self.layer_norm, self.bottleneck))
        return KerasTorso(layout, name, self.inputs, self.network, self.streams.seed("keras", layout.size))


class MLP(Network):
    """[batch, outputs] from an observation and, with `actions` dimensions, an action that enters at `action_layer`.

    With a `layout`, it is the part called `name` of a larger network.
    """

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
        self._action_layer = action_layer if actions else None
        self._layers: list[Dense | Head] = []
        widths = [self._torso.features, *hidden]
        widths[action_layer] += actions
        for index, width in enumerate(hidden):
            exact = index in (0, self._action_layer)  # Eight bits of an observation or an action are too few.
            options = (architecture.activation, architecture.layer_norm, exact)
            self._layers.append(Dense(self.layout, f"{name}hidden{index}", widths[index], width, *options))
        self._layers.append(Head(self.layout, f"{name}head", widths[-1], outputs))

    def __call__(self, ops: Ops, params: Params, *inputs: Any) -> Array:
        obs: Inputs = inputs[0]
        x = self._torso(ops, params, obs)
        for index, layer in enumerate(self._layers):
            if index == self._action_layer:
                x = ops.concat([x, inputs[1]])
            x = layer(ops, params, x)
        return x
