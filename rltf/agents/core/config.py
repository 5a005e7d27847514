"""The settings that every agent has."""

import math
from collections.abc import Collection, Mapping
from typing import Any, Self

from pydantic import model_validator

from rltf.distributed import world
from rltf.envs.settings import EnvSettings
from rltf.errors import UsageError, label
from rltf.models.settings import ModelSettings
from rltf.settings import Count, Settings, setting
from rltf.spaces import ActionSpec, ObservationSpec

LONG_EPISODE = 10_000  # steps; with `realtime`, episodes are assumed to be shorter than this


class RunSettings(Settings):
    """Run"""

    seed: Count = setting(0, "seed of every random stream", ge=0, fixed="run")
    max_steps: Count = setting(1_000_000, "environment steps to train for", ge=0)
    stretch_schedules: bool = setting(True, "extending the run extends its schedules; off if schedule_steps is given")
    gamma: float = setting(0.99, "discount", ge=0, le=1)
    clip_rewards: bool = setting(
        False, "clip rewards to -1 and 1 for learning; logs keep the true ones", fixed="network"
    )
    load_model: str = setting("", "start from the networks and normalisers of the run in this directory")
    log_freq: Count = setting(5_000, "steps between rows of statistics", ge=1)
    save_freq: Count = setting(10_000, "steps between checkpoints; 0 for only the first and the last", ge=0)
    save_minutes: float = setting(3.0, "also save after this long without a checkpoint; 0 for never", ge=0)
    keep_checkpoints: Count = setting(3, "how many of the newest checkpoints to keep, besides the best", ge=1)
    eval_freq: Count = setting(20_000, "steps between evaluations; 0 for none", ge=0)
    eval_episodes: Count = setting(10, "episodes in each periodic evaluation", ge=1)
    eval_step_limit: Count = setting(
        0, "most steps in an evaluation episode; 0 for the time limit, or without one an automatic limit", ge=0
    )
    final_episodes: Count = setting(10, "episodes in the evaluation that ends `rltf train`; 0 for none", ge=0)
    tensorboard: bool = setting(False, "also write statistics, settings and histograms of the weights to tensorboard/")
    test_ranks: Count = setting(0, "under MPI, how many ranks only test and are never trained on", ge=0, fixed="run")
    threaded: bool = setting(True, "run updates and environment steps in two threads; off, they take turns in one")
    realtime: bool = setting(False, "for hardware: one environment, no waiting inside an episode, no replay on restore")


class CloningSettings(Settings):
    """Behaviour cloning"""

    pretrain: str = setting("", "first clone the behaviour in this .npz file, such as rltf play --record writes")
    pretrain_epochs: Count = setting(0, "passes over the file; 0 for about 10,000 updates, in at most 500 passes", ge=0)
    pretrain_batch_size: Count = setting(64, "steps in each minibatch", ge=1, le=2**20)
    pretrain_lr: float = setting(2e-3, "Adam's initial learning rate, which decays linearly", gt=0)
    pretrain_validation: float = setting(0.1, "share of the file that is held out to choose the best epoch", ge=0, lt=1)


