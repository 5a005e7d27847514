"""Stretches a run's schedules when it is trained beyond their end, or refuses a rate that has reached zero."""

from rltf.agents.core.parts import Parts
from rltf.errors import UsageError, flag, label
from rltf.schedules import RunSchedule, as_schedule


class ScheduleLength:
    def __init__(self, parts: Parts) -> None:
        self._learner, self._progress = parts.learner, parts.progress
        self._config, self._console = parts.setup.config, parts.console

    def require_rates(self, target: int) -> None:
        """Refuse to train on at a learning rate or a clip range that its schedule has brought to zero."""
        config = self._config
        if self._learner.frozen or target <= max(self._planned_steps, self._progress.step):
            return
        covered = config.stretch_schedules or target <= config.schedule_steps
        spent = {
            name: schedule.value(0)
            for name, (schedule, _) in self._learner.model.schedules.items()
            if name.endswith(("lr", "clip_range"))
            and not (covered and isinstance(schedule, RunSchedule))
            and schedule.value(0) > 0 >= schedule.value(target - 1)
        }
        if spent:
            flags = " ".join(f"{flag(name)} {first / 10:g}" for name, first in spent.items())
            raise UsageError(
                f"{' and '.join(spent)} {'has' if len(spent) == 1 else 'have'} fallen to zero by step {target - 1:,}, "
                f"so the run would learn nothing more; give a new rate, such as {flags}, "
                f"or a larger {flag('schedule_steps')}"
            )

    @property
    def _planned_steps(self) -> int:
        """The length that the schedules had before this call of `train`."""
        return (self._progress.step and self._progress.loaded_schedule_steps) or self._config.schedule_steps

    def stretch(self, target: int) -> None:
        """Lengthen the schedules to `target` steps if the settings allow it, and tell the user what changed."""
        config, step, before = self._config, self._progress.step, self._planned_steps
        if config.stretch_schedules:
            config.stretch_to(target)
        after, self._progress.loaded_schedule_steps = config.schedule_steps, 0
        if not (step and config.schedules and target > step):
            return
        moves = [
            f"{name} goes from {old:.3g} to {new:.3g}"
            for name, spec in config.schedules.items()
            if (old := as_schedule(spec, before).value(step)) != (new := as_schedule(spec, after).value(step))
        ]
        if moves:
            self._console.note(
                f"The schedules now run over {after:,} steps instead of {before:,}, so {' and '.join(moves)}. "
                f"{label('schedule_steps')} sets their length for good."
            )
        elif after != before:
            self._console.note(f"The schedules are stretched to the run's new length: {', '.join(config.schedules)}.")
        elif target > after:
            self._console.note(
                f"The schedules end at step {after:,} and then hold their last values: {', '.join(config.schedules)}. "
                f"{label('stretch_schedules')} extends them with the run."
            )
