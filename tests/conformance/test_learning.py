"""Every agent learns what is known to be right on small environments."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformReward

from bench.envs import Drift
from rltf.agents import AgentDDPG, AgentDQN
from tests.support import Cue, Walk, actions_for, is_discrete, make, own, takes_any_actions

LEARNING = {
    "hidden": (32, 32),
    "batch_size": 32,
    "memory_size": 10_000,
    "start_train": 200,
    "log_freq": 10**6,
    "train_freq": 1,
}
ROLLOUTS = {"n_steps": 64, "n_epochs": 8, "warmup_steps": 128}
COOLED = {"temperature": 0.05, "temperature_lr": 0.01}  # These runs are too short for SAC's to come down by itself.
FALLING = {
    "lr": "linear:3e-3:1e-5",
    "critic_lr": "linear:3e-3:1e-5",
    "actor_lr": "linear:3e-4:1e-5",  # The default; faster saturates tanh.
}


def pace(agent_type, steps):
    """An agent without epochs gets short rollouts and, if it replays nothing, as many more steps as it lacks passes."""
    if own(agent_type, n_epochs=1) or not own(agent_type, n_steps=8):
        return {"max_steps": steps}
    return {"n_steps": 8, "max_steps": steps * (1 if own(agent_type, memory_size=1) else ROLLOUTS["n_epochs"])}


def learner(agent_type, env, steps, **settings):
    """With rates that fall, so that the last policy is a settled one."""
    options = own(agent_type, **LEARNING, **ROLLOUTS, **COOLED, **FALLING, tau=0.1, engine="auto")
    return make(agent_type, env, **(options | pace(agent_type, steps) | settings)).train()


def with_defaults(agent_type, env, steps, **settings):
    """The default networks and rates, on small batches."""
    options = own(agent_type, **(LEARNING | ROLLOUTS | COOLED | {"hidden": None}))
    return make(agent_type, env, **(options | pace(agent_type, steps) | settings)).train()


@pytest.mark.quick_for("dqn", "ppo-False")
@pytest.mark.parametrize(("terminates", "value"), [(False, 10), (True, 1)])
def test_a_time_limit_is_not_a_terminal_state(agent_type, terminates, value):
    class Constant(Walk):
        def step(self, action):
            self.time += 1
            return self.observe(), 1.0, terminates, self.time >= 10, {}

        def observe(self):
            return np.ones(2, np.float32)

    agent = learner(agent_type, Constant(actions_for(agent_type)), 4000, gamma=0.9)
    assert agent.value(np.ones(2)) == pytest.approx(value, rel=0.03)


@pytest.mark.quick_for("ddpg", "acer")
def test_a_best_action_off_centre_is_learned(agent_type):
    box = spaces.Box(np.float32([2, -0.1]), np.float32([6, 30]))
    space, best, tolerance = (
        (spaces.Discrete(3, start=-1), -1, 0) if is_discrete(agent_type) else (box, [5, 6], [0.3, 2])
    )

    class Aim(Walk):
        def step(self, action):
            return (
                self.observe(),
                -float(np.sum(((action - best) / np.maximum(tolerance, 0.2) / 7) ** 2)),
                True,
                False,
                {},
            )

    action = learner(agent_type, Aim(space), 3000).predict(np.zeros(2))[0]
    assert (np.abs(action - best) <= tolerance).all()


def picture(shape, dtype, bright):
    """Dark but for the first or the last entries."""

    def show(cue):
        flat = np.zeros(np.prod(shape), dtype)
        flat[slice(len(flat) // 3) if cue else slice(-len(flat) // 3, None)] = bright
        return flat.reshape(shape)

    return spaces.Box(0, max(bright, 1), shape, dtype), show


VECTORS = {
    "discrete from -1": (spaces.Discrete(3, start=-1), lambda cue: cue - 1),
    "order of 1e6": (spaces.Box(-np.inf, np.inf, (2,), np.float64), lambda cue: np.array([5e6 + 1e3 * cue, -1e6])),
    "order of 1e-6": (spaces.Box(-1, 1, (1,)), lambda cue: np.float32([1e-6 * cue])),
    "rank 3 but no image": (
        spaces.Box(-np.inf, np.inf, (2, 3, 4)),
        lambda cue: np.full((2, 3, 4), 0.3 * cue, np.float32),
    ),
    "image too small": picture((7, 7, 3), np.uint8, 255),
}
IMAGES = {
    "channel-first": picture((3, 36, 40), np.uint8, 255),
    "grey": picture((36, 40), np.uint8, 255),
    "RGB": picture((36, 40, 3), np.uint8, 255),
    "float": picture((36, 36, 1), np.float32, 0.5),
    "in a Dict": (
        spaces.Dict(camera=picture((36, 36), np.uint8, 255)[0], speed=spaces.Box(0, 1, (1,))),
        lambda cue: {"camera": picture((36, 36), np.uint8, 255)[1](cue), "speed": np.zeros(1, np.float32)},
    ),
}


@pytest.mark.quick_for("dqn", "ppo-order of 1e6")
@pytest.mark.parametrize("name", [*VECTORS, *(pytest.param(name, marks=pytest.mark.slow) for name in IMAGES)])
def test_a_cue_is_read_from_any_observation(agent_type, name):
    """Ignoring the cue earns 0.5 at most."""
    env = Cue(actions_for(agent_type), *(VECTORS | IMAGES)[name])
    agent = with_defaults(agent_type, env, 1000) if name in IMAGES else learner(agent_type, env, 1500)
    assert bool(agent.encoder.shape.images) == (name in IMAGES)
    assert agent.evaluate(20).return_mean > 0.85


@pytest.mark.quick_for("ddpg")
def test_rewards_of_1e4_are_learned(agent_type):
    env = Cue(actions_for(agent_type), *VECTORS["discrete from -1"], pay=1e4)
    scaling = own(agent_type, pop_art=True, normalize_rewards=True) or {"clip_rewards": True}
    agent = learner(agent_type, env, 1500, **scaling)
    assert agent.evaluate(20).return_mean > 8500
    # A policy-gradient agent's values are those of its stochastic policy.
    earned = agent.evaluate(200, deterministic=False).return_mean if takes_any_actions(agent_type) else 1e4
    assert "clip_rewards" in scaling or agent.value(0) == pytest.approx(earned, rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("agent_type", [AgentDDPG, AgentDQN])
@pytest.mark.parametrize(("frames", "least", "most"), [(2, 8.8, 10), (1, 0, 6.5)])
def test_motion_is_learned_from_a_stack_and_not_from_one_frame(agent_type, frames, least, most):
    agent = with_defaults(agent_type, lambda: Drift(not is_discrete(agent_type)), 2500, obs_hist_len=frames, gamma=0.5)
    assert least <= agent.evaluate(100).return_mean <= most


@pytest.mark.slow
def test_pop_art_learns_pendulum_with_rewards_times_10_000():
    agent = AgentDDPG(
        "Pendulum-v1", wrapper=lambda env: TransformReward(env, lambda r: 1e4 * r), pop_art=True, verbose=0
    )
    assert agent.train().evaluate(200).return_mean / 1e4 > -170
