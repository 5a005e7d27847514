"""PPO's and RND's formulas against plain loops, on the rollouts of real runs."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv, VectorWrapper
from hypothesis import given
from hypothesis import strategies as st

from rltf.agents import AgentPPO, AgentRND
from rltf.engine.minibatches import shuffle
from rltf.engine.tracing import map_arrays
from rltf.formulas import explained_variance
from rltf.memory.store import RUNNING, SKIPPED, TERMINATED, TRUNCATED
from rltf.models.normalizers import RewardScale
from rltf.models.on_policy import EvaluatedSteps, OnPolicyModel, RewardStream, Samples
from tests.models.slopes import assert_gradient_is_the_slope
from tests.support import Walk, make, record, walk_for

STILL = {"lr": 0, "normalize_observations": False, "normalize_advantages": False, "normalize_rewards": False}


def last_rollout(agent, steps=None):
    """Train, and return the last round's transitions, and its assessed steps, streams and samples."""
    seen, samples = [], agent.model.samples
    agent.model.samples = lambda *given: seen.append((*given, samples(*given))) or seen[-1][2]
    transitions = record(agent, steps).steps[-1]
    return transitions, *seen[-1][:2], seen[-1][2][0]


def plain_advantages(reward, value, next_value, stops, terminal, gamma, decay):
    """Each step's sum of discounted TD errors, until the first of `stops` from it on."""
    advantages = []
    for start in range(len(reward)):
        total = 0
        for time in range(start, len(reward)):
            delta = reward[time] + gamma * next_value[time] * (not terminal[time]) - value[time]
            total += (gamma * decay) ** (time - start) * delta
            if stops[time]:
                break
        advantages.append(total)
    return np.array(advantages)


@pytest.mark.parametrize("spends_resets", [False, True])
def test_advantages_bootstrap_from_the_last_observation_of_a_time_limit(spends_resets):
    vector = SyncVectorEnv([walk_for(AgentPPO, limit=5, wall=1.1)] * 2)
    agent = make(AgentPPO, VectorWrapper(vector) if spends_resets else vector, n_steps=40, gamma=0.9, **STILL)
    seen, steps, _, samples = last_rollout(agent, 100)
    assert seen.terminated.any() and seen.truncated.any() and (steps.end == SKIPPED).any() == spends_resets
    for env in range(2):
        own, real = seen.env == env, steps.end[:, env] != SKIPPED
        value, ends = agent.value(seen.obs[own]), (seen.terminated | seen.truncated)[own]
        next_value = agent.value(seen.next_obs[own])
        expected = plain_advantages(seen.reward[own], value, next_value, ends, seen.terminated[own], 0.9, 0.95)
        assert samples.advantage[env::2][real] == pytest.approx(expected, abs=1e-4)
        assert samples.returns[env::2, 0][real] == pytest.approx(expected + value, abs=1e-4)


@pytest.mark.parametrize("episodic", [False, True])
def test_the_two_streams_have_their_own_returns_and_weights(episodic):
    settings = {"intrinsic_episodic": episodic, "intrinsic_gamma": 0.8, "extrinsic_coef": 3, "intrinsic_coef": 0.5}
    agent = make(AgentRND, walk_for(AgentRND, limit=5, wall=1.1), n_steps=40, gamma=0.9, **settings, **STILL)
    seen, steps, streams, samples = last_rollout(agent, 80)

    def values(obs):
        return agent.model.network(agent.actor.inputs({"obs": obs[:, None]})).critic().numpy()

    value, own_next, ends = values(seen.obs), values(seen.next_obs), seen.terminated | seen.truncated
    later = values(np.concatenate([seen.obs[1:], agent.envs.observe()["obs"]]))
    extrinsic = plain_advantages(seen.reward, value[:, 0], own_next[:, 0], ends, seen.terminated, 0.9, 0.95)
    bonus = steps.extra["bonus"][:, 0] / agent.model.bonus_scale.std
    cut = (own_next[:, 1], ends, seen.terminated) if episodic else (later[:, 1], [False] * 40, [False] * 40)
    intrinsic = plain_advantages(bonus, value[:, 1], *cut, 0.8, 0.95)
    assert ends.sum() > 5 and streams[1].reward[:, 0] == pytest.approx(bonus)
    assert samples.returns == pytest.approx(value + np.stack([extrinsic, intrinsic], axis=1), abs=1e-4)
    assert samples.advantage == pytest.approx(3 * extrinsic + 0.5 * intrinsic, abs=1e-4)


