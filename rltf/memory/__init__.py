"""The store of experience that the two threads share."""

from rltf.memory.replay_buffer import ReplayBuffer, Transitions

__all__ = ["ReplayBuffer", "Transitions"]
