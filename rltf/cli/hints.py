"""Commands to print for the user to paste, and other advice."""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from rltf.agents import Agent
from rltf.agents.core.setup import agent_name
from rltf.envs.names import module_of


def command_line(*words: str) -> str:
    """Return an rltf command that works in the user's shell, whether or not the virtual environment is active."""
    found = shutil.which("rltf")
    on_path = found is not None and Path(found).parent == Path(sys.executable).parent
    python = sys.executable
    with contextlib.suppress(ValueError):  # On Windows, no relative path leads to another drive.
        python = min(python, os.path.relpath(python), key=len)
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return join([*(["rltf"] if on_path else [python, "-m", "rltf"]), *words])


def import_flags(agent: Agent) -> list[str]:
    """Return the --import flags that a later command on this agent's run needs to load the user's modules."""
    modules = dict.fromkeys(filter(None, [module_of(agent_name(type(agent))), *agent.setup.modules()]))
    return [word for module in modules for word in ("--import", module)]


def describe_preset(agent: Agent) -> str:
    return f"preset {agent.setup.preset}" if agent.setup.preset else "no preset"
