"""DDPG: a deterministic actor and one critic, exploring with action or parameter noise."""

from rltf.agents.families.continuous import ContinuousAgent, ContinuousConfig
from rltf.models.ddpg import DDPG, DDPGSettings


class DDPGConfig(DDPGSettings, ContinuousConfig):
    pass


class AgentDDPG(ContinuousAgent):
    """Deep deterministic policy gradient (Lillicrap et al. 2016)."""

    name = "ddpg"
    config_type = DDPGConfig
    model_type = DDPG
