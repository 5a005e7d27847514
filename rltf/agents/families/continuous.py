"""Off-policy agents with continuous actions, and the noise that they explore with."""

from __future__ import annotations

import copy
from typing import Any, Literal

import numpy as np

from rltf.agents.families.off_policy import OffPolicyAgent, OffPolicyConfig
from rltf.envs.actions import BoundedActions
from rltf.envs.observations import Frames
from rltf.errors import UsageError
from rltf.exploration import ExplorationNoise, GaussianNoise, OrnsteinUhlenbeckNoise, ParameterNoise
from rltf.exploration.parameter_noise import UPDATES_PER_ADAPTATION
from rltf.models.actor_critic import ActorCriticSettings
from rltf.schedules import run_schedule
from rltf.settings import Scheduled, Settings, setting
from rltf.state import State

_LOW, _HIGH = np.array(-1, np.float32), np.array(1, np.float32)


class NoiseSettings(Settings):
    """Exploration"""

    action_noise: Literal["none", "gaussian", "ou"] = setting(
        "gaussian", "noise added to actions; ou is Ornstein-Uhlenbeck"
    )
    noise_sigma: Scheduled = setting(
        0.2,
        "its deviation, where the action bounds are -1 and 1: a number or a schedule",
        needs={"action_noise": ["gaussian", "ou"]},
    )
    noise_theta: float = setting(
        0.15, "how fast Ornstein-Uhlenbeck noise returns to zero", ge=0, le=1, needs={"action_noise": ["ou"]}
    )
    noise_dt: float = setting(1.0, "time step of Ornstein-Uhlenbeck noise", gt=0, le=1, needs={"action_noise": ["ou"]})
    param_noise: bool = setting(False, "act with a perturbed actor, redrawn each episode")
    param_noise_spread: float = setting(
        0.1, "deviation of that perturbation at first", gt=0, needs={"param_noise": [True]}
    )
    param_noise_distance: float = setting(
        0.1, "root-mean-square change of the actions that it adapts to", gt=0, lt=2, needs={"param_noise": [True]}
    )


class ContinuousConfig(NoiseSettings, ActorCriticSettings, OffPolicyConfig):
    pass


class ContinuousAgent(OffPolicyAgent):
    config_type = ContinuousConfig
    action_type = BoundedActions
    object_names = (*OffPolicyAgent.object_names, "actor_opt_conf", "critic_opt_conf", "action_noise")

    def build(self) -> None:
        super().build()
        config, noise = self.config, self._make_noise()
        self.noises = [noise, *(copy.deepcopy(noise) for _ in range(config.n_envs - 1))] if noise else []
        for env, own in enumerate(self.noises):
            own.bind(self.model.actions, self.streams.generator("action noise", env))
        self._drawn: list[Any] = []
        self.param_noise = None
        if config.param_noise:
            perturbable = self.model.acting.layout.mask("kernel", "bias", "head_kernel", "head_bias")
            options = config.param_noise_spread, config.param_noise_distance, self.streams.generator("parameter noise")
            self.param_noise = ParameterNoise(perturbable, config.n_envs, *options)
        self._perturbed: dict[int, Any] = {}  # by environment, for the actor now published

    def policy_actions(self, stacks: Frames, rng: np.random.Generator, params: Any = None) -> np.ndarray:
        """What the policy does before any noise is added."""
        return self.actor.act(stacks, params=params)

    def noisy_actions(self, stacks: Frames, step: int) -> np.ndarray:
        group = self.collector.group
        if self.param_noise:
            actions = np.concatenate([self._perturbed_action(stacks, row, env) for row, env in enumerate(group)])
        else:
            actions = self.policy_actions(stacks, self.explore_rng)
        if not self.noises:
            return actions
        noise = np.array([own.sample(step) for own in self.noises[group.start : group.stop]], np.float32)
        self._drawn.append(noise)
        return np.minimum(np.maximum(actions + noise.reshape(len(actions), -1), _LOW), _HIGH)

    def sample_actions(self, stacks: Frames, rng: np.random.Generator) -> np.ndarray:
        """With Gaussian noise of the current `noise_sigma`."""
        actions = self.policy_actions(stacks, rng)
        sigma = run_schedule(self.config.noise_sigma, self.config).value(self.step)
        return np.clip(actions + rng.normal(0, sigma, actions.shape), -1, 1).astype(np.float32)

    def end_episode(self, env: int) -> None:
        if self.noises:
            self.noises[env].reset()
        if self.param_noise:
            self.param_noise.reset(env)
            self._perturbed.pop(env, None)

    def take_in(self, start: int, stop: int) -> None:
        super().take_in(start, stop)
        self.monitor.statistics.add_spread("action", self.memory.actions_of(start, stop))
        if self._drawn:
            self.monitor.statistics.add_spread("noise", np.concatenate(self._drawn))
        self._drawn, self._perturbed = [], {}
        noise = self.param_noise
        while noise and noise.adaptations < self.updates // UPDATES_PER_ADAPTATION:
            stacks = self.memory.sample(self.config.batch_size, noise.rng).obs
            distance = noise.adapt(self.actor.act(stacks), self.actor.act(stacks, params=self._perturb(noise.draw())))
            self.monitor.statistics.add("param_noise_distance", distance)

    def statistics(self) -> dict[str, float]:
        row = super().statistics()
        if self.param_noise:
            row["param_noise_spread"] = self.param_noise.spread
            if self.reference:
                actions = self.actor.act(self.reference[0], params=self._perturb(self.param_noise.draws[0]))
                row |= {
                    "reference_perturbed_mean": float(actions.mean()),
                    "reference_perturbed_std": float(actions.std()),
                }
        return row

    def state_dict(self) -> State:
        noises = [noise.state_dict() for noise in self.noises]
        return super().state_dict() | {
            "noises": noises,
            "param_noise": self.param_noise and self.param_noise.state_dict(),
        }

    def load_state_dict(self, state: Any) -> None:
        """The kind of noise may have changed since, so each takes what there is for it."""
        super().load_state_dict({name: part for name, part in state.items() if name not in ("noises", "param_noise")})
        for noise, saved in zip(self.noises, state["noises"], strict=False):
            noise.load_state_dict(saved)
        if self.param_noise:
            self.param_noise.load_state_dict(
                state["param_noise"] or {"adaptations": self.updates // UPDATES_PER_ADAPTATION}
            )

    def _perturbed_action(self, stacks: Frames, row: int, env: int) -> np.ndarray:
        assert self.param_noise
        if env not in self._perturbed:
            self._perturbed[env] = self._perturb(self.param_noise.draws[env])
        own = {name: stack[row : row + 1] for name, stack in stacks.items()}
        return self.policy_actions(own, self.explore_rng, self._perturbed[env])

    def _perturb(self, draw: np.ndarray) -> Any:
        assert self.param_noise
        return self.actor.prepare(self.param_noise.perturb(self.actor.parameters, draw))

    def _make_noise(self) -> ExplorationNoise | None:
        config = self.config
        if (own := self.setup.objects.get("action_noise")) is not None:
            if not isinstance(own, ExplorationNoise):
                raise UsageError(
                    f"action_noise must be none, gaussian, ou or an rltf.exploration.ExplorationNoise, not {own!r}"
                )
            return own
        sigma = run_schedule(config.noise_sigma, config)
        if config.action_noise == "ou":
            return OrnsteinUhlenbeckNoise(sigma, config.noise_theta, config.noise_dt)
        return GaussianNoise(sigma) if config.action_noise == "gaussian" else None
