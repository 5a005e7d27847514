"""Values that change over a run: learning rates, noise scales, exploration rates."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

from rltf.errors import UsageError, did_you_mean


class Schedule(ABC):
    """A function of the number of environment steps."""

    @abstractmethod
    def value(self, t: float) -> float:
        """The value after `t` steps."""


class ConstantSchedule(Schedule):
    def __init__(self, value: float) -> None:
        self._value = float(value)

    def value(self, t: float) -> float:
        return self._value


class PiecewiseSchedule(Schedule):
    """Interpolates (step, value) points linearly, and is constant outside them. Two points at one step make a jump."""

    def __init__(self, points: Sequence[tuple[float, float]]) -> None:
        self._steps = [float(step) for step, _ in points]
        self._values = [float(value) for _, value in points]
        if not points or self._steps != sorted(self._steps):
            raise UsageError("a piecewise schedule needs points in rising order")

    def value(self, t: float) -> float:
        right = bisect_right(self._steps, t)
        if right == 0:
            return self._values[0]
        if right == len(self._steps):
            return self._values[-1]
        share = (t - self._steps[right - 1]) / (self._steps[right] - self._steps[right - 1])
        return self._values[right - 1] + share * (self._values[right] - self._values[right - 1])


class LinearSchedule(PiecewiseSchedule):
    def __init__(self, start: float, end: float, steps: float) -> None:
        super().__init__([(0, start), (steps, end)])


class ExponentialSchedule(Schedule):
    """Goes from `start` to `end` by a constant factor per step, and then stays at `end`."""

    def __init__(self, start: float, end: float, steps: float) -> None:
        if min(start, end, steps) <= 0:
            raise UsageError("an exponential schedule needs a positive start, end and length")
        self._start, self._end, self._steps = start, end, steps

    def value(self, t: float) -> float:
        return self._start * (self._end / self._start) ** min(t / self._steps, 1.0)


class RunSchedule(Schedule):
    """A schedule, given as text, whose length follows `settings.schedule_steps` when the run is extended."""

    def __init__(self, spec: str, settings: Any) -> None:
        self._spec, self._settings = spec, settings
        self._built = settings.schedule_steps, as_schedule(spec, settings.schedule_steps)

    def value(self, t: float) -> float:
        if (steps := self._settings.schedule_steps) != self._built[0]:
            self._built = steps, as_schedule(self._spec, steps)
        return self._built[1].value(t)

    def __deepcopy__(self, memo: Any) -> "RunSchedule":
        """Return this very schedule, since a copy of the settings would not grow with the run."""
        return self


def run_schedule(spec: float | str | Schedule, settings: Any) -> Schedule:
    """Return the schedule that `spec` describes. One that is given as text stretches when the run is extended."""
    return RunSchedule(spec, settings) if isinstance(spec, str) else as_schedule(spec, settings.schedule_steps)


# Stable-Baselines' shapes, as (share of the run, factor) points.
_SHAPES = {
    "double_linear_con": [(0, 1), (0.4375, 0.125)],
    "middle_drop": [(0, 1), (0.25, 0.75), (0.25, 0.075)],
    "double_middle_drop": [(0, 1), (0.25, 0.75), (0.25, 0.075), (0.75, 0.075), (0.75, 0.125)],
}
_FORMS = {
    "constant": "constant:VALUE",
    "linear": "linear:START[:END[:SHARE]]",
    "exponential": "exponential:START:END[:SHARE]",
    "piecewise": "piecewise:SHARE=VALUE,SHARE=VALUE,...",
} | {name: f"{name}:START" for name in _SHAPES}


def as_schedule(spec: float | str | Schedule, steps: float) -> Schedule:
    """Return the schedule that a number or a text such as `linear:1e-3:1e-5` describes, over `steps` steps."""
    if isinstance(spec, Schedule):
        return spec
    if not isinstance(spec, str) or ":" not in spec:
        return ConstantSchedule(_number(spec))
    kind, _, rest = spec.partition(":")
    if kind not in _FORMS:
        raise UsageError(f"there is no schedule {kind!r}; there are {', '.join(_FORMS)}.{did_you_mean(kind, _FORMS)}")
    if kind == "piecewise":
        points = [point.partition("=") for point in rest.split(",")]
        return PiecewiseSchedule([(_share(_number(at)) * steps, _number(value)) for at, _, value in points])
    match kind, [_number(part) for part in rest.split(":")]:
        case "constant", [value]:
            return ConstantSchedule(value)
        case "linear", [start]:
            return LinearSchedule(start, 0, steps)
        case "linear" | "exponential", [start, end, *share] if len(share) <= 1:
            length = _share(*share) * steps
            return LinearSchedule(start, end, length) if kind == "linear" else ExponentialSchedule(start, end, length)
        case _, [start] if kind in _SHAPES:
            return PiecewiseSchedule([(at * steps, factor * start) for at, factor in _SHAPES[kind]])
    raise UsageError(f"this schedule is written {_FORMS[kind]}")


def _number(text: float | str) -> float:
    try:
        number = float(text)
    except (TypeError, ValueError):
        raise UsageError(f"{text!r} is not a number; write 3e-4, or a schedule such as linear:1e-3:1e-5") from None
    if not 0 <= number < math.inf:
        raise UsageError(f"{text} is not a finite number of at least 0")
    return number


def _share(share: float = 1.0) -> float:
    if share > 1:
        raise UsageError(f"{share:g} is not a share of the run, from 0 to 1")
    return share
