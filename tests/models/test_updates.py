"""Each loss against its paper's formula in plain NumPy."""

import numpy as np
import pytest

from rltf.agents import AgentDDPG, AgentDQN, AgentSAC, AgentTD3
from rltf.backend import tf
from rltf.formulas import huber, quantile_huber
from rltf.memory import Transitions
from rltf.networks import Inputs, Weights
from tests.models.slopes import assert_gradient_is_the_slope
from tests.support import is_discrete, make

B = 8


def scrambled(agent_type, **settings):
    """A model whose networks, targets too, all differ and give outputs of order one, and a batch for it."""
    model, rng = make(agent_type, **settings).model, np.random.default_rng(0)
    for name, part in vars(model).items():
        if isinstance(part, Weights) and name != "log_temperature":
            part.variable.assign(rng.normal(0, 0.3, part.layout.size).astype(np.float32))
    obs, next_obs = (Inputs(rng.normal(size=(B, 2)).astype(np.float32), ()) for _ in range(2))
    action = rng.integers(3, size=B) if is_discrete(agent_type) else rng.uniform(-1, 1, (B, 2)).astype(np.float32)
    reward, discount = rng.normal(0, 2, B).astype(np.float32), np.float32(0.9 * (np.arange(B) % 3 > 0))
    return model, Transitions(obs, action, reward, discount, next_obs, noise=rng.standard_normal((B, 2, 2), np.float32))


def close(tensor, expected):
    return np.asarray(tensor) == pytest.approx(np.asarray(expected), rel=1e-4, abs=1e-5)


def ddpg_error(model, batch, scale=1, clip=(-np.inf, np.inf)):
    next_q = model.target_critic(batch.next_obs, np.tanh(model.target_actor(batch.next_obs))).numpy()[:, 0]
    target = np.clip(scale * batch.reward + batch.discount * next_q, *clip)
    return model.critic(batch.obs, batch.action).numpy()[:, 0] - target


def test_ddpg_losses():
    model, batch = scrambled(AgentDDPG)
    assert close(model.critic_loss(batch), np.mean(ddpg_error(model, batch) ** 2))
    assert close(model.actor_loss(batch), -np.mean(model.critic(batch.obs, np.tanh(model.actor(batch.obs)))))


def test_ddpg_reward_scale_return_range_huber_and_l2():
    model, batch = scrambled(AgentDDPG, reward_scale=3, return_range=(-1, 0.5), huber_loss=True, critic_l2_reg=0.1)
    rewards, error = batch.reward.copy(), np.abs(ddpg_error(model, batch, scale=3, clip=(-3, 1.5)))
    squares = sum(
        np.sum(part**2) for name, part in model.critic.state_dict().items() if "hidden" in name and "kernel" in name
    )
    assert close(model.critic_loss(batch), np.mean(np.where(error < 1, error**2 / 2, error - 0.5)) + 0.05 * squares)
    assert close(
        model.q_value(batch.obs, batch.action), np.clip(model.critic(batch.obs, batch.action)[:, 0] / 3, -1, 0.5)
    )
    assert (batch.reward == rewards).all()


def test_only_a_saturated_actor_pays_the_saturation_cost():
    model, batch = scrambled(AgentDDPG, saturation_cost=0.5)
    model.actor.load_state_dict(
        model.actor.state_dict() | {"head/kernel": np.zeros((16, 2)), "head/bias": np.array([2.9, -5])}
    )
    q = model.critic(batch.obs, np.tanh(model.actor(batch.obs)))
    assert close(model.actor_loss(batch), -np.mean(q) + 0.5 * (0 + 2**2) / 2)


def test_importance_weights_scale_each_loss_and_errors_are_kept():
    model, batch = scrambled(AgentDDPG)
    weight = np.linspace(0.1, 1, B, dtype=np.float32)
    assert close(model.critic_loss(batch._replace(weight=weight)), np.mean(weight * ddpg_error(model, batch) ** 2))
    assert close(model.errors, np.abs(ddpg_error(model, batch)))


