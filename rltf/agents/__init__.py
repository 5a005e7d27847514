"""The agents. Importing them loads no TensorFlow; building one does."""

from rltf.agents.agent import Agent
from rltf.agents.callbacks import Callback
from rltf.agents.ddpg import AgentDDPG
from rltf.agents.off_policy import OffPolicyAgent

AGENTS: dict[str, type[Agent]] = {agent.name: agent for agent in (AgentDDPG,)}

__all__ = ["AGENTS", "Agent", "AgentDDPG", "Callback", "OffPolicyAgent"]
