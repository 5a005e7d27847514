"""The `rltf` command."""

from rltf.cli.main import main

__all__ = ["main"]
