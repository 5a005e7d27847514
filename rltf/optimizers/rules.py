"""Update rules. Each is one fused TensorFlow kernel over one flat vector."""

from __future__ import annotations

from abc import ABC, abstractmethod

from rltf.backend import tf


class Optimizer(ABC):
    """An update rule for one flat variable. Attributes that are `tf.Variable`s are checkpointed."""

    def __init__(self, variable: tf.Variable) -> None:
        self._handle = variable.handle

    @abstractmethod
    def apply(self, gradient: tf.Tensor, lr: tf.Tensor) -> None:
        """Take one step down the gradient."""


class Adam(Optimizer):
    """Kingma and Ba 2015, in the form at the end of its section 2."""

    def __init__(self, variable: tf.Variable, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-8) -> None:
        super().__init__(variable)
        self._beta1, self._beta2, self._epsilon = beta1, beta2, epsilon
        self.first_moment = tf.Variable(tf.zeros_like(variable))
        self.second_moment = tf.Variable(tf.zeros_like(variable))
        self.beta_powers = tf.Variable([beta1, beta2], dtype=tf.float32)

    def apply(self, gradient: tf.Tensor, lr: tf.Tensor) -> None:
        powers = self.beta_powers.read_value()
        beta1_power, beta2_power = tf.unstack(powers)
        tf.raw_ops.ResourceApplyAdam(
            var=self._handle,
            m=self.first_moment.handle,
            v=self.second_moment.handle,
            beta1_power=beta1_power,
            beta2_power=beta2_power,
            lr=lr,
            beta1=self._beta1,
            beta2=self._beta2,
            epsilon=self._epsilon,
            grad=gradient,
        )
        self.beta_powers.assign(powers * [self._beta1, self._beta2])


class RMSProp(Optimizer):
    """RMSProp as in A3C and ACER: the mean square starts at 1, and epsilon is inside the square root."""

    def __init__(
        self, variable: tf.Variable, decay: float = 0.99, epsilon: float = 1e-5, momentum: float = 0.0
    ) -> None:
        super().__init__(variable)
        self._decay, self._epsilon, self._momentum = decay, epsilon, momentum
        self.mean_square = tf.Variable(tf.ones_like(variable))
        self.velocity = tf.Variable(tf.zeros_like(variable))

    def apply(self, gradient: tf.Tensor, lr: tf.Tensor) -> None:
        tf.raw_ops.ResourceApplyRMSProp(
            var=self._handle,
            ms=self.mean_square.handle,
            mom=self.velocity.handle,
            lr=lr,
            rho=self._decay,
            momentum=self._momentum,
            epsilon=self._epsilon,
            grad=gradient,
        )
