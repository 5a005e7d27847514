"""Resolves an agent's settings. In rising priority: defaults, the preset or the saved run, a config file, keywords."""

from __future__ import annotations

import itertools
import json
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rltf.agents.core.config import AgentConfig
from rltf.distributed import world
from rltf.envs.atari import ATARI_SETTINGS, is_atari
from rltf.envs.names import check_module_name, import_module, module_of, registered_id, resolve_env
from rltf.envs.recipe import is_instance
from rltf.errors import UsageError, label, require_extra
from rltf.optimizers import OptimizerConf
from rltf.runs.config_file import ConfigFile
from rltf.runs.directory import CONFIG
from rltf.runs.presets import find_preset
from rltf.runs.results import INCIDENTAL, show
from rltf.runs.saved_run import SavedRun
from rltf.spaces import ActionSpec, ObservationSpec

# These keywords may hold Python objects that are needed only to make an environment.
ENV_OBJECTS = ("env", "env_kwargs", "eval_env", "eval_env_kwargs")
# These hold Python objects that are needed even to act.
ACTING_OBJECTS = ("model_type", "network")
# These settings decide what to import and which preset or run to start from, so they are validated first.
_EARLY_SETTINGS = ("env", "eval_env", "imports", "load_model", "atari_preprocessing", "realtime")
# A save costs a few steps of every environment, so by default each takes at least this many steps between saves.
_STEPS_PER_ENV_AND_SAVE = 200
_NOISE_SETTINGS = {"noise_sigma", "noise_theta", "noise_dt"}


def agent_name(agent_type: Any) -> str:
    """Return the agent's name as it is typed after `rltf train`."""
    built_in = agent_type.__module__.startswith("rltf.")
    return agent_type.name if built_in else f"{agent_type.__module__}:{agent_type.__qualname__}"


