"""Makes the training and the evaluation environments from whatever the user gave."""

import contextlib
import dataclasses
import functools
import weakref
from collections.abc import Mapping
from typing import Any, NoReturn

import gymnasium
from gymnasium.vector import SyncVectorEnv, VectorEnv

from rltf.envs.base import EnvBatch
from rltf.envs.names import added_specs, find_env, find_wrapper, import_module, register_specs
from rltf.envs.recipe import Recipe, is_instance
from rltf.envs.self_contained import is_self_contained
from rltf.envs.serial import SerialEnvs
from rltf.envs.settings import EnvSettings
from rltf.envs.sharing import Blueprint, Verdict, probe_sharing
from rltf.envs.vector import VectorEnvs
from rltf.envs.workers import WorkerEnvs
from rltf.errors import UsageError, label
from rltf.machine import require_memory
from rltf.streams import RandomStreams

WORKER_BYTES = 60_000_000  # at the least, for an interpreter with NumPy and Gymnasium
SHARING = "copies"  # the key, in an `EnvBatch.notes`, of what became of copies that may share a world
_RENDER_MODES = {
    "training": {"train": "human", "both": "human"},
    "evaluation": {"eval": "human", "both": "human", "film": "rgb_array"},
}

# The environments in this process that another copy might disturb, with the source and the maker of each.
_residents: weakref.WeakKeyDictionary[EnvBatch, tuple["EnvSource", Any]] = weakref.WeakKeyDictionary()


def close_envs(envs: EnvBatch) -> None:
    """Close them, so that they no longer count as being in this process."""
    _residents.pop(envs, None)
    with contextlib.suppress(SystemExit):  # Some end `close` with sys.exit, which would hide a failed run's error.
        envs.close()


class _NeedsOwnProcess(Exception):
    """Two copies of the environment cannot live in one process."""


class EnvSource:
    """`objects` stand in for the settings of the same name where the user gave Python objects instead of text.

    Copies that cannot live in one process each get their own. `unchecked` says that training's and evaluation's may
    share a world here, since they could be neither tried nor put elsewhere.
    """

    def __init__(self, settings: EnvSettings, objects: Mapping[str, Any]) -> None:
        self._given = {name: objects.get(name, getattr(settings, name)) for name in EnvSettings.model_fields}
        self._settings, self._objects = settings, objects
        self._blueprints: dict[str, Blueprint | None] = {}
        self.unchecked = False

    @property
    def has_eval_env(self) -> bool:
        return bool(self._given["eval_env"] != "")

    @property
    def changes_eval_keywords(self) -> bool:
        return bool(self._given["eval_env_kwargs"] or self._settings.render in _RENDER_MODES["evaluation"])

    def training(self, streams: RandomStreams) -> EnvBatch:
        settings = self._settings
        if self._given["env"] == "":
            raise UsageError(f"name an environment with {label('env')}, such as Pendulum-v1")
        envs = self._make("training", streams, settings.n_envs, settings.env_workers)
        if settings.env_groups > (most := 1 if isinstance(envs, VectorEnvs) else envs.count):
            envs.close()
            why = (
                "this vector environment steps as a whole"
                if isinstance(envs, VectorEnvs)
                else f"{label('n_envs')} is {most}"
            )
            raise UsageError(f"{label('env_groups')} cannot be {settings.env_groups}: {why}")
        return envs

    def evaluation(self, streams: RandomStreams) -> EnvBatch:
        return self._make("evaluation", streams, count=1, workers=0)

    def _make(self, role: str, streams: RandomStreams, count: int, workers: int) -> EnvBatch:
        recipe = self._recipe(role, streams)
        roles = {role} if self._names_other_code(role) else {"training", "evaluation"}
        for each in roles - self._blueprints.keys():
            with contextlib.suppress(UsageError):  # It is raised again if that environment is ever needed.
                self._blueprints[each] = _blueprint(self._recipe(each, streams))
        blueprint = self._blueprints.get(role)
        try:
            return _in_workers(recipe, blueprint) if workers else self._here(recipe, count, blueprint)
        except _NeedsOwnProcess:
            assert blueprint
        require_memory(WORKER_BYTES * count, "a process for each environment", f"lower {label('n_envs')}")
        settings = self._settings.model_copy(update={"n_envs": count, "env_workers": count})
        envs = WorkerEnvs(functools.partial(_make_alone, blueprint, streams), streams, settings)
        envs.notes[SHARING] = (
            f"Two copies of the environment cannot live in one process, so each {role} environment has its own. "
            "What the script changes in its own variables from now on does not reach them."
        )
        return envs

    def _names_other_code(self, role: str) -> bool:
        """Whether the other role's environment needs an import, which the user may not have allowed yet."""
        other = self._given["eval_env" if role == "training" else "env"]
        return self.has_eval_env and isinstance(other, str) and other not in gymnasium.registry

    def _here(self, recipe: Recipe, count: int, blueprint: Blueprint | None) -> EnvBatch:
        """Make the environments in this process, unless they would share a world with each other or with any here."""
        residents = list(_residents.values())
        beside_own = any(source is self for source, _ in residents)
        made_by_user = is_instance(theirs := self._given["eval_env"]) and not is_self_contained(theirs)
        verdict, first = None, None
        if blueprint and (beside_own or made_by_user or any(maker == recipe.maker for _, maker in residents)):
            verdict = probe_sharing(blueprint)
            self.unchecked |= verdict is Verdict.UNKNOWN and (beside_own or made_by_user)
        if verdict is not Verdict.SHARED:
            first = recipe.build(0)
            if blueprint and count > 1 and not verdict and _may_share(first):
                verdict = probe_sharing(blueprint)
        if verdict is Verdict.SHARED:
            _discard(first)
        envs = _in_this_process(recipe, first, count)
        if isinstance(envs, SerialEnvs) and _may_share(envs.envs[0]):
            _residents[envs] = self, recipe.maker
        if verdict is Verdict.UNKNOWN and count > 1:
            envs.notes[SHARING] = (
                "The environment could not be tried in another process, so its copies are taken to be independent. "
                f"If they share a simulator, {label('n_envs')} must be 1."
            )
        return envs

    def _recipe(self, role: str, streams: RandomStreams) -> Recipe:
        env, keywords = self._given["env"], self._given["env_kwargs"]
        if role == "evaluation":
            own = self._given["eval_env_kwargs"]
            env, keywords = (self._given["eval_env"], own) if self.has_eval_env else (env, keywords | own)
        render = _RENDER_MODES[role].get(self._settings.render, "")
        wrappers = [find_wrapper(given) if isinstance(given, str) else given for given in self._given["wrapper"]]
        wrappers += self._settings.own_wrappers(self._objects)
        maker = find_env(env) if isinstance(env, str) else env
        if is_instance(maker) and (keywords or render):
            raise UsageError("env_kwargs and render cannot apply to an environment that is already made")
        return Recipe(maker, keywords, render, wrappers, self._settings, streams)


