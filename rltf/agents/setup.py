"""Resolves an agent's settings. In rising order: defaults, the preset or the saved run, a config file, keywords."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rltf.agents.config import AgentConfig
from rltf.envs.atari import ATARI_SETTINGS, is_atari
from rltf.envs.names import import_module, module_of, resolve_env
from rltf.envs.source import is_instance
from rltf.errors import UsageError
from rltf.runs.config_file import ConfigFile
from rltf.runs.directory import CONFIG
from rltf.runs.presets import find_preset
from rltf.runs.saved_run import SavedRun
from rltf.settings import label

# Keywords that may hold Python objects, which only making an environment needs.
ENV_OBJECTS = ("env", "env_kwargs", "wrapper", "eval_env", "eval_env_kwargs")
# Those that even acting needs.
ACTING_OBJECTS = ("model_type", "network")
# These settings say what to import and look up, and so are checked before the layers below them are known.
_DECIDING = ("env", "eval_env", "imports", "load_model", "atari_preprocessing")


def agent_name(agent_type: Any) -> str:
    """As typed after `rltf train`."""
    built_in = agent_type.__module__.startswith("rltf.")
    return agent_type.name if built_in else f"{agent_type.__module__}:{agent_type.__qualname__}"


class Setup:
    """An agent's config, and the keywords that hold Python objects instead of settings.

    Attributes:
        chosen: the settings that the user gave this time, by keyword or in a file.
        missing: the objects that a saved run had and was not given again, where they may yet not be needed.
        source: the run that `load_model` names.
    """

    def __init__(
        self,
        agent_type: Any,
        keywords: Mapping[str, Any],
        file: str | Path | None,
        preset: bool | str,
        saved: SavedRun | None,
        note: Callable[[str], None],
    ) -> None:
        self._agent_type, self._saved = agent_type, saved
        given = {
            name: str(value) if isinstance(value, Path) else value
            for name, value in keywords.items()
            if value is not None
        }
        self.objects: dict[str, Any] = {
            name: given.pop(name) for name in list(given) if self._is_object(name, given[name])
        }
        if callable(self.objects.get("wrapper")):
            self.objects["wrapper"] = [self.objects["wrapper"]]
        from_file = ConfigFile.read(Path(file).expanduser()) if file else ConfigFile({})
        if from_file.agent not in ("", agent_type.name, agent_name(agent_type)):
            raise UsageError(f"{file} holds settings for the agent {from_file.agent}, not {agent_name(agent_type)}")
        chosen = {name: value for name, value in (from_file.settings | given).items() if name not in self.objects}
        origins = {name: str(file) for name in chosen if name not in given}
        self.chosen = set(chosen)
        self.missing = [
            name for name in (saved.config if saved else from_file).objects if name not in {*self.objects, *given}
        ]
        self._require_objects(str(saved.directory.given if saved else file))

        self.preset, base = "", {}
        if saved:
            base = {
                name: value for name, value in saved.config.settings.items() if name not in ("imports", *self.objects)
            }
            origins |= {name: str(saved.directory.given / CONFIG) for name in base if name not in chosen}
        first = {name: value for name, value in (base | chosen).items() if name in _DECIDING}
        draft = AgentConfig.check(first, origins)
        for module in draft.imports:
            import_module(module)
        for name in {"env", "eval_env"} & self.chosen:
            if (typed := getattr(draft, name)) and (resolved := resolve_env(typed)) != typed:
                note(f"Using {resolved}, the nearest version of {typed} that Gymnasium maintains.")
                chosen[name] = resolved
        if not saved:
            spec = getattr(self.objects.get("env"), "spec", None)
            env_id = getattr(spec, "id", chosen.get("env", ""))
            atari = is_atari(chosen.get("env", "")) and draft.atari_preprocessing
            self.preset, base = find_preset(agent_type.name, preset, "atari" if atari else env_id)
            base = (ATARI_SETTINGS if atari else {}) | base
        self.source = None
        if draft.load_model and not (saved and saved.checkpoint):
            self.source = SavedRun(draft.load_model)
            assert self.source.checkpoint
            theirs = self.source.checkpoint.state["config"]
            base = base | {name: theirs[name] for name in agent_type.config_type.fixed_by("network") if name in theirs}
        elif "load_model" in self.chosen - set(origins):
            raise UsageError(f"{label('load_model')} starts a new run, so it cannot be given when continuing one")
        self.config: AgentConfig = agent_type.config_type.check(base | chosen, origins)
        self.settle(schedule_steps=self.config.schedule_steps or self.config.max_steps or 1)
        self._settle_evaluation(note)
        self.stored_spaces = None
        if saved and saved.checkpoint:
            self.stored_spaces = saved.checkpoint.state["spaces"]
            self.require_fit(saved.checkpoint.state["config"], self.config.fixed_by("network", "run"), saved)
        for run in filter(None, (saved, self.source)):
            for text in run.notes:
                note(text)

    def settle(self, **values: Any) -> None:
        self.config = self.config.model_copy(update=values)

    def require_fit(self, theirs: Mapping[str, Any], names: list[str], run: SavedRun) -> None:
        """Refuse settings that differ from those that a checkpoint's contents were made with."""
        own = self.config.model_dump(mode="json")
        for name in names:
            if name in theirs and own[name] != theirs[name]:
                raise UsageError(
                    f"{label(name)} cannot be {own[name]}: the run in {run.directory.given} has {theirs[name]}"
                )

    def modules(self) -> list[str]:
        """The user's modules that making the environments imports."""
        named = map(module_of, [self.config.env, self.config.eval_env, *self._wrappers()])
        return list(dict.fromkeys(filter(None, [*self._saved_imports(), *self.config.imports, *named])))

    def require_env(self, name: str) -> None:
        """Before making `env` or `eval_env`, refuse what a saved run needs for it and the user has not given."""
        if not self._saved:
            return
        run = self._saved.directory.given
        if name == "eval_env" and not (self.config.eval_env or "eval_env" in self.objects):
            name = "env"
        for needed in (name, f"{name}_kwargs", "wrapper"):
            if needed in self.missing:
                raise UsageError(
                    f"the run in {run} was made with a Python object as {needed}; pass {label(needed)} again"
                )
        named = [] if "wrapper" in self.chosen else [module_of(wrapper) for wrapper in self._wrappers()]
        if name not in {*self.chosen, *self.objects}:
            named += [*self._saved_imports(), module_of(getattr(self.config, name))]
        if blocked := [module for module in dict.fromkeys(named) if module and module not in self.config.imports]:
            raise import_refusal(run, blocked)

    def config_file(self) -> ConfigFile:
        settings = self.config.model_dump(mode="json") | {
            "imports": list(dict.fromkeys([*self._saved_imports(), *self.config.imports]))
        }
        return ConfigFile(settings, agent_name(self._agent_type), sorted({*self.objects, *self.missing}))

    @property
    def single_env(self) -> bool:
        """Whether there is no second environment to evaluate on: an instance is never cloned, nor is hardware."""
        separate = self.config.eval_env or "eval_env" in self.objects
        return not separate and (is_instance(self.objects.get("env")) or getattr(self.config, "realtime", False))

    def _saved_imports(self) -> list[str]:
        imports = self._saved.config.settings.get("imports", []) if self._saved else []
        return [str(module) for module in imports] if isinstance(imports, list) else [str(imports)]

    def _wrappers(self) -> list[str]:
        return [wrapper.partition("=")[0] for wrapper in self.config.wrapper]

    def _is_object(self, name: str, value: Any) -> bool:
        if name in ("env_kwargs", "eval_env_kwargs"):
            return isinstance(value, dict) and not _survives_json(value)
        if name == "wrapper":
            return callable(value) or (isinstance(value, list | tuple) and any(map(callable, value)))
        if name in ("env", "eval_env") or name in self._agent_type.config_type.model_fields:
            return name in ("env", "eval_env", *self._agent_type.object_names) and not isinstance(value, str)
        return name in self._agent_type.object_names

    def _require_objects(self, origin: str) -> None:
        for name in self.missing:
            can_wait = name in ENV_OBJECTS or (self._saved and self._saved.acting_only and name not in ACTING_OBJECTS)
            if not (self._saved and can_wait):
                raise UsageError(
                    f"{origin} comes from a run that was given its own {name} in Python; pass {name}= again"
                )

    def _settle_evaluation(self, note: Callable[[str], None]) -> None:
        if is_instance(self.objects.get("eval_env")) and self.objects["eval_env"] is self.objects.get("env"):
            raise UsageError("eval_env is the training environment itself; periodic evaluation needs another")
        if self.single_env and self.config.eval_freq:
            if "eval_freq" in self.chosen:
                raise UsageError(f"periodic evaluation needs a second environment here: pass {label('eval_env')}")
            self.settle(eval_freq=0)
            note("Periodic evaluation is off, since it would need a second environment: pass eval_env to turn it on.")


def import_refusal(run: Path, modules: list[str]) -> UsageError:
    flags = " ".join(f"--import {module}" for module in modules)
    return UsageError(
        f"the run in {run} needs your code, and a run directory never imports anything by itself. "
        f"If you trust it, add {flags} (in Python, imports={modules})"
    )


def _survives_json(value: Any) -> bool:
    try:
        return bool(repr(json.loads(json.dumps(value))) == repr(value))
    except (TypeError, ValueError):
        return False
