"""Random network distillation (Burda et al. 2019, algorithm 1): PPO with a second reward, for novelty."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from rltf.backend import tf
from rltf.engine.tracing import Traced, map_arrays
from rltf.errors import UsageError, label
from rltf.formulas import generalized_advantages
from rltf.memory import SKIPPED
from rltf.memory.rollouts import Rollout
from rltf.models.normalizers import RewardScale
from rltf.models.on_policy import EvaluatedSteps, RewardStream, Samples
from rltf.models.ppo import PPO, PPOSettings
from rltf.models.whitener import Whitener
from rltf.networks import Array, Inputs, InputShape, Layers, Layout, Network, Ops, TensorOps
from rltf.networks.layers import Dense, Params, Style
from rltf.networks.torsos import Convolutions
from rltf.settings import Count, Scheduled, setting
from rltf.spaces import Frames


class RNDSettings(PPOSettings):
    """RND"""

    intrinsic_gamma: float = setting(0.99, "discount of the intrinsic reward, the exploration bonus", ge=0, lt=1)
    intrinsic_coef: float = setting(1.0, "weight of the intrinsic advantage", ge=0)
    extrinsic_coef: float = setting(2.0, "weight of the extrinsic advantage", ge=0)
    intrinsic_episodic: bool = setting(False, "the intrinsic return stops at an episode's end")
    predictor_lr: Scheduled = setting(1e-4, "the predictor's learning rate: a number or a schedule")
    predictor_proportion: float = setting(1.0, "share of each minibatch that trains the predictor", gt=0, le=1)
    rnd_features: Count = setting(
        512, "outputs of the random network, and width of its layers", ge=1, fixed="network", sizes="width"
    )
    dynamics: bool = setting(
        False, "the predictor sees the previous observation and the action, not the next one", fixed="network"
    )
    attention: bool = setting(False, "two of the policy's convolutions are attention-augmented", fixed="network")

    @property
    def other_weights(self) -> int:
        return 4 * self.rnd_features**2


class Embedding(Network):
    """The random target network or the predictor, which map an observation to [batch, features].

    Images go through convolutions and the rest through a dense layer. Then come `depth` hidden layers and a linear one.
    """

    def __init__(self, inputs: InputShape, features: int, depth: int = 0, action_dim: int = 0) -> None:
        self.layout, first = Layout(), Style("leaky_relu", gain=2**0.5)
        self._towers = [Convolutions(self.layout, f"image{i}", image, first) for i, image in enumerate(inputs.images)]
        self._dense = Dense(self.layout, "vector", inputs.vector, features, first, True) if inputs.vector else None
        joined = sum(tower.features for tower in self._towers) + (features if self._dense else 0)
        widths, later = (joined, *[features] * (depth + 1)), Style("relu", gain=first.gain)
        self._layers = Layers(self.layout, "", widths, later, action_dim=action_dim, head_gain=first.gain)

    def __call__(self, ops: Ops, params: Params, *inputs: Any) -> Array:
        assert isinstance(ops, TensorOps)
        obs, *action = inputs
        parts = [tower(ops, params, image) for tower, image in zip(self._towers, obs.images, strict=True)]
        parts += [self._dense(ops, params, obs.vector)] if self._dense else []
        return self._layers(ops, params, ops.concat(parts), *action)


class RND(PPO):
    settings: RNDSettings
    stream_count = 2

    def build(self) -> None:
        settings, architecture = self.settings, self.architecture
        whole_images = any(leaf.image_axes and not leaf.view for leaf in self.observations.leaves)
        if settings.attention and (not whole_images or architecture.network is not None):
            raise UsageError(f"{label('attention')} needs images of at least 36x36, and the built-in convolutions")
        self.architecture = dataclasses.replace(architecture, attention=settings.attention)
        super().build()
        self.whitener = Whitener(self.observations, settings)
        self.bonus_scale = RewardScale(settings.intrinsic_gamma)
        history, action_dim = (settings.obs_hist_len, self.action_dim) if settings.dynamics else (1, 0)
        self.target = self.weights(Embedding(self.whitener.shape(1), settings.rnd_features)).frozen_copy()
        predictor = Embedding(self.whitener.shape(history), settings.rnd_features, depth=2, action_dim=action_dim)
        self.predictor = self.weights(predictor)
        self.predictor_opt = self.optimizer("predictor", self.predictor, settings.predictor_lr)
        self._novelty = Traced(self.novelty, self.plan)

    def prediction_error(self, seen: Inputs, action: tf.Tensor, features: tf.Tensor) -> tf.Tensor:
        """The bonus, and the predictor's loss (section 2.2). The paper sums over the features, and this averages."""
        given = [self.action_input(action)] if self.settings.dynamics else []
        return tf.reduce_mean(tf.square(self.predictor(seen, *given) - features), axis=1)

    def novelty(self, seen: Inputs | None, action: tf.Tensor, next_frame: Inputs) -> tuple[tf.Tensor, tf.Tensor]:
        """Return each step's bonus, and the target network's features of its next frame."""
        features = self.target(next_frame)
        return self.prediction_error(seen or next_frame, action, features), features

    def bonuses(self, stacks: Frames, action: np.ndarray, next_stacks: Frames) -> dict[str, Any]:
        """Return the predictor's input (`seen`), its target (`features`) and the `bonus`, for a batch of steps."""
        next_frame = self.whitener({name: part[:, -1:] for name, part in next_stacks.items()})
        seen = self.whitener(stacks) if self.settings.dynamics else None
        bonus, features = self._novelty(seen, action, next_frame)
        return {"seen": seen or next_frame, "features": features, "bonus": bonus}

    def evaluate_steps(self, rollout: Rollout, obs: Inputs) -> EvaluatedSteps:
        count, after = rollout.end.size, rollout.next_index.ravel()
        stacks = {name: part[:count] for name, part in rollout.obs.items()}
        newest = {name: part[after, -1:] for name, part in rollout.obs.items()}
        extra = self.bonuses(stacks, rollout.action.reshape(count, *self.action_spec.shape), newest)
        return super().evaluate_steps(rollout, obs)._replace(extra=map_arrays(rollout.at_steps, extra))

    def reward_streams(self, steps: EvaluatedSteps, learning: bool) -> list[RewardStream]:
        """Section 2.3. The bonus is divided by the standard deviation of its discounted sum (section 2.4)."""
        settings, (extrinsic,) = self.settings, super().reward_streams(steps, learning)
        if learning:
            self.bonus_scale.update(steps.extra["bonus"], steps.end, settings.intrinsic_episodic)
        bonus = steps.extra["bonus"] / self.bonus_scale.std
        return [
            extrinsic._replace(name="ext_", weight=settings.extrinsic_coef),
            RewardStream("int_", bonus, settings.intrinsic_gamma, settings.intrinsic_coef),
        ]

    def advantages(self, steps: EvaluatedSteps, index: int, stream: RewardStream) -> np.ndarray:
        """The bonus's return runs on across the ends of episodes (section 2.3), unless `intrinsic_episodic`."""
        if not index or self.settings.intrinsic_episodic:
            return super().advantages(steps, index, stream)
        skipped = steps.end == SKIPPED  # A step that was spent on resetting passes the return on unchanged.
        discount = np.maximum(np.float32(stream.gamma), skipped)
        decay = np.maximum(np.float32(stream.gamma * self.settings.gae_lambda), skipped)
        value, next_value = steps.value[..., index], steps.later_value[..., index]
        return generalized_advantages(stream.reward * ~skipped, value, next_value, discount, decay)

    def samples(self, steps: EvaluatedSteps, streams: list[RewardStream]) -> tuple[Samples, dict[str, float]]:
        batch, metrics = super().samples(steps, streams)
        valid = steps.end != SKIPPED
        bonus, scaled, features = steps.extra["bonus"][valid], streams[1].reward[valid], steps.extra["features"][valid]
        return batch, metrics | {
            "bonus_mean": float(bonus.mean()),
            "bonus_max": float(bonus.max()),
            "scaled_bonus_mean": float(scaled.mean()),
            "scaled_bonus_max": float(scaled.max()),
            "feature_variance": float(features.var(axis=0).mean()),
            "feature_max": float(np.abs(features).max()),
        }

    def predictor_loss(self, batch: Samples) -> tf.Tensor:
        """The error on the first `predictor_proportion` of the minibatch, whose steps or sequences are shuffled."""
        size, sequences = batch.weight.shape[0], 1 if batch.continues is None else batch.continues.shape[1]
        share = np.arange(size).reshape(-1, sequences).T.ravel()[: math.ceil(self.settings.predictor_proportion * size)]
        columns = batch.extra["seen"], batch.action, batch.extra["features"], batch.weight
        *inputs, weight = columns if len(share) == size else map_arrays(lambda x: tf.gather(x, share), columns)
        errors = self.prediction_error(*inputs)
        return tf.math.divide_no_nan(tf.reduce_sum(weight * errors), tf.reduce_sum(weight))

    def train_op(self, batch: Samples) -> None:
        self.minimize(batch, {self.opt: self.loss, self.predictor_opt: self.predictor_loss})

    def action_input(self, action: tf.Tensor) -> tf.Tensor:
        """Encode an action for the dynamics predictor: clipped to its bounds, or one-hot."""
        if not (counts := self.action_spec.counts):
            return self.ops.clip(action, *self.action_spec.limits)
        entries = tf.unstack(tf.reshape(action, (-1, len(counts))), axis=1)
        return tf.concat([tf.one_hot(entry, count) for entry, count in zip(entries, counts, strict=True)], axis=1)

    def attention_maps(self, obs: Inputs) -> list[tf.Tensor]:
        """For each augmented convolution, [batch, heads, height, width]: the attention that each position receives."""
        maps: list[tf.Tensor] = []
        self.network.network.torso(self.ops, self.network.params(), obs, maps)
        return [tf.reduce_mean(weights, axis=2) for weights in maps]
