"""The user's configuration of an optimizer."""

from __future__ import annotations

import inspect
from typing import Any

from rltf.backend import tf
from rltf.errors import UsageError
from rltf.optimizers.rules import Adam, Optimizer, RMSProp
from rltf.schedules import Schedule, as_schedule

RULES: dict[str, type[Optimizer]] = {"adam": Adam, "rmsprop": RMSProp}


class OptimizerConf:
    """An update rule, its learning rate over the run, and the clipping of its gradients.

    Args:
        opt_type: "adam", "rmsprop", or a subclass of `Optimizer`.
        lr_schedule: a number, or a `Schedule` over environment steps.
        clip_norm: the largest norm of each tensor's gradient; 0 for the agent's own setting.
        clip_global_norm: the largest norm of the network's whole gradient; 0 for the agent's own setting.
        options: keywords for the update rule, such as `epsilon`.
    """

    def __init__(
        self,
        opt_type: str | type[Optimizer] = "adam",
        lr_schedule: float | Schedule = 1e-3,
        *,
        clip_norm: float = 0.0,
        clip_global_norm: float = 0.0,
        **options: Any,
    ) -> None:
        rule = RULES.get(opt_type.lower()) if isinstance(opt_type, str) else opt_type
        if not (isinstance(rule, type) and issubclass(rule, Optimizer)):
            raise UsageError(f"opt_type is one of {', '.join(RULES)} or a subclass of Optimizer, not {opt_type!r}")
        if isinstance(lr_schedule, str):
            raise UsageError(f"lr_schedule is a number or a Schedule, such as as_schedule({lr_schedule!r}, steps)")
        try:
            inspect.signature(rule).bind(None, **options)
        except TypeError as error:
            raise UsageError(f"{rule.__name__} {error}") from None
        self.opt_type, self.options = rule, options
        self.lr_schedule = as_schedule(lr_schedule, steps=1)
        self.clip_norm, self.clip_global_norm = clip_norm, clip_global_norm

    def lr_value(self, t: float) -> float:
        """The learning rate after `t` environment steps."""
        return self.lr_schedule.value(t)

    def build(self, variable: tf.Variable) -> Optimizer:
        return self.opt_type(variable, **self.options)
