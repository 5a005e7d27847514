"""The store of experience that the two threads share."""

from rltf.memory.priorities import PrioritizedReplayBuffer
from rltf.memory.replay_buffer import ReplayBuffer, Transitions

__all__ = ["PrioritizedReplayBuffer", "ReplayBuffer", "Transitions"]