@pytest.mark.parametrize("dynamics", [False, True])
def test_the_bonus_is_the_error_on_the_whitened_newest_frame_of_the_next_observation(dynamics):
    agent = make(AgentRND, obs_hist_len=2, dynamics=dynamics, predictor_lr=0, n_steps=40)
    warm_up = record(agent, 40).column("obs")
    seen, steps, _, _ = last_rollout(agent, 40)

    def whiten(obs):
        return np.clip((obs - warm_up.mean(axis=0)) / warm_up.std(axis=0), -5, 5).astype(np.float32)

    def run(weights, x, action=None):
        params = weights.state_dict()
        x = x @ params["vector/kernel"] + params["vector/bias"]
        x = np.hstack([np.maximum(x, 0.2 * x), *([] if action is None else [np.eye(3)[action]])])
        for layer in ("hidden0", "hidden1") if weights is agent.model.predictor else ():
            x = np.maximum(x @ params[f"{layer}/kernel"] + params[f"{layer}/bias"], 0)
        return x @ params["head/kernel"] + params["head/bias"]

    older = np.where(seen.obs[:, 1:] > 0, np.roll(seen.obs, 1, axis=0), seen.obs)
    given = (np.hstack([whiten(older), whiten(seen.obs)]), seen.action) if dynamics else (whiten(seen.next_obs),)
    error = run(agent.model.predictor, *given) - run(agent.model.target, whiten(seen.next_obs))
    assert steps.extra["bonus"][1:, 0] == pytest.approx((error**2).mean(axis=1)[1:], rel=1e-3)


def test_a_far_observation_is_clipped_to_five_deviations():
    whitener = make(AgentRND).train(40).model.whitener
    assert whitener({"obs": np.float32([[[1e4, -1e4]]])}).vector.tolist() == [[5, -5]]


@pytest.mark.parametrize("episodic", [False, True])
def test_the_discounted_sum_runs_along_time_for_each_environment(episodic):
    rng, scale = np.random.default_rng(0), RewardScale(0.9)
    reward = rng.random((12, 3)) * [1, 10, 100]
    end = rng.choice([RUNNING, RUNNING, TERMINATED, TRUNCATED, SKIPPED], (12, 3))
    sums = []
    for env in range(3):
        total = 0
        for time in np.flatnonzero(end[:, env] != SKIPPED):
            sums.append(total := 0.9 * total + reward[time, env])
            total *= not episodic or end[time, env] == RUNNING
    for part in (slice(5), slice(5, None)):
        scale.update(reward[part], end[part], episodic)
    assert scale.std == pytest.approx(np.std(sums))


def minibatch(agent, **changes):
    samples = last_rollout(agent, 60)[3]
    weight = np.float32(np.arange(20) < 16) / 16
    return samples._replace(weight=weight, **{name: change(getattr(samples, name)) for name, change in changes.items()})


@pytest.mark.parametrize("value_clip", [0, 0.1])
def test_the_loss_follows_the_paper(value_clip):
    settings = {"clip_range": 0.1, "vf_coef": 0.7, "ent_coef": 0.3, "value_clip_range": value_clip}
    agent, noise = make(AgentPPO, **settings), np.random.default_rng(0).normal(0, 0.3, (2, 20)).astype(np.float32)
    batch, model = minibatch(agent, log_prob=lambda x: x + noise[0], value=lambda x: x + noise[1, :, None]), agent.model
    outputs = model.network(batch.obs)
    (mean, log_std), value = np.split(outputs.policy().numpy(), 2, axis=1), outputs.critic().numpy()[:, 0]
    log_prob = (-0.5 * ((batch.action - mean) / np.exp(log_std)) ** 2 - log_std - 0.5 * np.log(2 * np.pi)).sum(axis=1)
    ratio, old, returns = np.exp(log_prob - batch.log_prob), batch.value[:, 0], batch.returns[:, 0]
    surrogate = np.minimum(ratio * batch.advantage, ratio.clip(0.9, 1.1) * batch.advantage)
    error = np.maximum((value - returns) ** 2, (old + (value - old).clip(-0.1, 0.1) - returns) ** 2 * bool(value_clip))
    entropy = (log_std + 0.5 * np.log(2 * np.pi * np.e)).sum(axis=1)
    assert float(model.loss(batch)) == pytest.approx((0.7 * error - surrogate - 0.3 * entropy)[:16].mean(), abs=1e-5)
    assert float(model.reported["kl"][0]) == pytest.approx((ratio - 1 - np.log(ratio))[:16].mean(), abs=1e-5)
    assert 0 < float(model.reported["clip_fraction"][0]) == (np.abs(ratio - 1) > 0.1)[:16].mean() < 1


