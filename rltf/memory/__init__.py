"""The store of experience that the two threads share, and the ways to sample and read it."""

from rltf.memory.buffers import Memory, ReplayBuffer
from rltf.memory.transitions import Transitions

__all__ = ["Memory", "ReplayBuffer", "Transitions"]
