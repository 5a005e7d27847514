"""Reinforcement learning on TensorFlow 2. The agents are in `rltf.agents`."""

from rltf import _search_path  # noqa: F401  It must come first.

# isort: split
import importlib
from typing import TYPE_CHECKING, Any

from rltf.errors import RunError, UsageError

if TYPE_CHECKING:
    from rltf.agents.core.callbacks import Callback
    from rltf.workflows.load import load
    from rltf.workflows.load_policy import load_policy

__version__ = "0.1.0"
__all__ = ["Callback", "RunError", "UsageError", "load", "load_policy"]
_MODULES = {"Callback": "agents", "load": "workflows.load", "load_policy": "workflows.load_policy"}


def __getattr__(name: str) -> Any:
    """Import names on first use, so that `load_policy` does not pay for the agents."""
    if name in _MODULES:
        return getattr(importlib.import_module(f"rltf.{_MODULES[name]}"), name)
    if not name.startswith("_"):
        importlib.import_module("rltf.agents")  # which imports the other packages, such as rltf.models
    if name not in globals():
        raise AttributeError(f"module 'rltf' has no attribute {name!r}")
    return globals()[name]
