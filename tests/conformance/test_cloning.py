"""Every agent clones recorded behaviour, and says how likely its actions are."""

import numpy as np
import pytest
from gymnasium import spaces

from rltf import UsageError
from rltf.agents import AgentDDPG, AgentPPO, AgentSAC, AgentTD3
from rltf.state import same_state
from tests.support import Walk, assert_same_run, is_discrete, make, own, record, reload

RNG = np.random.default_rng(0)


def expert(agent_type, obs):
    """Pushes towards the middle."""
    x = obs[:, 0]
    return np.where(x > 0, 0, 2) if is_discrete(agent_type) else np.stack([-0.8 * x, 0.3 + 0 * x], axis=1)


def demonstrate(agent_type):
    obs = np.random.default_rng(0).uniform([-1, 0], [1, 13], (400, 2))
    np.savez("expert.npz", obs=obs, actions=expert(agent_type, obs), episode_starts=np.arange(400) % 20 == 0)


def test_the_cloned_policy_acts_as_the_expert_from_the_first_step(agent_type):
    demonstrate(agent_type)
    agent = make(agent_type, pretrain="expert.npz", pretrain_epochs=120, **own(agent_type, epsilon=0))
    obs = np.array([[x, 5] for x in (-0.8, -0.3, 0.3, 0.8)])
    assert agent.predict(obs)[0] == pytest.approx(expert(agent_type, obs), abs=0.08)
    assert (agent.step, agent.updates, int(agent.model.updates)) == (0, 0, 0)
    for copy in agent.model.acting.copies:
        assert same_state(copy.state_dict(), agent.model.acting.state_dict())
    if agent_type.name != "rnd":  # Its warm-up is random.
        agent.environments.actions.uniform = lambda *_: pytest.fail("a random action was taken")
        agent.train(20)


@pytest.mark.quick_for("ppo")
def test_the_setting_equals_the_method_and_a_restore_needs_no_file(agent_type, tmp_path):
    demonstrate(agent_type)
    by_setting = make(agent_type, pretrain="expert.npz", pretrain_epochs=2, **own(agent_type, epsilon=0.3))
    with make(agent_type, model_dir="run", **own(agent_type, epsilon=0.3)) as by_method:
        assert by_method.pretrain(tmp_path / "expert.npz", epochs=2).validation_loss > 0
    by_setting.save("other")
    (tmp_path / "expert.npz").unlink()
    assert_same_run(reload(agent_type, "run").train(), by_setting.train())
    assert_same_run(reload(agent_type, "other").train(), by_setting)


def test_probabilities_are_the_frequencies_of_sampled_actions(agent_type):
    space = spaces.Discrete(3, start=-1) if is_discrete(agent_type) else spaces.Box(2, 10, (1,))
    agent = make(agent_type, lambda: Walk(space), **own(agent_type, epsilon=0.4, lr=0.01)).train()
    obs = np.float32([0.5, 2])
    if agent_type in (AgentDDPG, AgentTD3):
        with pytest.raises(UsageError, match="deterministic"):
            agent.action_probability(obs, [3])
        return
    drawn = agent.predict(np.tile(obs, (20_000, 1)), deterministic=False)[0]
    if is_discrete(agent_type):
        chances = agent.action_probability(obs)
        assert chances == pytest.approx(np.bincount(drawn + 1, minlength=3) / 20_000, abs=0.015)
        assert agent.action_probability(np.tile(obs, (2, 1)), [1, -1]) == pytest.approx(chances[[2, 0]])
    else:
        points = np.arange(3.005, 9, 0.01)
        density = agent.action_probability(np.tile(obs, (600, 1)), points)
        shares = np.histogram(drawn, np.arange(3, 10))[0] / 20_000
        assert density.reshape(6, 100).mean(axis=1) == pytest.approx(shares, abs=0.015) and shares.sum() > 0.1


def test_probabilities_of_several_choices():
    multi = make(AgentPPO, lambda: Walk(spaces.MultiDiscrete([3, 2], start=[1, 0])), lr=0.01).train()
    chances = multi.action_probability(np.ones(2))
    assert (chances[:3].sum(), chances[3:].sum()) == pytest.approx((1, 1))
    assert multi.action_probability(np.ones(2), [3, 0]) == pytest.approx(chances[2] * chances[3])
    bits = make(AgentPPO, lambda: Walk(spaces.MultiBinary(2)), lr=0.01)
    assert record(bits).column("action").dtype == np.int8
    ones = bits.action_probability(np.ones(2))
    assert bits.action_probability(np.ones(2), [1, 0]) == pytest.approx(ones[0] * (1 - ones[1]))


def test_a_density_needs_actions_and_is_zero_past_a_squashed_bound():
    agent = make(AgentSAC)
    with pytest.raises(UsageError, match="pass the actions"):
        agent.action_probability(np.ones(2))
    assert agent.action_probability(np.ones(2), [0, 1.5]) == 0


def test_an_entry_with_equal_bounds_has_no_density_and_actions_must_have_their_shape():
    agent = make(AgentPPO, lambda: Walk(spaces.Box(np.float32([0, 2]), np.float32([4, 2]))))
    actions = np.stack([np.arange(-4, 8, 0.01), np.full(1200, 2)], axis=1)
    assert agent.action_probability(np.ones((1200, 2)), actions).sum() * 0.01 == pytest.approx(1, abs=1e-3)
    for wrong in (actions.T, "a"):
        with pytest.raises(UsageError, match="expected 1200 actions of the shape"):
            agent.action_probability(np.ones((1200, 2)), wrong)