class AgentConfig(CloningSettings, ModelSettings, RunSettings, EnvSettings):
    """The settings of every agent. Pydantic orders their fields from the last base class to the first."""

    @classmethod
    def __pydantic_init_subclass__(cls, **keywords: Any) -> None:
        """Refuse a bare `name: type = value` for an inherited setting, which would drop its checks and its help."""
        bare = {name for name, field in cls.model_fields.items() if not field.description}
        inherited = [field for base in cls.__bases__ for field in getattr(base, "model_fields", {}).items()]
        for name in (name for name, field in inherited if field.description and name in bare):
            raise UsageError(
                f"{cls.__name__} declares the setting {name} again. To change its default, decorate the class with "
                f"rltf.settings.with_defaults({name}=...); to make it a constant, annotate it as a ClassVar"
            )

    @model_validator(mode="after")
    def _hardware_is_opened_once(self) -> Self:
        if self.realtime and (self.env_workers or world().size > 1):
            raise ValueError(f"{label('realtime')} takes one process: it goes with neither env_workers nor MPI")
        if self.realtime and self.n_envs > 1 and "n_envs" in self.model_fields_set:
            raise ValueError(f"{label('realtime')} takes one environment, but {label('n_envs')} is {self.n_envs}")
        return self

    @property
    def total_envs(self) -> int:
        """The number of environments over all MPI ranks."""
        return self.n_envs * world().size

    @property
    def update_size(self) -> int:
        """The number of steps in one update's batch."""
        return getattr(self, "batch_size", 1)

    @property
    def round_rows(self) -> int:
        """The steps that each environment takes in a round. With `realtime` a round is an episode, of at most this."""
        return 1

    def rows_to_go(self, step: int, target: int = 0) -> int:
        """Return how many more rows a run stores at most, from `step` to `target` or to `max_steps`."""
        target = max(target, self.max_steps)
        last_round = min(self.round_rows, self.longest_overrun(target)) if self.realtime else self.round_rows
        return math.ceil(max(target - step, 0) / self.total_envs) + last_round

    @property
    def on_hardware(self) -> bool:
        """Whether the environment runs in real time, and so cannot be copied, paused or replayed."""
        return self.realtime

    def longest_overrun(self, target: int) -> int:
        """Return how many steps past `target` the last episode may go, with `realtime`."""
        return max(target, LONG_EPISODE)

    @property
    def schedules(self) -> dict[str, str]:
        """The settings that are in effect and hold a schedule over `schedule_steps`."""
        return {
            name: spec
            for name, field in type(self).model_fields.items()
            if field.annotation == float | str
            and isinstance(spec := getattr(self, name), str)
            and all(getattr(self, other) in values for other, values in self.needs_of(name).items())
        }

    def schedule_settings(
        self, chosen: Collection[str], given: Collection[str], checkpoint: Mapping[str, Any] | None
    ) -> dict[str, Any]:
        """Return the values of `stretch_schedules` and `schedule_steps`. `checkpoint` is the resumed run's state."""
        stretch, steps = self.stretch_schedules, self.schedule_steps
        if "schedule_steps" in chosen:
            stretch = stretch if "stretch_schedules" in given else not steps
        elif checkpoint and "stretch_schedules" not in self.model_fields_set:  # Release 0.1.0 did not record it.
            stretch = checkpoint["config"]["max_steps"] in (0, steps)
        elif checkpoint and 0 < steps < checkpoint["config"]["max_steps"] and "stretch_schedules" not in chosen:
            stretch = False  # Schedules shorter than the run were the user's choice, perhaps made in config.toml.
        elif checkpoint and checkpoint["step"] and stretch:  # train(steps=N) stretches them, but not in config.toml.
            steps = max(steps, checkpoint["config"]["schedule_steps"])
        return {"stretch_schedules": stretch, "schedule_steps": max(steps, self.max_steps) if stretch else steps}

    def stretch_to(self, steps: int) -> None:
        """Lengthen the schedules in place, since every part of an agent holds this one config."""
        vars(self)["schedule_steps"] = max(steps, self.schedule_steps)

    @classmethod
    def preset_for_hardware(cls, preset: dict[str, Any]) -> dict[str, Any]:
        """Adapt a preset to `realtime`, which takes one environment in this process."""
        kept = {name: value for name, value in preset.items() if name not in ("env_workers", "env_groups")}
        return kept | cls.preset_for_instance(kept, 1)

    @classmethod
    def preset_for_instance(cls, preset: dict[str, Any], n_envs: int) -> dict[str, Any]:
        """Adapt a preset to environments that the user has made and wrapped. An `n_envs` of 1 accepts any count."""
        return {name: value for name, value in preset.items() if name != "wrapper"} | {"n_envs": 1}

    def defaults_for(self, observations: ObservationSpec, actions: ActionSpec) -> dict[str, Any]:
        """Return defaults that depend on the spaces. Presets, files and flags override them like any other default."""
        return {}

    def for_trained_policy(self) -> dict[str, Any]:
        """Return defaults for a run that starts from `load_model` or `pretrain`. They override presets."""
        return {}
