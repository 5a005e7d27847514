"""Every agent learns from signals as plants give them: constants, rare cues, faulty readings, dim or odd images."""

import numpy as np
import pytest
from gymnasium import spaces

from rltf.agents import AgentDDPG, AgentDQN, AgentPPO, OffPolicyAgent
from tests.conformance.test_learning import learner, with_defaults
from tests.support import Cue, actions_for, assert_same_run, make, reload


def vector(size):
    return spaces.Box(-np.inf, np.inf, (size,))


class Faulty(Cue):
    """At step `at`, the second entry of the observation is `reading`, and the reward is `reward`, where given."""

    def __init__(self, actions, at, reading=None, reward=None):
        super().__init__(actions, vector(2), lambda cue: np.float32([0, cue]))
        self.at, self.reading, self.reward, self.steps = at, reading, reward, 0

    def reset(self, **keywords):
        obs, info = super().reset(**keywords)
        return np.float32([0, self.reading]) if self.reading and self.steps == self.at else obs, info

    def step(self, action):
        self.steps += 1
        obs, reward, *rest = super().step(action)
        return obs, self.reward if self.reward and self.steps == self.at else reward, *rest

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state):
        self.steps = state["steps"]


def test_a_feature_that_never_varied_moves_no_action(agent_type):
    env = Cue(actions_for(agent_type), vector(5), lambda cue: np.float32([cue, 1, 1, 0, 0]))
    agent = make(agent_type, env).train(140)
    obs = np.float32([[1, 1, 1, 0, 0], [1, 1.0001, 0.9999, 1e-4, -1e-4], [1, 1, 1, 1e-9, 1e-9]])
    assert agent.predict(obs)[0] == pytest.approx(agent.predict(obs[[0, 0, 0]])[0], abs=1e-6)
    assert agent.value(obs) == pytest.approx([agent.value(obs[0])] * 3, abs=1e-6)
    assert agent.value(np.float32([0, 1, 1, 0, 0])) != pytest.approx(agent.value(obs[0]), abs=1e-6)


class Rare(Cue):
    """The cue, 2 or 3, shows on a small share of the steps. The others show 0 and pay nothing."""

    share = 0.02

    def __init__(self, actions):
        super().__init__(actions, vector(1), lambda cue: np.float32([2 + cue]))

    def reset(self, **keywords):
        obs, info = super().reset(**keywords)
        self.shown = self.np_random.random() < self.share
        return obs * self.shown, info

    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward * self.shown, *rest


def test_values_far_out_in_the_tail_stay_distinct(agent_type):
    agent = make(agent_type, Rare(actions_for(agent_type))).train()
    assert len(set(agent.value(np.float32([[3], [4], [5]])))) == 3 and agent.encoder.moments.std < 0.5


@pytest.mark.slow
@pytest.mark.parametrize("agent_type", [AgentDQN])
def test_each_of_two_rare_cues_gets_its_own_action(agent_type):
    agent = learner(agent_type, Rare(actions_for(agent_type)), 20_000)
    assert agent.predict(np.float32([[2], [3]]))[0].tolist() == [0, 1]


@pytest.mark.parametrize("at", [pytest.param(3, marks=pytest.mark.slow), 333])
def test_learning_recovers_from_a_wild_reading_and_a_wild_reward(agent_type, at):
    agent = learner(agent_type, Faulty(actions_for(agent_type), at, reading=65535, reward=-1e6), 2000)
    notes = " ".join(agent.console.notes)
    assert f"At step {at}, obs[1] was 65535" in notes and f"At step {at}, the reward was -1e+06" in notes
    assert agent.evaluate(20).return_mean > 0.85


@pytest.mark.slow
def test_a_run_with_a_wild_reward_repeats_in_one_thread_and_after_a_restore(agent_type):
    def env():
        return Faulty(actions_for(agent_type), 130, reading=65535, reward=-1e6)

    make(agent_type, env).train(140).save("run")
    assert_same_run(reload(agent_type, "run", env).train(), make(agent_type, env, threaded=False).train())


def test_a_rare_large_reward_keeps_its_weight(agent_type):
    class Lottery(Cue):
        """One step in 40 pays 100,000 times as much as the others."""

        steps = 0

        def step(self, action):
            self.steps += 1
            return self.show(0), 40.0 if self.steps % 40 == 0 else 4e-4, True, False, {}

    agent = make(agent_type, Lottery(actions_for(agent_type), vector(1), lambda cue: np.zeros(1, np.float32))).train()
    if isinstance(agent, OffPolicyAgent):
        learned_from = agent.memory.sample(2000, np.random.default_rng(0)).reward
    else:
        learned_from = agent.model.reward_scale(np.float32([4e-4, 40]))
    assert learned_from.max() / learned_from.min() == pytest.approx(1e5)


def newest_row(cue):
    window = np.full((50, 40), 0.5, np.float32)
    window[-1] = cue
    return window


def cell_codes(cue):
    grid = np.ones((36, 36), np.uint8)
    corner = (8, 24)[cue]
    grid[corner : corner + 3, corner : corner + 3] = 3
    return grid


IMAGES = {
    "newest row": (spaces.Box(0, 1, (50, 40)), newest_row),
    "cell codes": (spaces.Box(0, 255, (36, 36), np.uint8), cell_codes),
}


@pytest.mark.slow
@pytest.mark.parametrize("agent_type", [AgentDDPG, AgentDQN, AgentPPO])  # one with each kind of torso and loss
@pytest.mark.parametrize("name", IMAGES)
def test_a_cue_is_read_from_an_images_edge_and_from_a_dim_one(agent_type, name):
    agent = with_defaults(agent_type, Cue(actions_for(agent_type), *IMAGES[name]), 1000)
    assert agent.evaluate(20).return_mean > 0.85
