"""Agents and models that users write, as docs/algorithm.md describes them."""

import numpy as np
import pytest

import rltf
from rltf.agents import AgentDQN, AgentPPO, OffPolicyAgent
from rltf.backend import tf
from rltf.models import DQN, PPO, Model
from rltf.networks import MLP
from rltf.runs.migrations import migrate
from rltf.runs.serialize import unpack
from rltf.spaces import DiscreteActions
from rltf.state import same_state
from tests.support import ROOT, assert_same_run, make, reload


class Hidden:
    """Neither a container nor anything with a state_dict."""


class Ensemble(Model):
    """Keeps its networks in a list, its optimizers in a dict, and its target network out of sight."""

    def build(self):
        self.members = [self.weights(MLP(self.architecture, (8,), self.action_dim)) for _ in range(2)]
        self.opts = {i: self.optimizer(f"q{i}", member, 0.01) for i, member in enumerate(self.members)}
        self.acting, self.hidden = self.members[0], Hidden()
        self.hidden.target = self.members[1].frozen_copy()

    def train_op(self, batch):
        target = batch.reward + batch.discount * tf.reduce_max(self.hidden.target(batch.next_obs), axis=1)

        def loss_of(member):
            return lambda _: tf.reduce_mean((tf.gather(member(batch.obs), batch.action, batch_dims=1) - target) ** 2)

        self.minimize(batch, {self.opts[i]: loss_of(member) for i, member in enumerate(self.members)})

    def update_target(self):
        self.hidden.target.soft_update(self.members[1], 0.1)

    def best_action(self, ops, outputs, obs):
        return ops.argmax(outputs)

    def q_value(self, obs, action):
        return tf.gather(self.acting(obs), action, batch_dims=1)


class AgentEnsemble(OffPolicyAgent):
    name, model_type, action_type = "ensemble", Ensemble, DiscreteActions
    saved = (*OffPolicyAgent.saved, "choices")
    choices = 0

    def noisy_actions(self, stacks, step):
        self.choices += 1
        return (self.actor.act(stacks) + self.explore_rng.integers(2)) % 3

    def sample_actions(self, stacks, rng):
        return np.full(len(stacks["obs"]), 2)


def test_networks_and_optimizers_are_checkpointed_wherever_they_are_kept():
    make(AgentEnsemble).train(140).save("run")
    restored, unbroken = reload(AgentEnsemble, "run").train(), make(AgentEnsemble).train()
    assert_same_run(restored, unbroken)
    assert same_state(restored.model.hidden.target.state_dict(), unbroken.model.hidden.target.state_dict())
    assert restored.choices == unbroken.choices == 250


def test_an_agents_own_way_of_sampling_serves_predict_and_its_loaded_policy():
    agent = make(AgentEnsemble)
    agent.save("run")
    for policy in (agent, rltf.load_policy("run", agent_type=AgentEnsemble)):
        assert policy.predict(np.zeros((4, 2)), deterministic=False)[0].tolist() == [2] * 4


def test_a_built_in_agents_exploration_can_be_overridden_and_called():
    class NeverLeft(AgentDQN):
        def noisy_actions(self, stacks, step):
            return np.maximum(super().noisy_actions(stacks, step), 1)

    store = make(NeverLeft, epsilon=1.0).train(200).memory.store
    assert set(store.actions(store.cells(50, 200)).ravel()) == {1, 2}


def test_a_part_that_format_1_left_out_starts_afresh_and_is_named():
    model = make(AgentEnsemble).model
    state = {name: part for name, part in model.state_dict().items() if name != "members/1"}
    assert model.load_state_dict(state, format_1=True) == ["members/1"]
    with pytest.raises(rltf.UsageError, match="members/1"):
        model.load_state_dict(state)
    with pytest.raises(rltf.UsageError, match="acting"):
        model.load_state_dict({name: part for name, part in state.items() if name != "acting"}, format_1=True)


def test_parts_in_a_dict_keyed_by_objects_are_restored():
    class Keyed(DQN):
        def build(self):
            super().build()
            self.extra = {Hidden(): self.weights(MLP(self.architecture, (), 1)), Hidden(): tf.Variable(0.0)}

    agent = make(AgentDQN, model_type=Keyed)
    network, variable = agent.model.extra.values()
    network.variable.assign(2 * network.variable), variable.assign(3)
    agent.save("run")
    loaded, loaded_variable = rltf.load("run", model_type=Keyed).model.extra.values()
    assert same_state(loaded.state_dict(), network.state_dict()) and loaded_variable == 3


def test_a_models_own_distribution_is_the_one_that_acts():
    class Biased(PPO):
        def distribution(self, ops, statistics):
            return super().distribution(ops, statistics + np.float32([0, 50]))

    agent = make(AgentPPO, "CartPole-v1", model_type=Biased)
    agent.save("run")
    assert agent.predict(np.zeros((50, 4)), deterministic=False)[0].tolist() == [1] * 50
    with pytest.raises(rltf.UsageError, match="model_type"):
        rltf.load_policy("run")


@pytest.mark.parametrize("name, part", [("explore", "explorer"), ("hand_over", "learner"), ("act", "policy")])
def test_a_method_that_nothing_would_call_is_refused(name, part):
    with pytest.raises(rltf.UsageError, match=f"Mine.{name} .* {part}"):
        type("Mine", (AgentDQN,), {name: print})


def test_an_agents_own_attribute_of_format_1_stays_its_own_whatever_its_name():
    folder = max((ROOT / "tests/runs/format_1/dqn/checkpoints").glob("0*"))
    state = unpack((folder / "state.json").read_bytes(), (folder / "arrays.npz").read_bytes())
    state["agent"] |= {"recorder": 1, "noises": 2, "replay_rng": 3}
    assert migrate(state, 1)["agent"] == {"recorder": 1, "noises": 2, "replay_rng": 3}
