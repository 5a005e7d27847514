"""ACER's update against plain loops over the paper's algorithms 2 and 3, on the segments of real runs."""

from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces

from rltf.agents import AgentACER
from rltf.backend import tf
from rltf.engine.tracing import map_arrays
from rltf.models.acer import retrace
from tests.support import Walk, make, record

TIME, WIDTH, GAMMA, C, DELTA = 19, 2, 0.9, 1.2, 0.05
DISCRETE, BOX = spaces.Discrete(3), spaces.Box(-1, 1, (2,))


class Case:
    """A segment of each of two environments, taken by one policy, and a model whose networks have since changed."""

    def __init__(self, space, **settings):
        settings |= {"n_envs": WIDTH, "n_steps": TIME, "gamma": GAMMA, "truncation": C, "normalize_rewards": False}
        agent = make(AgentACER, lambda: Walk(space, limit=4, wall=1.0), normalize_observations=False, **settings)
        self.agent, self.model, rng = agent, agent.model, np.random.default_rng(1)
        self.seen = seen = record(agent, TIME * WIDTH).steps[0]
        assert seen.terminated[:-WIDTH].any() and (seen.truncated & ~seen.terminated).sum() > WIDTH
        for weights in (self.model.network, self.model.average):
            weights.variable.assign_add(
                rng.normal(0, 0.2 if space is DISCRETE else 0.08, weights.layout.size).astype(np.float32)
            )
        agent.learner.begin_round(agent.collector)
        self.raw = map_arrays(lambda column: column[0], agent.learner._batches(np.arange(WIDTH)[None]))
        self.batch = self.raw._replace(
            obs=agent.actor.inputs(self.raw.obs), last_obs=agent.actor.inputs(self.raw.last_obs)
        )

    def outputs(self, obs, weights=None):
        return (weights or self.model.network)(self.agent.actor.inputs({"obs": obs[None, None]}))

    def backwards(self):
        """Each environment's steps from the last to the first, and whether a return starts afresh there."""
        for env in range(WIDTH):
            for time in reversed(range(TIME)):
                at = time * WIDTH + env
                yield time, env, at, time == TIME - 1 or self.seen.terminated[at] or self.seen.truncated[at]

    def ours(self):
        """The loss's direction for each step's phi, and what it reports."""
        model, phis, phi = self.model, [], self.model.phi
        model.phi = lambda *given: phis.append(phi(*given)) or phis[-1]
        with tf.GradientTape(persistent=True) as tape:
            loss = model.loss(self.batch)
        reported = {name: float(value[0]) for name, value in model.reported.items()}
        return (
            -tape.gradient(loss, phis[0]).numpy() * TIME * WIDTH,
            reported,
            tape.gradient(loss, model.network.variable),
        )


def project(g, k):
    return g - max(0, (k @ g - DELTA) / (k @ k)) * k


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum()


@pytest.mark.parametrize("trust_region", [False, True])
def test_discrete_actions_follow_algorithm_2(trust_region):
    case = Case(DISCRETE, ent_coef=0.1, trust_region=trust_region, **({"trust_delta": DELTA} if trust_region else {}))

    def heads(obs, weights=None):
        outputs = case.outputs(obs, weights)
        return softmax(outputs.policy().numpy()[0]), outputs.critic().numpy()[0]

    directions, errors, corrections, projected = np.zeros((TIME, WIDTH, 3)), [], [], []
    for time, env, at, afresh in case.backwards():
        (f, q), mu, a = heads(case.seen.obs[at]), softmax(case.raw.behaviour[time, env]), case.seen.action[at]
        if afresh:
            q_ret = 0 if case.seen.terminated[at] else np.dot(*heads(case.seen.next_obs[at]))
        q_ret, value, rho = case.seen.reward[at] + GAMMA * q_ret, f @ q, f / mu
        correction = np.maximum(0, 1 - C / rho) * f * (q - value)
        g = min(C, rho[a]) * np.eye(3)[a] / f[a] * (q_ret - value) + correction / f - 0.1 * (np.log(f) + 1)
        k = -heads(case.seen.obs[at], case.model.average)[0] / f
        directions[time, env] = project(g, k) if trust_region else g
        errors.append(q_ret - q[a])
        corrections.append(correction @ np.log(f))
        projected.append(k @ g > DELTA)
        q_ret = min(1, rho[a]) * (q_ret - q[a]) + value

    ours, reported, gradient = case.ours()
    assert np.any(corrections) and 0 < np.mean(projected) < 1
    assert ours == pytest.approx(directions, rel=1e-3, abs=1e-3)
    assert reported["q_loss"] == pytest.approx(np.mean(np.square(errors)) / 2, rel=1e-4)
    assert reported["bias_correction_loss"] == pytest.approx(-np.mean(corrections), rel=1e-3)
    # The targets take no gradient: that of each action's bias is its errors alone.
    taken = np.array([case.seen.action[at] for *_, at, _ in case.backwards()])
    bias = case.model.network.layout.split(gradient.numpy())["critic/head/bias"]
    assert bias == pytest.approx([-0.5 * np.mean(np.array(errors) * (taken == a)) for a in range(3)], rel=1e-3)


