"""Stretches a run's schedules when it is trained beyond their end, or refuses a rate that has reached zero."""

from rltf.agents.core.learner import Learner
from rltf.errors import UsageError, flag, label
from rltf.schedules import RunSchedule, as_schedule


def require_rates(learner: Learner, target: int) -> None:
    """Refuse to train on at a learning rate or a clip range that its schedule has brought to zero."""
    config = learner.config
    if learner.frozen or target <= max(_planned_steps(learner), learner.run.progress.step):
        return
    covered = config.stretch_schedules or target <= config.schedule_steps
    spent = {
        name: schedule.value(0)
        for name, (schedule, _) in learner.model.schedules.items()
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


def _planned_steps(learner: Learner) -> int:
    """Return the length that the schedules had before this call of `train`."""
    return (learner.run.progress.step and learner.run.progress.loaded_schedule_steps) or learner.config.schedule_steps


def stretch_schedules(learner: Learner, target: int) -> None:
    """Lengthen the schedules to `target` steps if the settings allow it, and tell the user what changed."""
    config, step, before = learner.config, learner.run.progress.step, _planned_steps(learner)
    if config.stretch_schedules:
        config.stretch_to(target)
    after, learner.run.progress.loaded_schedule_steps = config.schedule_steps, 0
    if not (step and config.schedules and target > step):
        return
    moves = [
        f"{name} goes from {old:.3g} to {new:.3g}"
        for name, spec in config.schedules.items()
        if (old := as_schedule(spec, before).value(step)) != (new := as_schedule(spec, after).value(step))
    ]
    if moves:
        learner.run.note(
            f"The schedules now run over {after:,} steps instead of {before:,}, so {' and '.join(moves)}. "
            f"{label('schedule_steps')} sets their length for good."
        )
    elif after != before:
        learner.run.note(f"The schedules are stretched to the run's new length: {', '.join(config.schedules)}.")
    elif target > after:
        learner.run.note(
            f"The schedules end at step {after:,} and then hold their last values: {', '.join(config.schedules)}. "
            f"{label('stretch_schedules')} extends them with the run."
        )
