"""Runs behaviour cloning on a model's policy, and reports its progress."""

from collections.abc import Callable

import numpy as np

from rltf.agents.core.cloning import BehaviourCloning, Cloned, episode_starts
from rltf.agents.core.config import AgentConfig
from rltf.distributed import world
from rltf.memory import Store
from rltf.models import Model
from rltf.monitoring.console import format_number
from rltf.policies.encoder import Encoder

PROGRESS_LINES = 10


def pretrain(
    model: Model,
    encoder: Encoder,
    demonstrations: Store,
    settings: AgentConfig,
    rng: np.random.Generator,
    say: Callable[[str], None],
) -> Cloned:
    """Clone the demonstrations. If that fails or is interrupted, the model and the encoder are left as they were."""
    before = model.acting.variable.numpy(), encoder.state_dict()

    def report(cloned: Cloned, epochs: int) -> None:
        if cloned.epoch * PROGRESS_LINES // epochs > (cloned.epoch - 1) * PROGRESS_LINES // epochs:
            say(f"  epoch {cloned.epoch:,} of {epochs:,}: {_describe(cloned)}")

    say(f"Cloning {demonstrations.head:,} steps in {episode_starts(demonstrations).sum():,} episodes")
    try:
        with world().alone():  # Every rank clones the same data, so no gradients are averaged.
            if encoder.normalizes:
                encoder.update(demonstrations.frames_of(0, demonstrations.head))
            best = BehaviourCloning(model, encoder, demonstrations, settings).run(rng, report)
    except BaseException:
        model.acting.variable.assign(before[0])
        encoder.load_state_dict(before[1])
        raise
    say(f"Keeping epoch {best.epoch:,}: {_describe(best)}")
    return best


def _describe(cloned: Cloned) -> str:
    held = "" if cloned.validation_loss is None else f", on the held-out steps {format_number(cloned.validation_loss)}"
    return f"loss {format_number(cloned.train_loss)}{held}"