@pytest.mark.parametrize("trust_region", [False, True])
def test_continuous_actions_follow_algorithm_3(trust_region):
    case = Case(BOX, trust_region=trust_region, **({"trust_delta": DELTA} if trust_region else {}))

    def density(action, statistics):
        mean, std = statistics[:2], np.exp(statistics[2:])
        return np.prod(np.exp(-0.5 * ((action - mean) / std) ** 2) / std)

    def advantage(outputs, action):
        given = outputs.features, np.float32([action.clip(-1, 1)])
        return float(outputs.network.advantage(outputs.ops, outputs.params, *given)[0, 0])

    directions, q_errors, value_errors, corrected, projected = np.zeros((TIME, WIDTH, 4)), [], [], [], []
    for time, env, at, afresh in case.backwards():
        outputs, mu, a = case.outputs(case.seen.obs[at]), case.raw.behaviour[time, env], case.raw.action[time, env]
        phi, value = outputs.policy().numpy()[0], float(outputs.critic()[0, 0])
        mean, variance = phi[:2], np.exp(2 * phi[2:])
        other, *centring = mean + variance**0.5 * case.raw.noise[:, time, env]
        assert len(centring) == 5
        q, other_q = (
            value + advantage(outputs, x) - np.mean([advantage(outputs, u) for u in centring]) for x in (a, other)
        )
        if afresh:
            q_ret = q_opc = (
                0 if case.seen.terminated[at] else float(case.outputs(case.seen.next_obs[at]).critic()[0, 0])
            )
        q_ret, q_opc = case.seen.reward[at] + GAMMA * q_ret, case.seen.reward[at] + GAMMA * q_opc
        rho, other_rho = (density(x, phi) / density(x, mu) for x in (a, other))
        g = min(C, rho) * (a - mean) / variance * (q_opc - value)
        g += max(0, 1 - C / other_rho) * (other_q - value) * (other - mean) / variance
        k = (mean - case.outputs(case.seen.obs[at], case.model.average).policy().numpy()[0, :2]) / variance
        directions[time, env, :2] = project(g, k) if trust_region else g
        q_errors.append(q_ret - q)
        value_errors.append(min(1, rho) * (q_ret - q))
        corrected.append(other_rho > C)
        projected.append(k @ g > DELTA)
        q_ret, q_opc = min(1, rho ** (1 / 2)) * (q_ret - q) + value, q_opc - q + value

    ours, reported, gradient = case.ours()
    assert any(corrected) and 0 < np.mean(projected) < 1
    assert ours == pytest.approx(directions, rel=1e-3, abs=1e-3)
    assert reported["q_loss"] == pytest.approx(np.mean(np.square(q_errors) + np.square(value_errors)) / 2, rel=1e-4)
    bias = case.model.network.layout.split(gradient.numpy())["critic/head/bias"]
    assert bias == pytest.approx(-0.5 * np.mean(np.add(q_errors, value_errors)), rel=1e-3)


@pytest.mark.parametrize("recurrent", ["gru", "lstm"])
def test_a_replayed_segment_starts_from_its_stored_state(recurrent):
    agent = make(AgentACER, lambda: Walk(DISCRETE, limit=7), recurrent=recurrent, lr=0, normalize_observations=False)
    agent.model.network.reset_to(
        np.random.default_rng(0).normal(0, 0.4, agent.actor.parameters.shape).astype(np.float32)
    )
    agent.actor.publish(agent.model.network.variable.numpy())
    seen = record(agent, 60)
    agent.learner.begin_round(agent.collector)
    raw = map_arrays(lambda column: column[0], agent.memory.sampler.reader.read(np.array([[10]])))
    batch, model = raw._replace(obs=agent.actor.inputs(raw.obs), last_obs=agent.actor.inputs(raw.last_obs)), agent.model
    outputs = model.network(batch.obs, batch.continues)
    assert raw.obs["recurrent_state"][0].any() and seen.column("truncated")[10:30].any()
    assert batch.at_steps(outputs.policy()).numpy() == pytest.approx(raw.behaviour, abs=1e-4)
    state, values = None, []
    for obs, next_obs in zip(seen.column("obs"), seen.column("next_obs"), strict=True):
        state = agent.predict(obs, state, episode_start=obs[1] == 0)[1]
        values.append(agent.value(next_obs, state) / model.reward_scale.std)
    going = raw.discount[:, 0] > 0
    next_value = model.next_value(batch, outputs.policy(), outputs.critic(), outputs.state)
    assert next_value.numpy()[going, 0] == pytest.approx(np.array(values)[10:30][going], abs=1e-4)


