"""Train on your own environment.

From this folder it also trains by: rltf train sac --env custom_environment:Heater --max-episode-steps 40
"""

import gymnasium
import numpy as np
from gymnasium import spaces

from rltf.agents import AgentSAC


class Heater(gymnasium.Env):
    """Bring a room to a set temperature. Observations and actions are in their physical units."""

    def __init__(self, leak: float = 0.05) -> None:
        self.leak = leak
        self.observation_space = spaces.Dict(room=spaces.Box(-20, 80, (1,)), setpoint=spaces.Box(15, 25, (1,)))
        self.action_space = spaces.Box(0, 3000, (1,))  # watts

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.room, self.setpoint = self.np_random.uniform(10, 15), self.np_random.uniform(15, 25)
        return self.observe(), {}

    def step(self, action: np.ndarray) -> tuple[dict, float, bool, bool, dict]:
        self.room += action[0] / 1000 - self.leak * self.room
        error = abs(self.room - self.setpoint)
        return self.observe(), -error / 10, False, False, {"is_success": error < 1, "error": error}

    def observe(self) -> dict:
        return {"room": np.array([self.room], np.float32), "setpoint": np.array([self.setpoint], np.float32)}


def main() -> float:
    settings = {"max_steps": 8_000, "max_episode_steps": 40, "hidden": (64, 64), "gamma": 0.9, "temperature": 0.1}
    with AgentSAC(Heater, info_keys=["error"], **settings) as agent:
        return agent.train().evaluate(episodes=20).info["success_rate"]


if __name__ == "__main__":
    print("Success rate:", main())
