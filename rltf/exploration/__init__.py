"""How agents depart from their policy to explore."""

from rltf.exploration.action_noise import ExplorationNoise, GaussianNoise, OrnsteinUhlenbeckNoise
from rltf.exploration.epsilon import epsilon_greedy
from rltf.exploration.parameter_noise import ParameterNoise
