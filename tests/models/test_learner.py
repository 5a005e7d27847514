import numpy as np
import pytest

from rltf.agents import AgentDDPG
from rltf.backend import tf
from rltf.policies.running import RunningMoments
from tests.support import AgentFake, FakeModel, make, own, record, stored_steps


@pytest.mark.quick_for("dqn", "ppo")
def test_the_three_engines_make_the_same_updates(agent_type):
    settings = own(agent_type, max_steps=100, train_freq=2, prioritized=True)
    agents = [make(agent_type, engine=engine, **settings).train() for engine in ("eager", "graph", "xla")]
    eager, *traced = (agent.model.acting.variable.numpy() for agent in agents)
    assert np.abs(eager - make(agent_type).actor.parameters).max() > 1e-3
    for parameters in traced:
        assert parameters == pytest.approx(eager, abs=1e-4)


class Counting(FakeModel):
    def build(self):
        super().build()
        self.target_updates, self.rate_seen = tf.Variable(0.0), tf.Variable(0.0)

    def train_op(self, batch):
        self.rate_seen.assign(self.schedules["actor_lr"][1])
        self.report("count", tf.cast(self.updates, tf.float32))
        self.every(2, lambda: self.report("odd_count", tf.cast(self.updates, tf.float32)))

    def update_target(self):
        self.target_updates.assign_add(1)


@pytest.mark.parametrize(
    ("train_freq", "update_target_freq", "n_envs", "updates", "target_updates"),
    [(1, 0, 1, 230, 230), (4, 8, 1, 57, 28), (0.25, 1, 1, 920, 230), (1.5, 15, 4, 153, 15), (70, 0, 1, 3, 3)],
)
def test_the_ratio_of_updates_to_steps_is_exact(train_freq, update_target_freq, n_envs, updates, target_updates):
    """Of 300 steps, the first 50 earn no update, and those of the last round, 20, are still owed."""
    settings = {"train_freq": train_freq, "update_target_freq": update_target_freq, "n_envs": n_envs}
    agent = make(AgentFake, model_type=Counting, **settings).train()
    assert (agent.updates, int(agent.model.updates), int(agent.model.target_updates)) == (
        updates,
        updates,
        target_updates,
    )


@pytest.mark.parametrize("engine", ["graph", "xla"])
def test_schedules_reach_the_traced_update_and_means_cover_the_interval(engine):
    agent = make(AgentFake, model_type=Counting, actor_lr="linear:3:0", engine=engine)
    row = record(agent).rows[-1]
    assert float(agent.model.rate_seen) == pytest.approx(0.2)  # as of step 280 of 300
    assert (row["count"], row["odd_count"]) == (np.mean(range(130, 230)), np.mean(range(131, 230, 2)))


def test_each_update_gets_fresh_standard_normal_noise():
    seen = []

    class Drawing(FakeModel):
        noise_draws = 2

        def train_op(self, batch):
            super().train_op(batch)
            seen.append(batch.noise.numpy())

    make(AgentFake, model_type=Drawing, engine="eager").train()
    assert np.shape(seen) == (230, 16, 2, 2) and len(np.unique(seen)) > 0.99 * np.size(seen)
    assert (np.mean(seen), np.std(seen)) == pytest.approx((0, 1), abs=0.03)


def test_acting_in_numpy_equals_the_model_in_tensorflow(agent_type):
    agent = make(agent_type, layer_norm=True, obs_hist_len=2).train()
    stacks = stored_steps(agent, 280, 299)[0]
    model, inputs = agent.model, agent.actor.inputs(stacks)
    assert agent.actor.act(stacks) == pytest.approx(
        model.best_action(model.ops, model.acting(inputs), inputs).numpy(), abs=1e-5
    )


def test_running_moments_equal_those_of_all_the_data():
    data, moments = np.random.default_rng(0).normal(1e6, 3, (100, 2)), RunningMoments(2)
    for part in np.split(data, [1, 30, 31]):
        moments.update(part)
    assert (moments.mean, moments.std) == (pytest.approx(data.mean(axis=0)), pytest.approx(data.std(axis=0)))


@pytest.mark.parametrize("normalize", [False, True])
def test_only_normalised_observations_are_clipped(normalize):
    clipping = {"observation_scaling": "clipped", "observation_range": 3} if normalize else {}
    agent = make(AgentDDPG, normalize_observations=normalize, **clipping).train(40)
    seen = agent.memory.store.frames_of(0, 40)["obs"]
    raw = np.float32([[[1000, 2]]])
    expected = [3, (2 - seen[:, 1].mean()) / seen[:, 1].std()] if normalize else [1000, 2]
    assert agent.actor.inputs({"obs": raw}).vector.numpy()[0] == pytest.approx(expected, rel=1e-5)