def test_the_average_policy_trails_the_trained_one():
    model = make(AgentACER, average_decay=0.75).model
    before = model.average.variable.numpy()
    model.network.variable.assign(before + 1)
    model.update_target()
    assert model.average.variable.numpy() == pytest.approx(before + 0.25, abs=1e-6)


class Ring(Walk):
    """Three states. Action 1 moves on, and from the last ends the episode; action 0 goes back to the first."""

    REWARDS = np.array([[0.2, 0], [0, -0.5], [0.1, 1]])

    def __init__(self):
        super().__init__(spaces.Discrete(2))
        self.observation_space = spaces.Discrete(3)

    def reset(self, **keywords):
        super().reset(**keywords)
        self.x = int(self.np_random.integers(3))
        return self.x, {}

    def observe(self):
        return 0

    def step(self, action):
        reward, self.x, self.time = self.REWARDS[self.x, action], (self.x + 1) * int(action), self.time + 1
        return self.x % 3, reward, self.x == 3, self.time >= 5, {}


def test_q_converges_to_the_target_policys_values_from_another_policys_data():
    class Evaluating(AgentACER.model_type):
        def ascent(self, batch, phi, gains):
            return tf.zeros_like(phi)

    settings = {
        "gamma": 0.9,
        "lr": "linear:3e-3",
        "n_envs": 4,
        "max_steps": 12_000,
        "engine": "xla",
    }
    agent = make(AgentACER, Ring, model_type=Evaluating, trust_region=False, n_steps=10, **settings)
    agent.actor.publish = lambda parameters: None  # The first policy, which is uniform, goes on acting.
    params = agent.model.network.state_dict()
    agent.model.network.load_state_dict(params | {"policy/head/bias": np.float32([0, 1.5])})
    taken = record(agent).column("action")
    del agent.actor.publish
    agent.actor.publish(agent.model.network.variable.numpy())
    policy = agent.action_probability(np.arange(3))

    def exact(policy):
        q = np.zeros((3, 2))
        for _ in range(300):
            value = (policy * q).sum(axis=1)
            q = Ring.REWARDS + 0.9 * np.array([[value[0], after] for after in (value[1], value[2], 0)])
        return q

    assert taken.mean() == pytest.approx(0.5, abs=0.02) and policy[:, 1] == pytest.approx(0.82, abs=0.01)
    assert np.abs(exact(policy) - exact(0.5)).max() > 0.1
    learned = np.stack([agent.q_value(np.arange(3), [action] * 3) for action in (0, 1)], axis=1)
    assert learned == pytest.approx(exact(policy), abs=0.015)


def test_a_learned_deviation_follows_its_gain_and_the_entropy_bonus():
    model = make(AgentACER, lambda: Walk(BOX), learn_std=True, ent_coef=0.1).model
    batch, phi = SimpleNamespace(mean=tf.reduce_mean), np.float32([[1, 2, 3, 4]])
    g = model.ascent(batch, phi, lambda phi: (tf.reduce_sum(phi**2, -1), tf.zeros(1)))
    assert g.numpy()[0] == pytest.approx([2, 4, 6.1, 8.1])


def test_continuous_q_values_are_centred_on_the_value():
    agent, rng = make(AgentACER, lambda: Walk(BOX)), np.random.default_rng(0)
    agent.model.network.reset_to(rng.normal(0, 0.3, agent.actor.parameters.shape).astype(np.float32))
    agent.actor.publish(agent.model.network.variable.numpy())
    obs = np.ones((2000, 2), np.float32)
    q = agent.q_value(obs, agent.predict(obs, deterministic=False)[0])
    assert q.mean() == pytest.approx(agent.value(obs[0]), abs=float(q.std()) / 5)  # 3 standard errors of 256 samples


@pytest.mark.parametrize("time", [1, 16, 17])
def test_retrace_reaches_from_the_end_of_a_segment_to_its_start(time):
    """Only the last step pays, and every value is zero."""
    zeros, ones = np.zeros((time, 1), np.float32), np.ones((time + 1, 1), np.float32)
    batch = SimpleNamespace(reward=np.eye(time, 1, dtype=np.float32)[::-1], discount=zeros + 0.9, continues=ones)
    assert retrace(batch, zeros, zeros, zeros + 0.8).numpy()[::-1, 0] == pytest.approx(
        0.72 ** np.arange(time), rel=1e-5
    )
