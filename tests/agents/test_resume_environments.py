"""Which environments resume exactly, and what happens to the others."""

import random

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv

import rltf
from rltf.agents import AgentDDPG
from rltf.envs import replayable
from tests.support import AgentFake, Walk, assert_same_run, make, needs_box2d, reload


def resumed_beside_unbroken(env, callbacks=list, **settings):
    first = make(AgentDDPG, env, **settings).train(140, callbacks())
    first.save("run")
    unbroken = make(AgentDDPG, env, **settings).train(300, callbacks())
    return reload(AgentDDPG, "run", env).train(160, callbacks()), unbroken


class OwnGenerators(Walk):
    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.rng, self.old, self.plain = (
                np.random.default_rng(seed),
                np.random.RandomState(seed),
                random.Random(seed),
            )
        return super().reset(seed=seed)

    def reward(self):
        return (
            self.rng.random()
            + self.old.randn()
            + self.plain.random()
            + np.random.randn()
            + self.action_space.sample()[0]
        )


class Levelled(Walk):
    """Its state_dict is only a part of its state."""

    level = 0

    def reward(self):
        return super().reward() - self.level

    def state_dict(self):
        return {"level": self.level}

    def load_state_dict(self, state):
        self.level = state["level"]


class Curriculum(rltf.Callback):
    rounds = 0

    def on_steps(self, agent, steps):
        self.rounds += 1
        agent.envs.set_attr("level", self.rounds)

    def state_dict(self):
        return {"rounds": self.rounds}

    def load_state_dict(self, state):
        self.rounds = state["rounds"]


class Counting(gymnasium.RewardWrapper):
    count = 0

    def reward(self, reward):
        self.count += 1
        return reward + self.count / 100

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


@pytest.mark.parametrize(
    "env",
    [
        "Hopper-v4",
        pytest.param("LunarLanderContinuous-v3", marks=needs_box2d),
        pytest.param("BipedalWalker-v3", marks=needs_box2d),
        "Pendulum-v1",
        OwnGenerators,
        lambda: Counting(Walk()),
    ],
)
def test_these_resume_exactly(env):
    resumed, unbroken = resumed_beside_unbroken(env, n_envs=2, max_episode_steps=29)
    assert resumed.console.notes == []
    assert_same_run(resumed, unbroken)


def test_a_curriculum_that_changes_rewards_inside_episodes_resumes_exactly():
    resumed, unbroken = resumed_beside_unbroken(lambda: Levelled(limit=50, wall=np.inf), lambda: [Curriculum()])
    assert resumed.console.notes == [] and resumed.envs.get_attr("level") == (15,)
    assert_same_run(resumed, unbroken)


def test_attributes_set_through_rltf_need_no_state_dict():
    class Plain(Walk):
        level = 0

        def reward(self):
            return super().reward() - self.level

    resumed, unbroken = resumed_beside_unbroken(lambda: Plain(limit=50, wall=np.inf), lambda: [Curriculum()])
    assert resumed.console.notes == []
    assert_same_run(resumed, unbroken)


def test_evaluation_takes_the_training_wrappers_state_and_keeps_none_of_its_own():
    class Constant(Levelled):
        def reward(self):
            self.level += 1
            return self.level

    agent = make(AgentFake, lambda: Counting(Constant(limit=1)), model_dir="run", eval_freq=100).train(100)
    loaded = [reload(AgentFake, "run", lambda: Counting(Constant(limit=1)), best=best) for best in (False, True)]
    assert [each.evaluate(2).returns for each in (agent, agent, *loaded)] == [[1 + 1.01, 2 + 1.02]] * 4


def test_pythons_random_module_is_seeded_and_not_shared_with_evaluation_or_the_caller():
    class Unseeded(Walk):
        def reward(self):
            return random.random()

    before = random.getstate()
    assert_same_run(make(AgentDDPG, Unseeded, eval_freq=40).train(), make(AgentDDPG, Unseeded).train())
    assert random.getstate() == before


