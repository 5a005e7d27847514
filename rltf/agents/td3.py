"""TD3: DDPG with twin critics, a smoothed target and a delayed actor."""

from rltf.agents.ddpg import DDPGConfig
from rltf.agents.families.continuous import ContinuousAgent
from rltf.models.td3 import TD3, TD3Settings


class TD3Config(TD3Settings, DDPGConfig):
    @property
    def default_target_period(self) -> int:
        return self.policy_delay


class AgentTD3(ContinuousAgent):
    """Twin delayed DDPG (Fujimoto et al. 2018)."""

    name = "td3"
    config_type = TD3Config
    model_type = TD3
