"""The algorithms' networks and updates. A model knows nothing of threads, files or tracing."""

from rltf.models.ddpg import DDPG
from rltf.models.model import Model

__all__ = ["DDPG", "Model"]
