"""Makes the training and the evaluation environments from whatever the user gave."""

import contextlib
import functools
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium
from gymnasium.vector import SyncVectorEnv, VectorEnv

from rltf.envs.base import EnvBatch
from rltf.envs.layers import layers_of
from rltf.envs.names import added_specs, find_env, find_wrapper, register_specs
from rltf.envs.reachable import ReachableState
from rltf.envs.recipe import Recipe, is_instance
from rltf.envs.serial import SerialEnvs
from rltf.envs.settings import EnvSettings
from rltf.envs.sharing import PickledRecipe, try_copies
from rltf.envs.vector import VectorEnvs
from rltf.envs.workers import WorkerEnvs
from rltf.errors import UsageError, label
from rltf.machine import require_memory
from rltf.streams import RandomStreams

WORKER_BYTES = 60_000_000  # at the least, for an interpreter with NumPy and Gymnasium
SHARING = "copies"  # the key, in an `EnvBatch.notes`, of the message about copies that may share state
_RENDER_MODES = {
    "training": {"train": "human", "both": "human"},
    "evaluation": {"eval": "human", "both": "human", "film": "rgb_array"},
}


class _LocalEnvs(NamedTuple):
    source: "EnvSource"
    maker: Any
    needs_own_process: bool  # whether it uses a compiled simulator, or making it changed something outside it


# The environments in this process that another copy might disturb.
_local_envs: weakref.WeakKeyDictionary[EnvBatch, _LocalEnvs] = weakref.WeakKeyDictionary()


def close_envs(envs: EnvBatch) -> None:
    """Close the environments, and stop counting them among those that a new copy might disturb."""
    _local_envs.pop(envs, None)
    with contextlib.suppress(SystemExit):  # Some end `close` with sys.exit, which would hide a failed run's error.
        envs.close()


