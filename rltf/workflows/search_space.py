"""The settings that a hyperparameter search varies, and their ranges or choices."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError, model_validator

from rltf.agents import Agent
from rltf.errors import UsageError
from rltf.runs.config_file import ConfigFile
from rltf.runs.presets import presets_of
from rltf.settings import Settings

UNUSED = ("tensorboard", "eval_freq", "save_freq", "log_freq", "keep_checkpoints", "final_episodes", "render")
UNSEARCHED = (*UNUSED, "seed", "env", "max_steps", "imports")  # These four would change what a score means.


class Range(Settings):
    """A range, of integers if both ends are. `form` is a text, such as a schedule, with {} for the number."""

    low: int | float
    high: int | float
    log: bool = False
    form: str = Field("{}", pattern=r"\{\}")

    @model_validator(mode="after")
    def _is_a_range(self) -> "Range":
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low should be less than high, and with log above 0")
        return self

    def filled(self, number: float) -> Any:
        number = number if isinstance(number, int) else float(f"{number:.3g}")
        return number if self.form == "{}" else self.form.replace("{}", str(number))


class SearchSpace:
    """Holds a `Range` or a list of choices for each searched setting."""

    def __init__(self, agent_type: type[Agent], path: str | Path | None, given: Collection[str]) -> None:
        """Read the space from a TOML file, or else take the agent's default one without the `given` settings."""
        if path is None:
            defaults = presets_of("search_spaces").get(agent_type.name, {})
            self.table = {name: entry for name, entry in defaults.items() if name not in given}
        else:
            self.table = ConfigFile.read(Path(path).expanduser()).settings
        if not self.table:
            raise UsageError(
                f"there is nothing to search{f' in {path}' if path else ''}; list settings in --space FILE"
            )
        self._is_default, self._origin = path is None, str(path or "the default space")
        self._entries = {name: self._entry(name, entry, given) for name, entry in self.table.items()}

    def suggest(self, trial: Any) -> dict[str, Any]:
        """Sample a trial's settings. Optuna picks a choice by index, so that it can be a list, as for `hidden`."""
        settings = {}
        for name, entry in self._entries.items():
            if isinstance(entry, list):
                settings[name] = entry[trial.suggest_categorical(name, range(len(entry)))]
            else:
                whole = isinstance(entry.low, int) and isinstance(entry.high, int)
                suggest = trial.suggest_int if whole else trial.suggest_float
                settings[name] = entry.filled(suggest(name, entry.low, entry.high, log=entry.log))
        return settings

    def require_valid(self, agent: Agent) -> None:
        """Refuse a choice or an end of a range that the setting cannot take, and a setting that would be ignored.

        From the default space, such a setting is dropped instead.
        """
        config_type, base = agent.config_type, agent.config.model_dump(mode="json")
        for name, entry in self._entries.items():
            for value in entry if isinstance(entry, list) else map(entry.filled, (entry.low, entry.high)):
                try:
                    config_type.check(base | {name: value})
                except UsageError as error:
                    raise UsageError(f"{self._origin}: {error}") from None
        for name in list(self._entries):
            if self._entries.keys() & config_type.needs_of(name):
                continue  # Whether it has an effect depends on another searched setting.
            try:
                agent.config.refuse_ignored([name])
            except UsageError:
                if not self._is_default:
                    raise
                del self._entries[name], self.table[name]

    def _entry(self, name: str, entry: Any, given: Collection[str]) -> Range | list[Any]:
        if name in given or name in UNSEARCHED:
            raise UsageError(f"{self._origin}: {name} cannot be searched{', since it is given' * (name in given)}")
        if isinstance(entry, list) and entry:
            return entry
        if not isinstance(entry, dict):
            raise UsageError(f"{self._origin}: {name} should be a list of choices, or {{ low = A, high = B }}")
        try:
            return Range.model_validate(entry)
        except ValidationError as error:
            problem = error.errors()[0]
            where = " ".join([name, *map(str, problem["loc"][:1])])
            raise UsageError(f"{self._origin}: {where}: {problem['msg']}") from None
