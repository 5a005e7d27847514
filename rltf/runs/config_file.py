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
    agent: str = ""  # the agent that they are for, if the file says
    objects: list[str] = field(default_factory=list)  # keywords that were given Python objects, which no file can hold

    @classmethod
    def read(cls, path: Path, written: Mapping[str, Any] | None = None) -> "ConfigFile":
        """Keys may be spelled like flags, with hyphens.

        `written` gives the entries that the file once had. If it ends in the middle of one, that entry is left out.
        """
        try:
            table = tomllib.loads(_without_torn_entry(path.read_text(encoding="utf-8-sig"), written or {}))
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
        with replacing(path) as file:
            file.write(
                tomli_w.dumps(
                    {"agent": self.agent} | ({"objects": self.objects} if self.objects else {}) | self.settings
                ).encode()
            )


def _without_torn_entry(text: str, written: Mapping[str, Any]) -> str:
    start = max((found.start() for found in re.finditer(r"^\w", text, re.MULTILINE)), default=0)
    entries = [tomli_w.dumps({name: value}).rstrip() for name, value in written.items() if value is not None]
    torn = text[start:] not in entries and any(entry.startswith(text[start:]) for entry in entries)
    return text[:start] if torn else text
