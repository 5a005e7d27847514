"""The store of experience that the two threads share, and the ways to sample and read it."""

from rltf.memory.buffers import Memory, ReplayBuffer
from rltf.memory.priorities import PrioritizedSampler
from rltf.memory.samplers import UniformSampler
from rltf.memory.store import RUNNING, SKIPPED, TERMINATED, TRUNCATED, Store
from rltf.memory.transitions import Transitions