@pytest.mark.parametrize("times", [range(1), range(3, 50), range(40, 50)])
def test_hidden_draws_from_pythons_random_are_replayed(times):
    class Secret(Walk):
        def observe(self):
            self.secret = (self.secret if self.time else 0) + (random.random() if self.time in times else 0)
            return super().observe()

        def reward(self):
            return self.secret * (self.time == self.limit)

    resumed, unbroken = resumed_beside_unbroken(lambda: Secret(limit=50, wall=np.inf), n_envs=2)
    assert resumed.console.notes == []
    assert_same_run(resumed, unbroken)


def test_a_curriculum_may_evaluate_on_an_instance_and_set_attributes_between_calls():
    class Testing(rltf.Callback):
        def on_steps(self, agent, steps):
            agent.evaluate(1)
            agent.envs.set_attr("g", agent.step / 20)

    agent = make(AgentDDPG, gymnasium.make("Pendulum-v1")).train(60, [Testing()])
    agent.envs.set_attr("g", 20.0)
    agent.train(40).save("run")
    resumed = reload(AgentDDPG, "run", gymnasium.make("Pendulum-v1"))
    assert_same_run(resumed.train(), agent.train())
    assert agent.console.notes == resumed.console.notes == []


def test_an_attribute_that_cannot_be_saved_is_announced():
    agent = make(AgentFake, Walk)
    agent.envs.set_attr("reward", lambda: 0.0)
    agent.train(20).save("run")
    assert "gave to reward" in reload(AgentFake, "run", Walk).train(20).console.notes[0]


def test_two_wrappers_of_one_class_keep_their_own_states_in_evaluation():
    def doubly_counted():
        inner = Counting(Walk())
        inner.count = 500
        return Counting(inner)

    counted, plain = (
        make(AgentFake, env, max_episode_steps=1).evaluate(1).return_mean for env in (doubly_counted, Walk)
    )
    assert counted - plain == pytest.approx(5.01 + 0.01)


def test_an_episode_too_long_to_replay_resumes_through_a_whole_state_dict(monkeypatch):
    class Whole(Walk):
        def state_dict(self):
            return {"x": getattr(self, "x", 0), "time": getattr(self, "time", 0)}

        def load_state_dict(self, state):
            vars(self).update(state)

    monkeypatch.setattr(replayable, "LONGEST_REPLAY", 10)
    resumed, unbroken = resumed_beside_unbroken(lambda: Whole(limit=1000, wall=np.inf), max_episode_steps=200)
    assert "state_dict alone" in resumed.console.notes[0]
    assert_same_run(resumed, unbroken)


def test_the_global_generator_of_the_caller_is_left_alone():
    np.random.seed(5)
    make(AgentFake, OwnGenerators).train(40)
    assert np.random.rand() == np.random.RandomState(5).rand()


def endless():
    return Walk(limit=1000, wall=np.inf)


def test_a_replay_stops_at_the_first_different_reward():
    class Changed(Walk):
        def reward(self):
            return super().reward() + (self.time >= 5)

    make(AgentFake, endless).train(100).save("run")
    env = Changed(limit=1000, wall=np.inf)
    agent = reload(AgentFake, "run", env, model_dir="run")
    assert env.time == 5 and "not exact" in agent.console.notes[-1] and "step 5" in agent.console.notes[-1]


def nondeterministic():
    env = endless()
    env.spec = gymnasium.envs.registration.EnvSpec("Noisy-v0", nondeterministic=True)
    return env


@pytest.mark.parametrize(
    ("env", "longest", "reason"),
    [
        (nondeterministic, 1000, "nondeterministic"),
        (endless, 10, "longer than 10 steps"),
        (lambda: AsyncVectorEnv([endless], context="spawn"), 1000, "vector environment"),
    ],
)
def test_otherwise_the_episode_is_closed_as_truncated_and_the_run_says_so(env, longest, reason, monkeypatch):
    monkeypatch.setattr(replayable, "LONGEST_REPLAY", longest)
    with make(AgentFake, env, model_dir="run") as first:
        first.train(100)
    with reload(AgentFake, "run", env) as agent:
        batch = agent.train(40).memory.transitions(np.arange(139))
    assert reason in agent.console.notes[-1]
    assert batch.obs["obs"][:, 0, 1].tolist() == [*range(100), *range(39)]
    assert (batch.next_obs["obs"][:, 0, 1] == batch.obs["obs"][:, 0, 1] + 1).all() and batch.discount.all()
