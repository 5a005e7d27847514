"""An agent's training and evaluation environments, made when first needed and checked against its spaces."""

from collections.abc import Callable

from gymnasium import Space

from rltf.agents.core.setup import Setup
from rltf.agents.core.signals import exit_is_failure
from rltf.distributed import world
from rltf.envs.atari import is_atari, is_emulated
from rltf.envs.base import EnvBatch
from rltf.envs.layers import layers_of
from rltf.envs.reachable import ReachableState
from rltf.envs.source import SHARING, EnvSource, close_envs
from rltf.errors import UsageError
from rltf.spaces import ActionSpec, build_space, describe_space
from rltf.streams import RandomStreams


class Environments:
    """Holds the environments and their spaces. A loaded agent reads the spaces from its checkpoint instead."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._source = setup, EnvSource(setup.config, setup.objects)
        self._streams = RandomStreams(setup.config.seed).of_rank(world().rank)
        self.action_type: Callable[[Space], ActionSpec] = setup.agent_type.action_type
        self._training: EnvBatch | None = None
        self._evaluation: EnvBatch | None = None
        if (stored := setup.stored_spaces) is None:
            self._training = self._make_training()
            setup.settle(n_envs=self._training.count)
            stored = {
                "observation": describe_space(self._training.observation_space),
                "action": describe_space(self._training.action_space),
            }
        self.spaces = stored
        try:
            observation_space, action_space = build_space(stored["observation"]), build_space(stored["action"])
            self.observations = setup.config.observation_spec(observation_space, action_space)
            self.actions = self.action_type(action_space)
            setup.settle_for(self.observations, self.actions)
        except UsageError:
            self.close()
            raise

    def open(self, note: Callable[[str], None]) -> None:
        """Make all the environments that training will need, so that any error in them shows at the start."""
        config, first = self._setup.config, self.training.envs[:1]
        if not is_atari(config.env) and config.obs_hist_len == 1 and any(map(is_emulated, first)):
            note("Atari's preprocessing, frame stack and reward clipping come only with an id.")
        if not self._setup.stored_spaces and (images := self.observations.describe_images()):
            note(images)
        if config.eval_freq or config.eval_env or config.eval_env_kwargs:
            self.evaluation  # noqa: B018
        for envs in (self._training, self._evaluation):
            if envs and SHARING in envs.notes:
                note(envs.notes[SHARING])

    @property
    def training(self) -> EnvBatch:
        if self._training is None:
            envs = self._make_training()
            self.require_compatible(envs.observation_space, envs.action_space, "the environment")
            if envs.action_space != self.actions.space:
                raise UsageError(
                    f"the environment's action space is {envs.action_space}, but the run's is {self.actions.space}; "
                    "to start a new run from its networks, use --load-model"
                )
            if envs.count != self._setup.config.n_envs:
                raise UsageError(f"n_envs cannot be {envs.count}: the run has {self._setup.config.n_envs} environments")
            self._training = envs
        return self._training

    @property
    @exit_is_failure("while it was being made")
    def evaluation(self) -> EnvBatch:
        if self._evaluation is None:
            self._setup.require_env("eval_env")
            envs = self._source.evaluation(self._streams.child("evaluation"))
            self.require_compatible(envs.observation_space, envs.action_space, "the evaluation environment")
            self._evaluation = envs
        return self._evaluation

    def change_detector(self, other: EnvBatch) -> Callable[[], bool] | None:
        """Return a function that tells whether stepping `other` has changed the training environments since this call.

        Return None if the two share no state, so that there is nothing to detect.
        """
        if other is self._training:
            return lambda: True
        if not (self._training and self._training.envs and other.envs) or self._setup.config.on_hardware:
            return None
        ours, theirs = layers_of(self._training.envs[0]), [layer for env in other.envs for layer in layers_of(env)]
        if (reach := ReachableState(ours, skip=theirs)).private:
            return None
        return (lambda: True) if reach.simulators & ReachableState(theirs, skip=ours).simulators else reach.has_changed

    def require_compatible(self, observation_space: Space, action_space: Space, whose: str) -> None:
        """Refuse spaces that do not fit the agent's networks. Bounds may differ."""
        if self._setup.config.observation_spec(observation_space, action_space).layout() != self.observations.layout():
            raise UsageError(
                f"the observation space of {whose} is {observation_space}, but the agent's is {self.observations.space}"
            )
        actions = self.action_type(action_space)
        if (actions.size, actions.counts) != (self.actions.size, self.actions.counts):
            raise UsageError(f"the action space of {whose} is {action_space}, but the agent's is {self.actions.space}")

    def close(self) -> None:
        for envs in filter(None, dict.fromkeys((self._training, self._evaluation))):
            close_envs(envs)
        self._training = self._evaluation = None

    @exit_is_failure("while it was being made")
    def _make_training(self) -> EnvBatch:
        self._setup.require_env("env")
        return self._source.training(self._streams)
