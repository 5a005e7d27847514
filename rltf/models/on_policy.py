"""Turns a rollout into the advantages and returns that an on-policy loss takes."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from rltf.backend import tf
from rltf.engine.tracing import Traced, map_arrays
from rltf.formulas import explained_variance, generalized_advantages
from rltf.memory import RUNNING, SKIPPED, TERMINATED
from rltf.memory.rollouts import Rollout
from rltf.models.policy_gradient import PolicyGradientModel, PolicyGradientSettings
from rltf.networks import Inputs
from rltf.policies.running import pooled_moments
from rltf.settings import setting
from rltf.spaces import batch_size

MAX_IMPORTANCE = 4.0  # Caps importance weights, so that one unlikely action cannot dominate its minibatch.


class OnPolicySettings(PolicyGradientSettings):
    """Advantages"""

    gae_lambda: float = setting(0.95, "lambda of generalised advantage estimation", ge=0, le=1)
    vf_coef: float = setting(0.5, "weight of the critic's squared error", ge=0)
    normalize_advantages: bool = setting(True, "standardise each rollout's advantages")


class EvaluatedSteps(NamedTuple):
    """A rollout's steps, [time, environment, ...], with their values and log-probabilities before any update."""

    obs: Inputs
    action: np.ndarray
    reward: np.ndarray
    end: np.ndarray
    log_prob: np.ndarray
    importance: np.ndarray  # pi(action) over its probability under the behaviour policy; 1 without overlap
    value: np.ndarray  # [time, environment, streams], like the next two
    next_value: np.ndarray  # V of the observation that the step led to, which may be an episode's final one
    later_value: np.ndarray  # V of the next step's observation, which may be a new episode's first
    extra: dict[str, Any]  # columns that a subclass adds


class RewardStream(NamedTuple):
    """One kind of reward, with a value head of its own."""

    name: str  # prefixes its statistics
    reward: np.ndarray
    gamma: float
    weight: float = 1.0  # its coefficient in the total advantage


class Samples(NamedTuple):
    """A minibatch. For a recurrent policy it holds whole sequences, flattened from [time, sequences]."""

    obs: Inputs
    action: Any
    log_prob: Any  # under the policy as it was before this rollout's first update
    advantage: Any
    value: Any  # [batch, streams], also from before the first update
    returns: Any  # [batch, streams]
    extra: dict[str, Any]
    weight: Any = None  # sums to 1, and is 0 for padding
    continues: Any = None  # [time, sequences]: 0 at an episode's first step; None without recurrence

    def mean(self, values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(self.weight * values)


class OnPolicyModel(PolicyGradientModel):
    """Computes a rollout's advantages and returns, and trains on its minibatches. A subclass supplies `loss`."""

    settings: OnPolicySettings
    stream_count = 1

    def build(self) -> None:
        self.build_policy(critic_outputs=self.stream_count)
        self._evaluate = Traced(self._values_and_log_probs, self.plan)

    @abstractmethod
    def loss(self, batch: Samples) -> tf.Tensor: ...

    def train_op(self, batch: Samples) -> None:
        self.minimize(batch, {self.opt: self.loss})

    def update_target(self) -> None:
        """There is no target network."""

    def value(self, obs: Inputs) -> tf.Tensor:
        return self.network(obs).critic()[:, 0] * self.reward_scale.std

    def evaluate_steps(self, rollout: Rollout, obs: Inputs) -> EvaluatedSteps:
        """Compute the values and log-probabilities of a rollout. `obs` is `rollout.obs`, encoded."""
        count = batch_size(rollout.obs)

        def for_each_obs(column: np.ndarray) -> np.ndarray:
            return np.resize(column, (count, *column.shape[2:]))  # `at_steps` drops the padding again.

        values, *log_probs = self._evaluate(obs, *map_arrays(for_each_obs, (rollout.action, rollout.behaviour)))
        log_prob, behaviour_log_prob = map(rollout.at_steps, log_probs)
        return EvaluatedSteps(
            map_arrays(rollout.at_steps, obs),
            rollout.action,
            rollout.reward,
            rollout.end,
            log_prob,
            np.exp(np.minimum(log_prob - behaviour_log_prob, math.log(MAX_IMPORTANCE))),
            rollout.at_steps(values),
            values[rollout.next_index],
            rollout.at_steps(values, ahead=1),
            {},
        )

    def reward_streams(self, steps: EvaluatedSteps, learning: bool) -> list[RewardStream]:
        """Return the scaled rewards. The normalisers are updated only if `learning`."""
        if learning:
            self.reward_scale.track(steps.reward, steps.end)
        return [RewardStream("", self.reward_scale(steps.reward), self.settings.gamma)]

    def samples(self, steps: EvaluatedSteps, streams: list[RewardStream]) -> tuple[Samples, dict[str, float]]:
        """Return the whole rollout as one batch with its advantages and returns, and metrics to log."""
        valid, metrics = steps.end != SKIPPED, {}
        advantages = np.stack([self.advantages(steps, *numbered) for numbered in enumerate(streams)], axis=-1)
        returns = steps.value + advantages
        for index, stream in enumerate(streams):
            columns = {"advantage": advantages, "returns": returns, "value": steps.value}
            columns = {name: column[valid, index] for name, column in columns.items()}
            metrics[f"{stream.name}explained_variance"] = explained_variance(columns["value"], columns["returns"])
            for name, column in columns.items():
                metrics[f"{stream.name}{name}_mean"] = float(column.mean(dtype=np.float64))
                metrics[f"{stream.name}{name}_std"] = float(column.std(dtype=np.float64))
        advantage = advantages @ np.array([stream.weight for stream in streams])
        if self.settings.normalize_advantages:
            count, mean, squares = pooled_moments(advantage[valid][:, None])
            advantage = (advantage - mean) / (np.sqrt(squares / count) + 1e-8)  # finite even if all are equal
        advantage = (steps.importance * advantage).astype(np.float32)  # Not in PPO's paper, which has no overlap.
        batch = Samples(steps.obs, steps.action, steps.log_prob, advantage, steps.value, returns, steps.extra)
        return map_arrays(lambda column: column.reshape(-1, *column.shape[2:]), batch), metrics

    def advantages(self, steps: EvaluatedSteps, index: int, stream: RewardStream) -> np.ndarray:
        """Return the generalised advantages of one reward stream, [time, environment]."""
        discount = np.float32(stream.gamma) * (steps.end != TERMINATED)
        decay = np.float32(stream.gamma * self.settings.gae_lambda) * (steps.end == RUNNING)
        value, next_value = steps.value[..., index], steps.next_value[..., index]
        return generalized_advantages(stream.reward, value, next_value, discount, decay)

    def _values_and_log_probs(self, obs: Inputs, action: tf.Tensor, behaviour: tf.Tensor | None) -> list[tf.Tensor]:
        outputs = self.network(obs)
        log_prob = self.distribution(self.ops, outputs.policy()).log_prob(action)
        taken = log_prob if behaviour is None else self.distribution(self.ops, behaviour).log_prob(action)
        return [outputs.critic(), log_prob, taken]
