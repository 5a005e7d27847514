"""Makes Gymnasium's Box2D tasks replayable."""

from typing import Any

_KEEP_THEIR_WORLD = ("gymnasium.envs.box2d.bipedal_walker", "gymnasium.envs.box2d.car_racing")


def renew_world(env: Any) -> None:
    """Before a reset, give the task a new physics world, as LunarLander does by itself.

    In a used world the order of contacts depends on earlier episodes, and with it the last bits of every step.
    """
    if type(env).__module__ in _KEEP_THEIR_WORLD:
        env._destroy()
        env.world = type(env.world)(gravity=tuple(env.world.gravity))
