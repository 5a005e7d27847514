"""The algorithms' networks and updates. An update knows nothing of threads, files or MPI."""

from rltf.models.acer import ACER
from rltf.models.ddpg import DDPG
from rltf.models.dqn import DQN
from rltf.models.model import Model
from rltf.models.on_policy import OnPolicyModel
from rltf.models.ppo import PPO
from rltf.models.rnd import RND
from rltf.models.sac import SAC
from rltf.models.td3 import TD3
