"""Loads only the policy from a run's directory. This module imports little, so that it starts quickly."""

import sys
from pathlib import Path
from typing import Any

from rltf.errors import UsageError
from rltf.policies.policy import Policy
from rltf.policies.stored import restore_policy
from rltf.runs.saved_run import SavedRun


def load_policy(path: str | Path, best: bool = False, **objects: Any) -> Policy:
    """Return the policy of a saved run: an object with the agent's `predict`, which can be pickled.

    It loads no TensorFlow unless the network has convolutions, or the run's policy is made of your own code.

    Args:
        best: take the best checkpoint by evaluation, and not the newest.
        objects: for a run with your own code, the keywords that `rltf.load` needs, such as `network` or `agent_type`.
    """
    saved = SavedRun(path, best=best, acting_only=True)
    assert saved.checkpoint
    if saved.has_plain_policy and not objects:
        for note in saved.notes:
            print(note, file=sys.stderr)
        return restore_policy(saved.checkpoint.state)
    from rltf.workflows.load import open_agent

    with open_agent(saved, **objects) as agent:
        if agent.policy.user_predict:
            raise UsageError(f"{type(agent).__name__} has a predict of its own, which a policy lacks; use rltf.load")
        return agent.policy