def test_each_network_descends_its_own_loss_and_targets_follow():
    model, batch = scrambled(AgentDDPG, tau=0.25, actor_lr=0.01, critic_lr=0.02)
    with tf.GradientTape(persistent=True) as tape:
        losses = model.actor_loss(batch), model.critic_loss(batch)
    pairs = [(model.actor, model.target_actor, 0.01), (model.critic, model.target_critic, 0.02)]
    gradients = [
        tape.gradient(loss, online.variable, unconnected_gradients="zero").numpy()
        for loss, (online, *_) in zip(losses, pairs, strict=True)
    ]
    before = [(online.variable.numpy(), target.variable.numpy()) for online, target, _ in pairs]
    model.train_op(batch)
    model.update_target()
    for (online, target, lr), gradient, (old, old_target) in zip(pairs, gradients, before, strict=True):
        steep = np.abs(gradient) > 1e-2  # Adam's first step is the learning rate against the gradient's sign.
        assert steep.any() and online.variable.numpy()[steep] == pytest.approx(
            (old - lr * np.sign(gradient))[steep], abs=1e-5
        )
        assert close(target.variable, 0.75 * old_target + 0.25 * online.variable.numpy())


def test_td3_target_and_delay():
    model, batch = scrambled(AgentTD3, target_noise=0.8, target_noise_clip=0.5)
    noise = np.clip(0.8 * batch.noise[:, 0], -0.5, 0.5)
    next_action = np.clip(np.tanh(model.target_actor(batch.next_obs)) + noise, -1, 1)
    target = batch.reward + batch.discount * np.min(model.target_critic(batch.next_obs, next_action), axis=1)
    q = model.critic(batch.obs, batch.action).numpy()
    assert close(model.critic_loss(batch), np.mean((q[:, 0] - target) ** 2) + np.mean((q[:, 1] - target) ** 2))
    assert close(model.actor_loss(batch), -np.mean(model.critic(batch.obs, np.tanh(model.actor(batch.obs)))[:, 0]))
    moved = []
    for _ in range(4):
        before = model.actor.variable.numpy()
        model.train_op(batch)
        model.updates.assign_add(1)
        moved.append(bool((model.actor.variable.numpy() != before).any()))
    assert moved == [False, True, False, True]


@pytest.mark.parametrize("scale", [1, 3])
def test_sac_losses(scale):
    model, batch = scrambled(AgentSAC, temperature=0.3, reward_scale=scale)

    def sample(obs, draw):
        mean, log_std = np.split(model.actor(obs).numpy().astype(np.float64), 2, axis=1)
        std = np.exp(np.clip(log_std, -20, 2))
        u = mean + std * batch.noise[:, draw]
        density = np.exp(-((u - mean) ** 2) / (2 * std**2)) / (std * np.sqrt(2 * np.pi))
        return np.float32(np.tanh(u)), np.log(density / (1 - np.tanh(u) ** 2)).sum(axis=1)

    action, log_prob = sample(batch.next_obs, 0)
    target = scale * batch.reward + batch.discount * (
        np.min(model.target_critic(batch.next_obs, action), axis=1) - 0.3 * log_prob
    )
    assert close(model.critic_loss(batch), np.sum((model.critic(batch.obs, batch.action).numpy().T - target) ** 2) / B)
    action, log_prob = sample(batch.obs, 1)
    actor_loss = np.mean(0.3 * log_prob - np.min(model.critic(batch.obs, action), axis=1))
    model.train_op(batch)
    assert close(model.reported["actor_loss"][0], actor_loss)
    assert close(model.reported["temperature_loss"][0], np.log(0.3) * (-np.mean(log_prob) + 2))


