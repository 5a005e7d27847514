"""The environments of the stored runs that were given one in Python."""

import numpy as np
from gymnasium import spaces

from tests.support import Walk


class Sensors(Walk):
    """Beside the walk: two constant features, and a rare one that lies far out in the tail."""

    def __init__(self, actions):
        super().__init__(actions)
        self.observation_space = spaces.Box(-np.inf, np.inf, (5,))

    def observe(self):
        return np.float32([self.x, self.time, 1, 0, 40 * (self.np_random.random() < 0.01)])


class Camera(Walk):
    """42 pixels, of which the convolutions of format 1 leave out the last six."""

    def __init__(self, actions):
        super().__init__(actions)
        self.observation_space = spaces.Box(0, 255, (42, 42), np.uint8)

    def observe(self):
        image = np.zeros((42, 42), np.uint8)
        image[3 * self.time, int(np.clip(21 + 8 * self.x, 0, 41))] = 200
        return image


BOX, DISCRETE = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)
STORED_ENVS = {
    "td3-sensors": lambda: Sensors(BOX),
    "ppo-sensors": lambda: Sensors(BOX),
    "rnd-sensors": lambda: Sensors(DISCRETE),
    "dqn-camera": lambda: Camera(DISCRETE),
}