class Setup:
    """An agent's config, and the keywords that hold Python objects instead of settings.

    Attributes:
        chosen: the names of the settings that the user gave this time, by keyword or in a file.
        given: the names of those that were given by keyword.
        missing: the objects that a saved run had and was not given again. Each is an error only once it is needed.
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
        self.agent_type, self._saved, self._note = agent_type, saved, note
        checkpoint = saved.checkpoint.state if saved and saved.checkpoint else None
        given, self.objects = self._split_keywords(keywords)
        chosen, origins = self._merge_config_file(given, file)
        self.chosen, self.given = set(chosen), set(given)
        self.preset, base = "", {}
        if saved:
            known = agent_type.config_type.model_fields
            stored = {name: value for name, value in saved.recorded.items() if name in known} | saved.config.settings
            base = {name: value for name, value in stored.items() if name not in ("imports", *self.objects)}
            only_cloned = checkpoint and not (checkpoint["step"] or base.get("max_steps"))
            if only_cloned and "max_steps" in chosen and base.get("stretch_schedules", True):
                base.pop("schedule_steps", None)  # The run gets its first real length now.
            origins |= {name: str(saved.directory.given / CONFIG) for name in base if name not in chosen}
        early = {name: value for name, value in (base | chosen).items() if name in _EARLY_SETTINGS}
        draft = AgentConfig.check(early, origins)
        chosen |= self._resolve_env_ids(draft)
        if not saved:
            self.preset, base = self._find_preset(preset, chosen.get("env", ""), draft)
        self.source = SavedRun(draft.load_model) if draft.load_model and not checkpoint else None
        if self.source:
            inherited = agent_type.config_type.fixed_by("network", "inherited")
            base |= {name: value for name, value in self.source.recorded.items() if name in inherited}
        for name in ("load_model", "pretrain"):
            if checkpoint and given.get(name):
                raise UsageError(f"{label(name)} starts a new run, so it cannot be given when continuing one")

        self.config: AgentConfig = agent_type.config_type.check(base | chosen, origins)
        self._refuse_ignored(given)
        self.settle(**self.config.schedule_settings(self.chosen, self.given, checkpoint))
        usual_steps = base.get("max_steps") or agent_type.config_type.model_fields["max_steps"].default
        self.settle(schedule_steps=self.config.schedule_steps or self.config.max_steps or usual_steps)
        self._settle_evaluation()
        self._require_object_types()
        self.stored_spaces = checkpoint["spaces"] if checkpoint else None
        if saved and checkpoint:
            self.require_fit(checkpoint["config"], self.config.fixed_by("network", "run"), saved)
        elif self.config.test_ranks >= world().size:
            raise UsageError(f"{label('test_ranks')} must be less than the number of ranks, {world().size}")
        for run in filter(None, (saved, self.source)):
            for text in run.notes:
                note(text)

    def settle(self, **values: Any) -> None:
        """Replace values in the config, without validating them."""
        self.config = self.config.model_copy(update=values)

    def settle_for(self, observations: ObservationSpec, actions: ActionSpec) -> None:
        """Finish the config, now that the spaces and the number of environments are known. The model is built next."""
        config = self.config
        if config.on_hardware and config.n_envs > 1:
            raise UsageError(f"{label('realtime')} takes one environment, but {label('n_envs')} is {config.n_envs}")
        defaults = config.defaults_for(observations, actions)
        self.settle(**{name: value for name, value in defaults.items() if name not in config.model_fields_set})
        if not (self._saved or "save_freq" in self.chosen) and config.save_freq:
            self.settle(save_freq=max(config.save_freq, _STEPS_PER_ENV_AND_SAVE * config.total_envs))
        if (config.load_model or config.pretrain) and not self.stored_spaces:
            defaults = config.for_trained_policy()
            self.settle(**{name: value for name, value in defaults.items() if name not in self.chosen})

    def require_directory(self, writes: bool) -> None:
        """Refuse TensorBoard if it is not installed, or if the run `writes` no directory."""
        if self.config.tensorboard and writes:
            require_extra("tensorboard", "tensorboard")
        elif self.config.tensorboard and "tensorboard" in self.given:
            raise UsageError("tensorboard needs a model_dir to write to")

    def require_fit(self, theirs: Mapping[str, Any], names: list[str], run: SavedRun) -> None:
        """Refuse any of the settings in `names` whose value differs from the one in `theirs`, a checkpoint's config."""
        own = self.config.model_dump(mode="json")
        for name in names:
            if name in theirs and own[name] != theirs[name]:
                raise UsageError(
                    f"{label(name)} cannot be {own[name]}: the run in {run.directory.given} has {theirs[name]}"
                )

    def differences_from(self, source: SavedRun) -> str:
        """Describe the settings that affect learning and have other values here than in `source`."""
        ours = self.config.model_dump(mode="json") | dict.fromkeys(self.objects, "a Python object")
        theirs = source.recorded | dict.fromkeys(source.config.objects, "a Python object")
        compared = {*(ours.keys() & theirs.keys()), *self.objects, *source.config.objects}
        return "; ".join(
            f"{name} is {show(ours.get(name, '')) or 'none'} (there {show(theirs.get(name, '')) or 'none'})"
            for name in sorted(compared - {*INCIDENTAL, "load_model", "schedule_steps"})
            if ours.get(name) != theirs.get(name)
        )

    def modules(self) -> list[str]:
        """Return the modules that the user has named or allowed, but not those that only a saved run names."""
        named = {"env": [self.config.env], "eval_env": [self.config.eval_env]} | self.config.named_code()
        own = [parts for name, parts in named.items() if name in self.chosen or not self._saved]
        return list(dict.fromkeys(filter(None, [*self.config.imports, *map(module_of, itertools.chain(*own))])))

    def require_env(self, name: str) -> None:
        """Before making `env` or `eval_env`, check that the user has given the objects and imports that it needs."""
        if not self._saved:
            return
        run = self._saved.directory.given
        if name == "eval_env" and not (self.config.eval_env or "eval_env" in self.objects):
            name = "env"
        code = self.config.named_code()
        for needed in (name, f"{name}_kwargs", *code):
            if needed in self.missing:
                raise UsageError(
                    f"the run in {run} was made with a Python object as {needed}; pass {label(needed)} again"
                )
        named = [module_of(part) for setting, parts in code.items() if setting not in self.chosen for part in parts]
        if name not in {*self.chosen, *self.objects}:
            named += [*self._saved_imports(), module_of(getattr(self.config, name))]
        if blocked := [module for module in dict.fromkeys(named) if module and module not in self.config.imports]:
            raise import_refusal(run, blocked)

    def config_file(self) -> ConfigFile:
        settings = self.config.model_dump(mode="json") | {
            "imports": list(dict.fromkeys([*self._saved_imports(), *self.config.imports]))
        }
        return ConfigFile(settings, agent_name(self.agent_type), sorted({*self.objects, *self.missing}))

    @property
    def env_name(self) -> str:
        return self.config.env or getattr(getattr(self.objects.get("env"), "spec", None), "id", "custom")

    @property
    def opt_confs(self) -> dict[str, OptimizerConf]:
        return {name: conf for name, conf in self.objects.items() if name.endswith("opt_conf")}

    @property
    def continues(self) -> bool:
        """Whether the settings are those of a saved run."""
        return self._saved is not None

    @property
    def single_env(self) -> bool:
        """Whether there is no second environment to evaluate on. Neither an instance nor hardware can be copied."""
        separate = self.config.eval_env or "eval_env" in self.objects
        return not separate and (is_instance(self.objects.get("env")) or self.config.on_hardware)

    def _split_keywords(self, keywords: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Split keywords into settings and Python objects. A keyword whose value is None counts as not given."""
        settings, objects = {}, {}
        for name, value in keywords.items():
            if isinstance(value, Path):
                settings[name] = str(value)
            elif value is not None and self._is_object(name, value):
                objects[name] = [value] if name == "wrapper" and callable(value) else value
            elif value is not None:
                settings[name] = value
        return settings, objects

    def _merge_config_file(
        self, given: dict[str, Any], path: str | Path | None
    ) -> tuple[dict[str, Any], dict[str, str]]:
        """Return the file's settings updated with the `given` ones, and the file's path for each that it supplies."""
        file, saved = ConfigFile.read(Path(path).expanduser()) if path else ConfigFile({}), self._saved
        if file.agent not in ("", self.agent_type.name, agent_name(self.agent_type)):
            raise UsageError(f"{path} holds settings for the agent {file.agent}, not {agent_name(self.agent_type)}")
        passed = {*self.objects, *given}
        self.missing = [name for name in (saved.config if saved else file).objects if name not in passed]
        self._require_objects(str(saved.directory.given if saved else path))
        settings = {name: value for name, value in file.settings.items() if name not in passed}
        follows = file.settings.get("schedule_steps") == file.settings.get("max_steps")
        if follows and file.settings.get("stretch_schedules", not saved):
            settings.pop("schedule_steps", None)  # A run's config.toml, reused at another length, gets that length.
        return settings | given, dict.fromkeys(settings, str(path))

    def _resolve_env_ids(self, draft: AgentConfig) -> dict[str, str]:
        """Import the user's modules, and return maintained replacements for any outdated environment ids."""
        for module in draft.imports:
            import_module(module)
        replaced = {}
        for name in sorted({"env", "eval_env"} & self.chosen):
            if (typed := getattr(draft, name)) and (resolved := resolve_env(typed)) != typed:
                self._note(f"Using {resolved}, the nearest version of {typed} that Gymnasium maintains.")
                replaced[name] = resolved
        return replaced

    def _find_preset(self, choice: bool | str, env: str, draft: AgentConfig) -> tuple[str, dict[str, Any]]:
        atari = is_atari(env) and draft.atari_preprocessing
        env_id = getattr(getattr(self.objects.get("env"), "spec", None), "id", registered_id(env))
        name, settings = find_preset(self.agent_type.name, choice, "atari" if atari else env_id)
        if is_instance(made := self.objects.get("env")):
            settings = self.agent_type.config_type.preset_for_instance(settings, getattr(made, "num_envs", 1))
        elif draft.realtime:
            settings = self.agent_type.config_type.preset_for_hardware(settings)
        return name, (ATARI_SETTINGS if atari else {}) | settings

    def _refuse_ignored(self, given: dict[str, Any]) -> None:
        self.config.refuse_ignored(given)
        for name in self.objects:
            replaced = {name.replace("opt_conf", "lr")} | (_NOISE_SETTINGS if name == "action_noise" else set())
            for setting in sorted(replaced & set(given)):
                raise UsageError(f"{setting} would be ignored, since {name} is given too")

    def _saved_imports(self) -> list[str]:
        imports = self._saved.config.settings.get("imports", []) if self._saved else []
        return [str(module) for module in imports] if isinstance(imports, list) else [str(imports)]

    def _is_object(self, name: str, value: Any) -> bool:
        if name in ("env_kwargs", "eval_env_kwargs"):
            return isinstance(value, dict) and not _survives_json(value)
        if name == "wrapper":
            return callable(value) or (isinstance(value, list | tuple) and any(map(callable, value)))
        if name in ("env", "eval_env") or name in self.agent_type.config_type.model_fields:
            return name in ("env", "eval_env", *self.agent_type.object_names) and not isinstance(value, str)
        return name in self.agent_type.object_names

    def _require_objects(self, origin: str) -> None:
        for name in self.missing:
            for_envs = name in (*ENV_OBJECTS, *self.agent_type.config_type.code_settings)
            can_wait = for_envs or (self._saved and self._saved.acting_only and name not in ACTING_OBJECTS)
            if not (self._saved and can_wait):
                raise UsageError(
                    f"{origin} comes from a run that was given its own {name} in Python; pass {name}= again"
                )

    def _require_object_types(self) -> None:
        base = self.agent_type.model_type
        if not (isinstance(own := self.objects.get("model_type", base), type) and issubclass(own, base)):
            raise UsageError(f"model_type must be a subclass of {base.__name__}, not {own!r}")
        for name, conf in self.opt_confs.items():
            if not isinstance(conf, OptimizerConf):
                raise UsageError(f"{name} must be an rltf.optimizers.OptimizerConf, not {conf!r}")

    def _settle_evaluation(self) -> None:
        if is_instance(self.objects.get("eval_env")) and self.objects["eval_env"] is self.objects.get("env"):
            raise UsageError("eval_env is the training environment itself; periodic evaluation needs another")
        if self.single_env and self.config.eval_freq:
            if "eval_freq" in self.chosen:
                raise UsageError(f"periodic evaluation needs a second environment here: pass {label('eval_env')}")
            self.settle(eval_freq=0)
            self._note("Periodic evaluation is off, since it needs a second environment: pass eval_env to turn it on.")


def import_refusal(run: Path, modules: list[str]) -> UsageError:
    try:
        flags = shlex.join(word for module in modules for word in ("--import", check_module_name(module)))
    except UsageError as error:
        return UsageError(f"{run / CONFIG}: {error}")
    return UsageError(
        f"the run in {run} needs your code, and a run directory never imports anything by itself. "
        f"If you trust it, add {flags} (in Python, imports={modules})"
    )


def _survives_json(value: Any) -> bool:
    try:
        return bool(repr(json.loads(json.dumps(value))) == repr(value))
    except (TypeError, ValueError):
        return False