def test_the_predictor_trains_on_its_share_alone():
    agent = make(AgentRND, predictor_proportion=0.25, predictor_lr=0)
    batch = minibatch(agent)
    assert float(agent.model.predictor_loss(batch)) == pytest.approx(batch.extra["bonus"][:5].mean(), rel=1e-4)


def test_a_recurrent_predictors_share_is_whole_sequences():
    agent = make(AgentRND, predictor_proportion=0.5, predictor_lr=0, recurrent="gru")
    batch = minibatch(agent, continues=lambda _: np.ones((10, 2)))
    assert float(agent.model.predictor_loss(batch)) == pytest.approx(batch.extra["bonus"][:16:2].mean(), rel=1e-4)


@pytest.mark.parametrize("recurrent", ["none", "gru", "lstm"])
@pytest.mark.parametrize("actions", [spaces.Box(-0.1, 0.1, (2,)), spaces.MultiDiscrete([3, 2])])
def test_training_sees_the_policy_that_acted(recurrent, actions):
    """With a rate of 0, every ratio is 1, and the values that sequences give are those of single steps."""
    sequences = {} if recurrent == "none" else {"sequence_length": 6}
    agent = make(AgentPPO, lambda: Walk(actions, limit=4), n_envs=2, recurrent=recurrent, **sequences, **STILL)
    parameters = np.random.default_rng(0).normal(0, 0.4, agent.actor.parameters.shape).astype(np.float32)
    agent.model.network.variable.assign(parameters)
    agent.actor.publish(parameters)
    acted, store_extras = [], agent.memory.store.store_extras
    agent.memory.store.store_extras = lambda extras, group: (
        acted.append(extras["behaviour"]) or store_extras(extras, group)
    )
    _, steps, _, samples = last_rollout(agent, 60)
    taken = agent.model.distribution(agent.model.ops, np.concatenate(acted[-10:])).log_prob(samples.action)
    assert samples.log_prob == pytest.approx(taken.numpy(), abs=1e-4)
    batch = shuffle(samples, steps.end, 16, 1, agent.config.unroll, np.random.default_rng(0)).pick(0)
    value = agent.model.network(batch.obs, batch.continues).critic()
    assert float(batch.mean(abs(value - batch.value)[:, 0])) < 1e-5
    assert agent.monitor.log(60, 0, {})["kl_max"] < 1e-6


def test_the_environment_gets_the_clipped_action_and_the_ratio_the_sampled_one():
    seen, steps, _, _ = last_rollout(make(AgentPPO, lambda: Walk(spaces.Box(2, 6, (2,))), initial_std=2))
    assert np.abs(steps.action).max() > 2 and seen.action == pytest.approx((4 + 2 * steps.action[:, 0]).clip(2, 6))


def test_with_overlap_advantages_are_weighted_back_to_the_policy_that_acted():
    agent = make(AgentPPO, overlap=True, **(STILL | {"lr": 0.01}))
    acted, store_extras = [], agent.memory.store.store_extras
    agent.memory.store.store_extras = lambda extras, group: (
        acted.append(extras["behaviour"]) or store_extras(extras, group)
    )
    samples = last_rollout(agent, 60)[3]
    taken = agent.model.distribution(agent.model.ops, np.concatenate(acted[20:40])).log_prob(samples.action)
    importance = np.exp(samples.log_prob - taken)
    assert np.abs(importance - 1).max() > 0.05 and agent.updates == 2 * 4
    assert samples.advantage == pytest.approx(importance * (samples.returns - samples.value)[:, 0], abs=1e-4)


def test_normalised_advantages_are_standard():
    advantage = last_rollout(make(AgentPPO), 40)[3].advantage
    assert (advantage.mean(), advantage.std()) == pytest.approx((0, 1), abs=1e-5)


@given(st.integers(1, 9), st.integers(1, 3), st.integers(1, 30), st.none() | st.integers(1, 5), st.integers(0, 999))
def test_each_epoch_takes_every_step_once_and_keeps_sequences_whole(time, envs, batch_size, length, seed):
    rng = np.random.default_rng(seed)
    end = rng.choice([RUNNING, RUNNING, TERMINATED, SKIPPED], (time, envs))
    batches = shuffle(None, end, batch_size, 2, length, rng)
    for picks, weight in zip(np.split(batches.picks, 2), np.split(batches.weight, 2), strict=True):
        assert sorted(picks[weight > 0]) == np.flatnonzero(end != SKIPPED).tolist()
    assert batches.picks.shape[1] <= max(batch_size, length or 1)
    assert batches.weight.sum(axis=1) == pytest.approx(1.0 * batches.weight.any(axis=1))
    if length:
        picks, real = (column.reshape(batches.continues.shape) for column in (batches.picks, batches.weight > 0))
        assert (np.diff(picks, axis=1) == envs)[real[:, 1:]].all() and batches.continues[:, 0].all()
        assert (batches.continues == (end.ravel()[picks - envs] == RUNNING))[:, 1:][real[:, 1:]].all()


