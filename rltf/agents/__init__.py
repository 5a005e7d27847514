"""The agents. Importing them loads no TensorFlow; building one does."""

from rltf.agents.acer import AgentACER
from rltf.agents.core.agent import Agent
from rltf.agents.core.callbacks import Callback
from rltf.agents.ddpg import AgentDDPG
from rltf.agents.dqn import AgentDQN
from rltf.agents.families.off_policy import OffPolicyAgent, OffPolicyConfig
from rltf.agents.families.on_policy import OnPolicyAgent, OnPolicyConfig
from rltf.agents.ppo import AgentPPO
from rltf.agents.rnd import AgentRND
from rltf.agents.sac import AgentSAC
from rltf.agents.td3 import AgentTD3

AGENTS: dict[str, type[Agent]] = {
    agent.name: agent for agent in (AgentDDPG, AgentTD3, AgentSAC, AgentDQN, AgentPPO, AgentRND, AgentACER)
}
