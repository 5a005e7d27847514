"""SAC: a stochastic actor, which explores by itself, and twin critics."""

from rltf.agents.families.continuous import ContinuousAgent, ContinuousConfig
from rltf.models.sac import SAC, SACSettings
from rltf.settings import with_defaults


@with_defaults(action_noise="none")
class SACConfig(SACSettings, ContinuousConfig):
    pass


class AgentSAC(ContinuousAgent):
    """Soft actor-critic (Haarnoja et al. 2018)."""

    name = "sac"
    config_type = SACConfig
    model_type = SAC
