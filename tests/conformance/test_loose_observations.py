"""Observations that do not quite fit their space."""

import numpy as np
import pytest
from gymnasium import spaces

from tests.support import Walk, actions_for, assert_same_run, make


class Corridor(Walk):
    """Terminates after four steps. `show` makes the observations, and `last` is the terminal one."""

    def __init__(self, actions, space, show, last):
        super().__init__(actions)
        self.observation_space, self.show, self.last = space, show, last

    def observe(self):
        return self.last if self.time == 4 else self.show(self.time)

    def step(self, action):
        obs, reward, *_ = super().step(action)
        return obs, reward, self.time == 4, False, {}


def corridor(agent_type, *arguments):
    return make(agent_type, Corridor(actions_for(agent_type), *arguments)).train(80)


def test_predict_takes_the_floats_that_training_took_without_a_terminal_one(agent_type):
    agent = corridor(agent_type, spaces.Box(0, 3, (1,)), float, None)
    assert np.array_equal(agent.predict(2.0)[0], agent.predict(np.float32([2]))[0])
    assert agent.updates > 0 and agent.value(2.0) == agent.value(np.float32([2]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("space", "show", "last"),
    [(spaces.Discrete(4), int, 4), (spaces.Discrete(4), int, None), (spaces.Box(0, 3, (1,)), float, np.nan)],
)
def test_a_terminal_observation_need_not_be_in_its_space(agent_type, space, show, last):
    assert_same_run(corridor(agent_type, space, show, last), corridor(agent_type, space, show, show(3)))
