"""Builds command-line flags from the declared settings. Values stay text until the config validates them."""

import argparse
import inspect
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NoReturn

from pydantic.fields import FieldInfo

from rltf.agents import AGENTS
from rltf.errors import UsageError, did_you_mean, flag
from rltf.runs.saved_run import SavedRun
from rltf.settings import Settings


class Parser(argparse.ArgumentParser):
    """A parser that returns only the flags that were typed, so that the others can come from a preset or a file."""

    def __init__(self, prog: str, usage: str, description: str | None) -> None:
        super().__init__(prog, f"{prog} {usage}", description, allow_abbrev=False, argument_default=argparse.SUPPRESS)

    def add_settings(self, config_type: type[Settings], without: Sequence[str] = ()) -> None:
        for title, fields in groups_of(config_type):
            group = self.add_argument_group(title)
            for name, field in fields.items():
                if name not in without:
                    group.add_argument(flag(name), dest=name, help=_help(field), **value_form(field))

    def typed(self, arguments: Sequence[str]) -> dict[str, Any]:
        values, unknown = self.parse_known_args(arguments)
        if unknown:
            word = unknown[0].partition("=")[0]
            if not word.startswith("--"):
                raise UsageError(f"unexpected argument {unknown[0]!r}; see {self.prog} --help")
            raise UsageError(f"there is no flag {word}.{did_you_mean(word, self._option_string_actions)}")
        return vars(values)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see {self.prog} --help")


def groups_of(config_type: type[Settings]) -> list[tuple[str, dict[str, FieldInfo]]]:
    """Group the settings by the class that declares them. The first line of its docstring is the group's title."""
    remaining, groups = dict(config_type.model_fields), []
    for declarer in reversed(config_type.__mro__):
        if names := [name for name in inspect.get_annotations(declarer) if name in remaining]:
            title = (declarer.__doc__ or declarer.__name__).splitlines()[0]
            groups.append((title, {name: remaining.pop(name) for name in names}))
    return groups


def value_form(field: FieldInfo) -> dict[str, Any]:
    """Return the keywords of `add_argument` that suit a setting's type."""
    kind = field.annotation
    if kind is bool:
        return {"action": argparse.BooleanOptionalAction}
    if typing.get_origin(kind) is Literal:
        return {"metavar": "|".join(typing.get_args(kind))}
    if typing.get_origin(kind) is tuple:
        if typing.get_args(kind)[0] is str:
            return {"nargs": "+", "action": "extend", "metavar": "NAME"}
        return {"nargs": "*", "metavar": "N"}
    return {"metavar": "JSON" if typing.get_origin(kind) is dict else {int: "N", str: "NAME"}.get(kind, "X")}  # type: ignore[arg-type]


def _help(field: FieldInfo) -> str:
    default = " ".join(map(str, field.default)) if isinstance(field.default, tuple) else field.default
    return ((field.description or "") + ("" if default in ("", {}) else f" (default: {default})")).replace("%", "%%")


def split_agent(command: str, arguments: Sequence[str]) -> tuple[str, list[str]] | None:
    """Return the agent's name and the flags after it. If help was asked for instead, print it and return None."""
    name, *rest = arguments or [""]
    agents = f"AGENT is {', '.join(AGENTS)}, or your own module:Class"
    if name in ("-h", "--help"):
        print(
            f"usage: rltf {command} AGENT --env ID [flags]\n\n{agents}.\nrltf {command} AGENT --help lists the flags."
        )
        return None
    if not name or name.startswith("-"):
        raise UsageError(f"write rltf {command} AGENT --env ID, where {agents}")
    return name, rest


def add_preset_flags(parser: Parser) -> None:
    parser.add_argument("--config", metavar="FILE", help="a TOML file of settings, such as a run's config.toml")
    parser.add_argument("--preset", metavar="NAME", help="start from this preset instead of the environment's")
    parser.add_argument("--no-preset", dest="preset", action="store_false", help="start from the defaults alone")


def add_run_flags(parser: Parser) -> None:
    parser.add_argument("directory", metavar="DIR", help="the run's directory")
    parser.add_argument("--best", action="store_true", default=False, help="take the best checkpoint, not the newest")


def take_run(flags: dict[str, Any]) -> SavedRun:
    """Pop the flags of `add_run_flags`, and open the run that they name, for acting only."""
    return SavedRun(flags.pop("directory"), best=flags.pop("best"), acting_only=True)


def user_path(text: str) -> Path:
    return Path(text).expanduser()
