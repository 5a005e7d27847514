"""Settings as a TOML file."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli_w

from rltf.errors import UsageError
from rltf.files import replacing


@dataclass(frozen=True)
class ConfigFile:
    settings: dict[str, Any]
    agent: str = ""  # the agent that the settings are for, if the file names one
    objects: list[str] = field(default_factory=list)  # keywords that were given Python objects, which no file can hold

    @classmethod
    def read(cls, path: Path, written: Mapping[str, Any] | None = None) -> "ConfigFile":
        """Read a config file. Keys may be spelled like flags, with hyphens.

        `written` holds the entries that the file had when it was saved. If it is cut off inside one, that is dropped.
        """
        try:
            table = tomllib.loads(_drop_truncated_entry(path.read_text(encoding="utf-8-sig"), written or {}))
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise UsageError(
                f"{path}: line {line} is not UTF-8 text, as TOML must be; save the file as UTF-8"
            ) from None
        except tomllib.TOMLDecodeError as error:
            raise UsageError(f"{path} is not valid TOML: {error}") from None
        settings: dict[str, Any] = {}
        for key, value in table.items():
            name = "imports" if key == "import" else key.replace("-", "_")
            if name in settings:
                raise UsageError(f"{path}: {name} is given twice")
            settings[name] = value
        agent, objects = settings.pop("agent", ""), settings.pop("objects", [])
        if not isinstance(agent, str) or not isinstance(objects, list):
            raise UsageError(f"{path}: agent must be a name, and objects a list of names")
        return cls(settings, agent, objects)

    def write(self, path: Path) -> None:
        header = {"agent": self.agent} | ({"objects": self.objects} if self.objects else {})
        with replacing(path) as file:
            file.write(tomli_w.dumps(header | self.settings).encode())


def _drop_truncated_entry(text: str, written: Mapping[str, Any]) -> str:
    start = max((found.start() for found in re.finditer(r"^\w", text, re.MULTILINE)), default=0)
    entries = [tomli_w.dumps({name: value}).rstrip() for name, value in written.items() if value is not None]
    truncated = text[start:] not in entries and any(entry.startswith(text[start:]) for entry in entries)
    return text[:start] if truncated else text