def _blueprint(recipe: Recipe) -> Blueprint | None:
    """None where copies are never tried: an instance, hardware, and Gymnasium's own tasks."""
    spec = gymnasium.registry.get(recipe.maker) if isinstance(recipe.maker, str) else None
    known = spec is not None and str(spec.entry_point).startswith(("gymnasium.envs.", "ale_py."))
    return None if known or is_instance(recipe.maker) or recipe.settings.on_hardware else Blueprint(recipe)


def _may_share(env: Any) -> bool:
    """How the members of a vector environment live together is left to it."""
    return not isinstance(env, VectorEnv) and not is_self_contained(env)


def _discard(env: Any) -> NoReturn:
    if hasattr(env, "close"):
        env.close()
    raise _NeedsOwnProcess


def _in_this_process(recipe: Recipe, first: Any, count: int) -> EnvBatch:
    settings, streams, owned = recipe.settings, recipe.streams, not is_instance(recipe.maker)
    if isinstance(first, VectorEnv):
        if count not in (1, first.num_envs):
            raise UsageError(f"{label('n_envs')} is {count}, but the vector environment has {first.num_envs}")
        if type(first) is not SyncVectorEnv:
            if recipe.wrappers or settings.max_episode_steps:
                raise UsageError("wrappers and max_episode_steps cannot reach inside this vector environment")
            return VectorEnvs(first, streams, settings, owned)
        members = first.envs  # Stepped one by one they are faster, and can be resumed exactly.
    else:
        members = [first, *map(recipe.build, range(1, count))]
        if len(set(map(id, members))) < count:
            raise UsageError(
                f"{label('n_envs')} is {count}, which needs an id or a function that makes new environments"
            )
    return SerialEnvs(list(map(recipe.wrap, members)), streams, settings, owned)


def _in_workers(recipe: Recipe, blueprint: Blueprint | None) -> EnvBatch:
    settings = recipe.settings
    if is_instance(recipe.maker):
        raise UsageError(f"{label('env_workers')} needs an id or a function that makes new environments")
    if settings.env_workers > settings.n_envs:
        raise UsageError(
            f"{label('env_workers')} is {settings.env_workers}, but {label('n_envs')} is only {settings.n_envs}"
        )
    to_try = blueprint if settings.env_workers < settings.n_envs else None
    return WorkerEnvs(functools.partial(_make_share, recipe, added_specs(), to_try), recipe.streams, settings)


def _make_share(recipe: Recipe, specs: list[bytes], to_try: Blueprint | None, share: range) -> list[gymnasium.Env]:
    """In a worker: the environments with these indices. The first worker finds out whether they can share one."""
    for module in recipe.settings.imports:
        import_module(module)
    register_specs(specs)
    first = recipe.build(share.start)
    if to_try and not share.start and _may_share(first) and probe_sharing(to_try) is Verdict.SHARED:
        _discard(first)
    members = [first, *map(recipe.build, share[1:])]
    if isinstance(members[0], VectorEnv) or len(set(map(id, members))) < len(share):
        raise UsageError(f"{label('env_workers')} needs an id or a function that makes new single environments")
    return list(map(recipe.wrap, members))


def _make_alone(blueprint: Blueprint, streams: RandomStreams, share: range) -> list[gymnasium.Env]:
    """In a worker: the one environment with this index."""
    recipe = dataclasses.replace(blueprint.open(), streams=streams)
    return [recipe.wrap(recipe.build(share.start))]
