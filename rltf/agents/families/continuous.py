"""Off-policy agents with continuous actions, and the noise that they explore with."""

from __future__ import annotations

import copy
from typing import Any, Literal

import numpy as np

from rltf.agents.core.explorer import RunContext
from rltf.agents.families.off_policy import OffPolicyAgent, OffPolicyConfig, OffPolicyExplorer
from rltf.envs.episodes import Episode
from rltf.errors import UsageError
from rltf.exploration import ExplorationNoise, GaussianNoise, OrnsteinUhlenbeckNoise, ParameterNoise
from rltf.exploration.parameter_noise import UPDATES_PER_ADAPTATION
from rltf.memory import ReplayBuffer
from rltf.models.actor_critic import ActorCriticSettings
from rltf.schedules import run_schedule
from rltf.settings import Scheduled, Settings, setting
from rltf.spaces import BoundedActions, Frames
from rltf.state import State, get_state

_LOW, _HIGH = np.array(-1, np.float32), np.array(1, np.float32)


class NoiseSettings(Settings):
    """Exploration"""

    action_noise: Literal["none", "gaussian", "ou"] = setting(
        "gaussian", "noise added to actions; ou is Ornstein-Uhlenbeck"
    )
    noise_sigma: Scheduled = setting(
        0.2,
        "standard deviation of that noise, where the action bounds are -1 and 1: a number or a schedule",
        needs={"action_noise": ["gaussian", "ou"]},
    )
    noise_theta: float = setting(
        0.15, "how fast Ornstein-Uhlenbeck noise returns to zero", ge=0, le=1, needs={"action_noise": ["ou"]}
    )
    noise_dt: float = setting(1.0, "time step of Ornstein-Uhlenbeck noise", gt=0, le=1, needs={"action_noise": ["ou"]})
    param_noise: bool = setting(False, "act with a perturbed actor, redrawn each episode")
    param_noise_spread: float = setting(
        0.1, "initial standard deviation of that perturbation", gt=0, needs={"param_noise": [True]}
    )
    param_noise_distance: float = setting(
        0.1, "root-mean-square change of the actions that it adapts to", gt=0, lt=2, needs={"param_noise": [True]}
    )


class ContinuousConfig(NoiseSettings, ActorCriticSettings, OffPolicyConfig):
    pass


