"""The `rltf` command."""

from rltf.cli.main import main