@pytest.mark.parametrize("double_q", [False, True])
@pytest.mark.parametrize("masked", [False, True])
def test_dqn_target(double_q, masked):
    model, batch = scrambled(AgentDQN, double_q=double_q, huber_loss=False)
    target_q, online_q = (network(batch.next_obs).numpy()[..., 0] for network in (model.target_q, model.q))
    assert (target_q.argmax(axis=1) != online_q.argmax(axis=1)).any()
    choice = online_q if double_q else target_q
    mask = choice < choice.max(axis=1, keepdims=True) if masked else None
    best = np.argsort(choice, axis=1)[:, -2 if masked else -1]
    target = batch.reward + batch.discount * target_q[np.arange(B), best]
    error = model.q(batch.obs).numpy()[np.arange(B), batch.action, 0] - target
    assert close(model.loss(batch._replace(next_obs=batch.next_obs._replace(mask=mask))), np.mean(error**2))


def test_the_dueling_head_is_a_value_plus_centred_advantages():
    model, batch = scrambled(AgentDQN, dueling=True)
    state = model.q.state_dict()
    model.q.load_state_dict(state | {"head/kernel": np.zeros((16, 4)), "head/bias": np.array([10, 1, 2, 6])})
    assert close(model.q(batch.obs)[0, :, 0], [8, 9, 13])


def test_quantile_dqn_regresses_on_the_quantiles_of_the_best_mean():
    model, batch = scrambled(AgentDQN, quantiles=4, double_q=False)
    following = model.target_q(batch.next_obs).numpy()
    targets = (
        batch.reward[:, None] + batch.discount[:, None] * following[np.arange(B), following.mean(axis=2).argmax(axis=1)]
    )
    assert close(
        model.loss(batch), np.mean(quantile_huber(model.q(batch.obs).numpy()[np.arange(B), batch.action], targets))
    )


@pytest.mark.parametrize("delta", [0.0, 1.0])
def test_quantile_loss_matches_a_plain_loop(delta):
    quantiles, targets = np.float32([[-1, 0.2, 3]]), np.float32([[0, 0.5]])
    total = 0
    for i, quantile in enumerate(quantiles[0]):
        for u in targets[0] - quantile:
            size = abs(u) if not delta else u**2 / 2 if abs(u) < 1 else abs(u) - 0.5
            total += abs((2 * i + 1) / 6 - (u < 0)) * size / 2
    assert close(quantile_huber(quantiles, targets, delta), [total])


def test_huber_values():
    assert close(huber(tf.constant([-3.0, -0.5, 0.0, 2.0])), [2.5, 0.125, 0, 1.5])


@pytest.mark.parametrize("agent_type", [AgentDDPG, AgentTD3, AgentSAC])
@pytest.mark.parametrize("pop_art", [False, True])
def test_pop_art_and_only_pop_art_keeps_the_critics_outputs(agent_type, pop_art):
    model, batch = scrambled(agent_type, normalize_returns=True, pop_art=pop_art)

    def outputs():
        return np.array(
            [model.returns.denormalize(q(batch.obs, batch.action)) for q in (model.critic, model.target_critic)]
        )

    before, seen = outputs(), [np.float32([5, 25, 30]), np.float32([-40, 0, 10])]
    for targets in seen:
        model.returns.track(tf.constant(targets))
    assert model.returns.moments.numpy()[:2] == pytest.approx([np.mean(seen), np.std(seen)], rel=1e-3)
    assert (outputs() == pytest.approx(before, abs=1e-4)) == pop_art
    assert close(model.returns.normalize(model.returns.denormalize(tf.constant([2.0]))), [2])


def actor_loss(model, batch):
    """The one that `train_op` descends."""
    losses = {}
    model.minimize = lambda batch, given: losses.update(given)
    model.updates.assign(1)
    model.train_op(batch)
    return losses[model.actor_opt](batch)


