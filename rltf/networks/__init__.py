"""Networks as pure functions of their parameters and inputs, which run in both NumPy and TensorFlow."""

from rltf.networks.inputs import ImageShape, Inputs, InputShape
from rltf.networks.layers import Layout, Network, Params, Style
from rltf.networks.mlp import MLP, Architecture, Critics, Layers
from rltf.networks.ops import Array, NumpyOps, Ops, TensorOps
from rltf.networks.weights import Weights
