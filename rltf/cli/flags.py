"""Flags from the declarations of settings. Values stay text until the config checks them."""

import argparse
import typing
from collections.abc import Sequence
from typing import Any, Literal, NoReturn

from pydantic.fields import FieldInfo

from rltf.errors import UsageError, did_you_mean
from rltf.settings import Settings, flag


class Parser(argparse.ArgumentParser):
    """Gives only the flags that were typed, so that the others can come from a preset or a file."""

    def __init__(self, prog: str, usage: str, description: str | None) -> None:
        super().__init__(prog, f"{prog} {usage}", description, allow_abbrev=False, argument_default=argparse.SUPPRESS)

    def add_settings(self, config_type: type[Settings], without: Sequence[str] = ()) -> None:
        """A group of flags for each class that declares settings, titled by its docstring."""
        remaining = {name: field for name, field in config_type.model_fields.items() if name not in without}
        for declarer in reversed(config_type.__mro__):
            if names := [name for name in vars(declarer).get("__annotations__", ()) if name in remaining]:
                group = self.add_argument_group((declarer.__doc__ or declarer.__name__).splitlines()[0])
                for name in names:
                    field = remaining.pop(name)
                    group.add_argument(flag(name), dest=name, help=_help(field), **_form(field))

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


def _form(field: FieldInfo) -> dict[str, Any]:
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