@pytest.mark.parametrize("agent_type", [AgentDDPG, AgentTD3, AgentSAC])
def test_normalised_returns_change_only_the_units_of_the_losses(agent_type):
    """A critic that predicts (Q - 3) / 2 has half the errors of one that predicts Q."""
    (plain, batch), (model, _) = scrambled(agent_type), scrambled(agent_type, normalize_returns=True)
    model.returns.moments.assign([3, 2, 1])
    for critic in (plain.critic, plain.target_critic):
        layout = critic.layout
        scale, shift = 1 + layout.mask("head_kernel", "head_bias"), 3 * layout.mask("head_bias")
        critic.variable.assign(critic.variable * scale + shift)
    tracked = []
    model.returns.track = plain.returns.track = tracked.append
    assert close(model.q_value(batch.obs, batch.action), plain.q_value(batch.obs, batch.action))
    assert close(actor_loss(model, batch), (actor_loss(plain, batch) + 3) / 2)
    assert close(model.critic_loss(batch), plain.critic_loss(batch) / 4)
    assert len(tracked) == 2 and close(*tracked)


def test_the_priority_under_two_critics_is_the_larger_error():
    model, batch = scrambled(AgentTD3)
    model.critic_loss(batch._replace(discount=0 * batch.discount, weight=np.ones(B, np.float32)))
    assert close(model.errors, np.abs(model.critic(batch.obs, batch.action) - batch.reward[:, None]).max(axis=1))


def test_td3_keeps_the_smoothed_action_within_its_bounds():
    model, batch = scrambled(AgentTD3, target_noise=2, target_noise_clip=2)
    batch = batch._replace(noise=np.sign(batch.noise))
    at_the_bounds = model.target_critic(batch.next_obs, batch.noise[:, 0])
    assert close(model.next_value(batch), np.min(at_the_bounds, axis=1))


def test_td3_trains_its_critics_in_every_update():
    model, batch = scrambled(AgentTD3)
    for _ in range(2):
        before = model.critic.variable.numpy()
        model.train_op(batch)
        model.updates.assign_add(1)
        assert (model.critic.variable.numpy() != before).any()


def test_sac_differentiates_through_its_sampled_actions():
    model, batch = scrambled(AgentSAC, activation="tanh", temperature=0.3)
    assert_gradient_is_the_slope(lambda: actor_loss(model, batch), model.actor)


@pytest.mark.parametrize(("target_entropy", "change"), [(-50, -0.01), (0.69, 0.01)])
def test_sac_heats_up_only_while_short_of_entropy_and_its_targets_follow(target_entropy, change):
    model, batch = scrambled(AgentSAC, target_entropy=target_entropy, temperature_lr=0.01, tau=0.25)
    old_target = model.target_critic.variable.numpy()
    model.train_op(batch)
    model.update_target()
    assert close(model.log_temperature(), change)
    assert close(model.target_critic.variable, 0.75 * old_target + 0.25 * model.critic.variable)


def test_dqn_weighs_hubers_loss_and_keeps_the_errors():
    model, batch = scrambled(AgentDQN)
    batch = batch._replace(discount=0 * batch.discount, weight=np.linspace(0.1, 1, B, dtype=np.float32))
    error = np.abs(model.q(batch.obs).numpy()[np.arange(B), batch.action, 0] - batch.reward)
    assert close(model.loss(batch), np.mean(batch.weight * np.where(error < 1, error**2 / 2, error - 0.5)))
    assert close(np.abs(model.errors), error)


def test_quantile_dqn_without_huber_takes_the_absolute_error():
    model, batch = scrambled(AgentDQN, quantiles=2, huber_loss=False)
    error = batch.reward[:, None] - model.q(batch.obs).numpy()[np.arange(B), batch.action]
    assert close(
        model.loss(batch._replace(discount=0 * batch.discount)), np.sum(error * ([0.25, 0.75] - (error < 0))) / B
    )


@pytest.mark.parametrize("tau", [1, 0.25])
def test_the_dqn_network_trains_and_its_target_follows(tau):
    model, batch = scrambled(AgentDQN, tau=tau)
    old_target, old_loss = model.target_q.variable.numpy(), model.loss(batch)
    model.train_op(batch)
    assert model.loss(batch) < old_loss
    model.update_target()
    assert close(model.target_q.variable, (1 - tau) * old_target + tau * model.q.variable)
