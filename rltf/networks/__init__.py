"""Networks as pure functions of their parameters and inputs, over operations that NumPy and TensorFlow both fill."""

from rltf.networks.inputs import Inputs, InputShape
from rltf.networks.layers import Layout, Network
from rltf.networks.mlp import MLP, Architecture
from rltf.networks.weights import Weights

__all__ = ["MLP", "Architecture", "InputShape", "Inputs", "Layout", "Network", "Weights"]