def test_epochs_are_shuffled_apart_and_padding_weighs_nothing():
    samples = map_arrays(np.float32, Samples(*[np.arange(1, 12)] * 6, {}))
    batches = shuffle(samples, np.full((11, 1), RUNNING), 5, 2, None, np.random.default_rng(0))
    last = batches.pick(2)
    assert (batches.picks[:3] != batches.picks[3:]).any() and float(last.mean(last.action)) == batches.picks[2, 0] + 1


def test_explained_variance():
    actual = np.array([1.0, 2, 3, 6])
    assert [explained_variance(guess, actual) for guess in (actual + 5, 0 * actual, actual / 2)] == [1, 0, 0.75]


def test_the_gradient_of_the_loss_is_its_slope():
    agent = make(AgentPPO, ent_coef=0.3, engine="eager", **STILL)
    batch = minibatch(agent)
    assert_gradient_is_the_slope(lambda: agent.model.loss(batch), agent.model.network)


def test_both_value_heads_count_in_full():
    batch = Samples(*[None] * 5, np.float32([[1, 2], [3, 4]]), {}, np.float32([0.5, 0.5]))
    assert float(make(AgentRND).model.value_loss(batch, np.zeros((2, 2), np.float32))) == (1 + 4 + 9 + 16) / 2


def test_importance_is_capped_at_four():
    agent = make(AgentPPO, overlap=True, engine="eager", **STILL)
    store_extras, far = agent.memory.store.store_extras, np.float32([50, 50, 0, 0])
    agent.memory.store.store_extras = lambda extras, group: store_extras(
        {"behaviour": extras["behaviour"] + far}, group
    )
    assert last_rollout(agent, 40)[1].importance == pytest.approx(4)


def assessed(reward, end, value=0, later_value=0, **extra):
    """One environment's steps, with the same values for both of RND's streams."""
    zeros = np.zeros((len(end), 1), np.float32)
    value, later_value = (
        np.zeros((len(end), 1, 2), np.float32) + np.reshape(x, (-1, 1, 1)) for x in (value, later_value)
    )
    reward, end = np.float32(reward)[:, None], np.array(end)[:, None]
    return EvaluatedSteps(zeros, zeros, reward, end, zeros, zeros + 1, value, value, later_value, extra)


def test_a_step_spent_on_resetting_passes_an_endless_return_on_and_is_not_standardised_with():
    steps = assessed([1, 99, 2], [TERMINATED, SKIPPED, RUNNING], value=[1, 7, 4], later_value=[7, 4, 8])
    streams = [RewardStream("ext_", steps.reward, 0.5, weight=0), RewardStream("int_", steps.reward, 0.5)]
    samples, _ = OnPolicyModel.samples(make(AgentRND, gae_lambda=1).model, steps, streams)
    assert samples.returns[::2, 1] == pytest.approx([1 + 0.5 * (2 + 0.5 * 8), 2 + 0.5 * 8])
    assert samples.advantage[::2] == pytest.approx([1, -1])


def test_clipped_rewards_and_the_bonus_are_divided_by_the_deviations_of_their_own_sums():
    model = make(AgentRND, gamma=0.5, intrinsic_gamma=0.25, clip_rewards=True).model
    steps = assessed([5, 0, -1], [RUNNING, TERMINATED, RUNNING], bonus=np.float32([[16], [0], [2]]))
    reward, bonus = (stream.reward[:, 0] for stream in model.reward_streams(steps, learning=True))
    assert reward == pytest.approx([1, 0, -1] / np.std([1, 0.5, -1]))
    assert bonus == pytest.approx([16, 0, 2] / np.std([16, 4, 3]))


def test_the_predictor_learns_and_the_random_network_does_not():
    agent = make(AgentRND, engine="eager", n_epochs=1)
    batch, model = minibatch(agent), agent.model
    loss = model.predictor_loss(batch)
    model.train_op(batch)
    assert model.predictor_loss(batch) < loss
    assert (model.target.variable.numpy() == make(AgentRND).model.target.variable.numpy()).all()
