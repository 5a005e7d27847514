"""Brings a checkpoint from an earlier format version to the current one, in memory."""

import re
from collections.abc import Callable

import numpy as np

from rltf.state import State

# Where format 2 keeps what format 1 had under "agent". Only whole groups move, so a user's own attributes stay there.
_EXPLORER = ("explore_rng", "pretrained", "noises param_noise")
_LEARNER = (
    *("updates", "owed train_from reference draws", "rows_learned shuffle_rng"),
    *("rows_learned replay_rng poisson_rng", "rows_learned discoveries recorder"),
)
# The built-in agents' policies and acting networks, by a part that only their models have.
_POLICIES = {
    "log_temperature": ("squashed gaussian", "actor"),
    "target_actor": ("tanh", "actor"),
    "target_q": ("greedy", "q"),
    "reward_scale": ("stochastic", "network"),
}
_COLUMN_PREFIXES = {"frame": "obs", "note": "extras", "last_frame": "last/obs"}


def migrate_rows(rows: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Give a buffer's columns their current names. Later checkpoints go on sharing a file of format 1."""
    return {re.sub(r"^\w+", lambda old: _COLUMN_PREFIXES.get(old[0], old[0]), name): rows[name] for name in rows}


def _from_1(state: State) -> State:
    """Format 1 clipped its standardised observations, padded no image, and kept an agent's parts as one."""
    agent = state["agent"]
    for part, groups in (("explorer", _EXPLORER), ("learner", _LEARNER)):
        names = {name for group in map(str.split, groups) if agent.keys() >= {*group} for name in group}
        state[part] = {name.replace("explore_rng", "rng"): agent.pop(name) for name in sorted(names)}
    state["explorer"].setdefault("pretrained", False)
    if "noises" in state["explorer"] and not state["explorer"]["param_noise"]:
        state["explorer"]["param_noise"] = {"adaptations": state["learner"]["updates"] // 50}
    state["training"]["rows_seen"] = agent.pop("rows_seen", 0)
    if buffer := state.get("buffer"):
        buffer |= {"tail": migrate_rows(buffer["tail"]), "sampler": buffer.pop("priorities", {})}
    simd = [
        name for name in state["runtime"].pop("cpu_features", "").split() if re.match("X86_V|AVX512_(ICL|SPR)", name)
    ]
    state["runtime"] |= {"simd": " ".join(simd)} if simd else {}
    if "config" in state:  # Under MPI, only the first rank's part has these.
        state["config"] |= {"observation_scaling": "clipped", "pad_images": False, "images": ["auto"]}
        state["encoder"], state["policy"] = {"moments": state["encoder"]}, _policy_of_1(state["config"], state["model"])
    return state


def _policy_of_1(config: State, model: State) -> State | None:
    """Describe the policy as if the run had been made by a built-in agent, which format 1 does not record."""
    kind, weights = next((found for part, found in _POLICIES.items() if part in model), (None, None))
    state_size = {"gru": 1, "lstm": 2}.get(config.get("recurrent", ""), 0) * config.get("recurrent_size", 0)
    torso = {"bottleneck": weights == "actor", "attention": config.get("attention", False)}
    style = {name: config[name] for name in ("activation", "layer_norm")}
    rest = {"view": "ego" if config.get("ego") else None, "constants": {"state_size": state_size}}
    return {"type": kind, "weights": weights, "style": style, "torso": torso} | rest if kind else None


_STEPS: dict[int, Callable[[State], State]] = {1: _from_1}  # each to the next version
FORMAT_VERSION = len(_STEPS) + 1


def migrate(state: State, version: int) -> State:
    for older in range(version, FORMAT_VERSION):
        state = _STEPS[older](state)
    return state