class NoisyExplorer(OffPolicyExplorer):
    """Adds action noise to the policy's actions, perturbs its parameters, or both."""

    def __init__(
        self, config: ContinuousConfig, run: RunContext, memory: ReplayBuffer, noise: ExplorationNoise | None
    ) -> None:
        super().__init__(config, run)
        self._policy, self._actor = run.policy, run.policy.actor
        self._memory, self._batch_size = memory, config.batch_size
        self.noises = [noise, *(copy.deepcopy(noise) for _ in range(config.n_envs - 1))] if noise else []
        for env, env_noise in enumerate(self.noises):
            env_noise.bind(run.policy.actions.size, run.streams.generator("action noise", env))
        self._drawn: list[np.ndarray] = []
        self.param_noise = None
        if config.param_noise:
            perturbable = self._actor.network.layout.mask("kernel", "bias", "head_kernel", "head_bias")
            options = config.param_noise_spread, config.param_noise_distance, run.streams.generator("parameter noise")
            self.param_noise = ParameterNoise(perturbable, config.n_envs, *options)
        self._perturbed: dict[int, Any] = {}  # by environment, for the actor now published
        self._updates = 0

    def noisy_actions(self, stacks: Frames, step: int) -> np.ndarray:
        group = self.group
        if self.param_noise:
            actions = np.concatenate([self._perturbed_action(stacks, row, env) for row, env in enumerate(group)])
        else:
            actions = self._policy.actions_before_noise(stacks, self.rng)
        if not self.noises:
            return actions
        noise = np.array([noise.sample(step) for noise in self.noises[group.start : group.stop]], np.float32)
        self._drawn.append(noise)
        return np.minimum(np.maximum(actions + noise.reshape(len(actions), -1), _LOW), _HIGH)

    def end_episode(self, env: int, row: int, episode: Episode | None) -> None:
        if self.noises:
            self.noises[env].reset()
        if self.param_noise:
            self.param_noise.reset(env)
            self._perturbed.pop(env, None)

    def hand_over(self, rows: range, updates: int) -> None:
        if not rows:
            return
        statistics, store, noise = self.run.statistics, self._memory.store, self.param_noise
        statistics.add_spread("action", store.actions(store.cells(rows.start, rows.stop)))
        if self._drawn:
            statistics.add_spread("noise", np.concatenate(self._drawn))
        self._drawn, self._perturbed, self._updates = [], {}, updates
        while noise and noise.adaptations < updates // UPDATES_PER_ADAPTATION:
            stacks = self._memory.sample(self._batch_size, noise.rng).obs
            distance = noise.adapt(self._actor.act(stacks), self._actor.act(stacks, params=self._perturb(noise.draw())))
            statistics.add("param_noise_distance", distance)

    def statistics(self, reference: Frames | None) -> dict[str, float]:
        row = {"param_noise_spread": self.param_noise.spread} if self.param_noise else {}
        if self.param_noise and reference:
            actions = self._actor.act(reference, params=self._perturb(self.param_noise.draws[0]))
            row |= {"reference_perturbed_mean": float(actions.mean()), "reference_perturbed_std": float(actions.std())}
        return row

    def state_dict(self) -> State:
        idle = {"adaptations": self._updates // UPDATES_PER_ADAPTATION}  # in case a restore turns it on
        noises = {"noises": get_state(self.noises), "param_noise": get_state(self.param_noise or idle)}
        return super().state_dict() | noises

    def load_state_dict(self, state: Any) -> None:
        """Restore as much as applies, since a restore may change the kind of noise."""
        super().load_state_dict({name: state[name] for name in self.saved})
        for noise, saved in zip(self.noises, state["noises"], strict=False):
            noise.load_state_dict(saved)
        self._updates = state["param_noise"]["adaptations"] * UPDATES_PER_ADAPTATION
        if self.param_noise:
            self.param_noise.load_state_dict(state["param_noise"])

    def _perturbed_action(self, stacks: Frames, row: int, env: int) -> np.ndarray:
        assert self.param_noise
        if env not in self._perturbed:
            self._perturbed[env] = self._perturb(self.param_noise.draws[env])
        stacks = {name: stack[row : row + 1] for name, stack in stacks.items()}
        return self._policy.actions_before_noise(stacks, self.rng, self._perturbed[env])

    def _perturb(self, draw: np.ndarray) -> Any:
        assert self.param_noise
        return self._actor.prepare(self.param_noise.perturb(self._actor.parameters, draw))


class ContinuousAgent(OffPolicyAgent):
    """The base of DDPG, TD3 and SAC."""

    config_type = ContinuousConfig
    action_type = BoundedActions
    object_names = (*OffPolicyAgent.object_names, "actor_opt_conf", "critic_opt_conf", "action_noise")
    config: ContinuousConfig

    def build_explorer(self, run: RunContext) -> NoisyExplorer:
        return NoisyExplorer(self.config, run, self.memory, self._make_noise())

    def _make_noise(self) -> ExplorationNoise | None:
        config = self.config
        if (given := self.setup.objects.get("action_noise")) is not None:
            if not isinstance(given, ExplorationNoise):
                raise UsageError(
                    f"action_noise must be none, gaussian, ou or an rltf.exploration.ExplorationNoise, not {given!r}"
                )
            return given
        sigma = run_schedule(config.noise_sigma, config)
        if config.action_noise == "ou":
            return OrnsteinUhlenbeckNoise(sigma, config.noise_theta, config.noise_dt)
        return GaussianNoise(sigma) if config.action_noise == "gaussian" else None
