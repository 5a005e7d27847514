"""Optimizers over a network's flat parameter vector, and their configs."""

from rltf.optimizers.conf import OptimizerConf
from rltf.optimizers.rules import Adam, Optimizer, RMSProp