class EnvSource:
    """Makes an agent's environments, giving each copy its own process if copies may share state.

    `objects` replace the settings of the same name where the user gave Python objects instead of text.
    """

    def __init__(self, settings: EnvSettings, objects: Mapping[str, Any]) -> None:
        self._given = {name: objects.get(name, getattr(settings, name)) for name in EnvSettings.model_fields}
        self._settings, self._objects = settings, objects
        self._pickled_recipes: dict[str, PickledRecipe | None] = {}
        self._has_eval_env = self._given["eval_env"] != ""

    def training(self, streams: RandomStreams) -> EnvBatch:
        settings = self._settings
        if self._given["env"] == "":
            raise UsageError(f"name an environment with {label('env')}, such as Pendulum-v1")
        envs = self._make("training", streams, settings.n_envs, settings.env_workers)
        whole = isinstance(envs, VectorEnvs)
        if settings.env_groups > (1 if whole else envs.count):
            envs.close()
            why = "this vector environment steps as a whole" if whole else f"{label('n_envs')} is {envs.count}"
            raise UsageError(f"{label('env_groups')} cannot be {settings.env_groups}: {why}")
        return envs

    def evaluation(self, streams: RandomStreams) -> EnvBatch:
        """Make the evaluation environment. If no second copy can be made in any process, return the training ones."""
        try:
            return self._make("evaluation", streams, count=1, workers=0)
        except Exception as error:
            training = next((envs for envs, local in _local_envs.items() if local.source is self), None)
            if training is None or isinstance(error, UsageError):
                raise
            if envs := self._in_own_processes("evaluation", streams, count=1):
                return envs
            if self._has_eval_env or self._given["eval_env_kwargs"] or self._recipe("evaluation", streams).render_mode:
                raise
            return training

    def _make(self, role: str, streams: RandomStreams, count: int, workers: int) -> EnvBatch:
        recipe = self._recipe(role, streams)
        other = self._given["eval_env" if role == "training" else "env"]
        # The other role's environment may need an import that the user has not allowed yet.
        needs_import = self._has_eval_env and isinstance(other, str) and other not in gymnasium.registry
        for each in ({role} if needs_import else _RENDER_MODES.keys()) - self._pickled_recipes.keys():
            with contextlib.suppress(UsageError):  # It is raised again if that environment is ever needed.
                self._pickled_recipes[each] = _pickle_recipe(self._recipe(each, streams))
        pickled, local = self._pickled_recipes.get(role), [] if workers else list(_local_envs.values())
        beside_others = any(each.source is not self and each.maker == recipe.maker for each in local)
        shared, note = try_copies(pickled) if pickled and (beside_others or 0 < workers < count) else (False, "")
        shared = shared or any(each.source is self and each.needs_own_process for each in local)
        envs = self._in_own_processes(role, streams, count) if shared else None
        envs = envs or (
            _in_workers(recipe) if workers else self._make_locally(role, recipe, count, tried=beside_others)
        )
        return _with_note(envs, note)

    def _make_locally(self, role: str, recipe: Recipe, count: int, tried: bool) -> EnvBatch:
        """Make the environments in this process, unless a test shows that they would share state."""
        pickled = self._pickled_recipes.get(role)
        outside = ReachableState([recipe.code()] if pickled else [])
        first, note = recipe.build(0), ""
        members = first.envs if type(first) is SyncVectorEnv else [first]
        reachable, copies = ReachableState(layers_of(members[0])), count if count > 1 else len(members)
        needs_own_process = bool(reachable.simulators) or outside.has_changed()
        if pickled and copies > 1 and not (tried or reachable.private or isinstance(members[0], VectorEnv)):
            shared, note = try_copies(pickled)
            if shared and (separate := self._in_own_processes(role, recipe.streams, copies)):
                getattr(first, "close", bool)()
                return _with_note(separate, note)
        envs = _in_this_process(recipe, first, count)
        if not reachable.private:
            _local_envs[envs] = _LocalEnvs(self, recipe.maker, needs_own_process)
        return _with_note(envs, note)

    def _in_own_processes(self, role: str, streams: RandomStreams, count: int) -> EnvBatch | None:
        """Make each environment in a process of its own, or return None if that fails."""
        if (pickled := self._pickled_recipes.get(role)) and pickled.portable:
            require_memory(WORKER_BYTES * count, "a process for each environment", f"lower {label('n_envs')}")
            settings = self._settings.model_copy(update={"n_envs": count, "env_workers": count})
            with contextlib.suppress(Exception):
                return _with_note(
                    WorkerEnvs(functools.partial(pickled.make_alone, streams), streams, settings),
                    f"Copies of the environment may share a world, so each {role} environment has its own process. "
                    "What the script changes in its own variables from now on does not reach them.",
                )
        return None

    def _recipe(self, role: str, streams: RandomStreams) -> Recipe:
        env, keywords = self._given["env"], self._given["env_kwargs"]
        if role == "evaluation":
            own = self._given["eval_env_kwargs"]
            env, keywords = (self._given["eval_env"], own) if self._has_eval_env else (env, keywords | own)
        render = _RENDER_MODES[role].get(self._settings.render, "")
        wrappers = [find_wrapper(given) if isinstance(given, str) else given for given in self._given["wrapper"]]
        wrappers += self._settings.own_wrappers(self._objects)
        maker = find_env(env) if isinstance(env, str) else env
        if is_instance(maker) and (keywords or render):
            raise UsageError("env_kwargs and render cannot apply to an environment that is already made")
        return Recipe(maker, keywords, render, wrappers, self._settings, streams)


def _pickle_recipe(recipe: Recipe) -> PickledRecipe | None:
    """Pickle a recipe, unless its copies are never tested: for an instance, hardware, or Gymnasium's own tasks."""
    spec = gymnasium.registry.get(recipe.maker) if isinstance(recipe.maker, str) else None
    known = spec is not None and str(spec.entry_point).startswith(("gymnasium.envs.", "ale_py."))
    return None if known or is_instance(recipe.maker) or recipe.settings.on_hardware else PickledRecipe(recipe)


def _with_note(envs: EnvBatch, note: str) -> EnvBatch:
    if note:
        envs.notes[SHARING] = f"{note} {envs.notes.get(SHARING, '')}".strip()
    return envs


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


def _in_workers(recipe: Recipe) -> EnvBatch:
    settings = recipe.settings
    if is_instance(recipe.maker):
        raise UsageError(f"{label('env_workers')} needs an id or a function that makes new environments")
    if settings.env_workers > settings.n_envs:
        raise UsageError(
            f"{label('env_workers')} is {settings.env_workers}, but {label('n_envs')} is only {settings.n_envs}"
        )
    return WorkerEnvs(functools.partial(_make_share, recipe, added_specs()), recipe.streams, settings)


def _make_share(recipe: Recipe, specs: list[bytes], share: range) -> list[gymnasium.Env]:
    """In a worker, make the environments with these indices."""
    register_specs(specs, recipe.settings.imports)
    members = list(map(recipe.build, share))
    if isinstance(members[0], VectorEnv) or len(set(map(id, members))) < len(share):
        raise UsageError(f"{label('env_workers')} needs an id or a function that makes new single environments")
    return list(map(recipe.wrap, members))
