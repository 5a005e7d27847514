"""Tuned settings, in one TOML file for each agent, with a table for each environment or name."""

import tomllib
from importlib.resources import files
from typing import Any

from rltf.errors import UsageError, did_you_mean


def presets_of(agent: str) -> dict[str, dict[str, Any]]:
    file = files("rltf.runs") / "preset_files" / f"{agent}.toml"
    return tomllib.loads(file.read_text(encoding="utf-8")) if file.is_file() else {}


def find_preset(agent: str, choice: bool | str, env_id: str) -> tuple[str, dict[str, Any]]:
    """Return a preset's name and settings. `choice` is its name, True for the environment's, or False for none."""
    presets = presets_of(agent)
    if isinstance(choice, str) and choice not in presets:
        raise UsageError(
            f"{agent} has no preset {choice!r}; it has {', '.join(presets)}.{did_you_mean(choice, presets)}"
        )
    name = env_id if choice is True else choice
    return (name, presets[name]) if isinstance(name, str) and name in presets else ("", {})
