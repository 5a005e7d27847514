"""How a setting is declared. Its flag, config key, Python keyword and help all come from that one declaration."""

import copy
import json
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, ValidationError

from rltf.errors import UsageError, did_you_mean, label
from rltf.schedules import as_schedule

Fixed = Literal["network", "run", "inherited"]
S = TypeVar("S", bound="Settings")


def setting(
    default: Any,
    help: str,
    *,
    fixed: Fixed | None = None,
    needs: dict[str, list[Any]] | None = None,
    sizes: Literal["width", "factor"] | None = None,
    **limits: Any,
) -> Any:
    """Declare a field of a `Settings` class. `limits` are pydantic's: ge, gt, le, lt, min_length.

    A setting that is `fixed` by the "run" or the "network" cannot change when the run is resumed. `load_model` copies
    those of the "network", and the "inherited" ones, which the user may still change.
    `needs` gives the values that other settings must have for this one to take effect.
    `sizes` marks a setting that is a layer's width or a factor in a network's size, for the memory check.
    """
    facts: Any = {"fixed": fixed, "needs": needs or {}, "sizes": sizes}
    return Field(default, description=help, json_schema_extra=facts, **limits)


class Settings(BaseModel):
    """A frozen, validated group of settings."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True, validate_default=True)

    @classmethod
    def check(cls, values: Mapping[str, Any], origins: Mapping[str, str] | None = None) -> Self:
        """Build from numbers or text, or raise a UsageError that names the setting and the file that it came from."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
        if not problem["loc"]:
            raise UsageError(reason)
        name = str(problem["loc"][0])
        origin = f"{origins[name]}: " if origins and name in origins else ""
        if name not in cls.model_fields:
            raise UsageError(f"{origin}there is no setting {name!r}.{did_you_mean(name, cls.model_fields)}")
        raise UsageError(f"{origin}{label(name)} cannot be {values.get(name)!r}: {reason}")

    def refuse_ignored(self, names: Iterable[str]) -> None:
        """Refuse any of these settings that would have no effect, given the values of the others."""
        for name in names:
            for other, values in self.needs_of(name).items():
                if getattr(self, other) not in values:
                    raise UsageError(f"{label(name)} has no effect while {label(other)} is {getattr(self, other)}")

    @classmethod
    def needs_of(cls, name: str) -> dict[str, list[Any]]:
        return cls._declared(name).get("needs", {})

    @classmethod
    def fixed_by(cls, *kinds: Fixed) -> list[str]:
        return [name for name in cls.model_fields if cls._declared(name).get("fixed") in kinds]

    @classmethod
    def sizing(cls, *kinds: str) -> tuple[str, ...]:
        return tuple(name for name in cls.model_fields if cls._declared(name).get("sizes") in kinds)

    @classmethod
    def _declared(cls, name: str) -> Any:
        """Return the `fixed`, `needs` and `sizes` that `setting` was given. A plain pydantic field has none."""
        return cls.model_fields[name].json_schema_extra or {}


def with_defaults(**defaults: Any) -> Callable[[type[S]], type[S]]:
    """A class decorator that changes the defaults of inherited settings, without declaring them again."""

    def change(settings: type[S]) -> type[S]:
        for name, default in defaults.items():
            field = copy.copy(settings.model_fields[name])
            field.default = default
            settings.model_fields[name] = field
        return settings

    return change


def _count(value: Any) -> int:
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        raise ValueError("should be a whole number, written like 100000, 100_000 or 1e5") from None
    if not number.is_finite() or number != number.to_integral_value():
        raise ValueError("should be a whole number")
    if abs(number) >= 2**63:
        raise ValueError("should be less than 2^63")
    return int(number)


def check_count(name: str, value: Any, least: int) -> int:
    """Validate an argument as a `Count` setting is validated, and return it as an int."""
    try:
        if (count := _count(value)) < least:
            raise ValueError(f"should be at least {least}")
    except ValueError as error:
        raise UsageError(f"{name} cannot be {value!r}: {error}") from None
    return count


def _schedule(value: Any) -> float | str:
    if isinstance(value, bool) or not (isinstance(value, str) or hasattr(value, "__float__")):
        raise ValueError("should be a number, or a text such as linear:1e-3:1e-5")
    as_schedule(value, steps=1)
    return value if ":" in str(value) else float(value)


def parse_json_object(value: Any) -> Any:
    try:
        return json.loads(value if isinstance(value, str) else json.dumps(value))
    except (TypeError, json.JSONDecodeError) as error:
        raise ValueError(f'should be JSON such as {{"g": 9.8}} ({error})') from None


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


def _interval(ends: tuple[float, ...]) -> tuple[float, ...]:
    if ends and (len(ends) != 2 or ends[0] >= ends[1]):
        raise ValueError("should be two numbers, the lower first")
    return ends


Count = Annotated[int, BeforeValidator(_count)]
Widths = Annotated[tuple[Annotated[Count, Field(ge=1)], ...], BeforeValidator(_listed)]
Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Interval = Annotated[tuple[float, ...], AfterValidator(_interval)]
Scheduled = Annotated[float | str, BeforeValidator(_schedule)]
# Written as JSON text, because TOML has no null.
Keywords = Annotated[dict[str, Any], BeforeValidator(parse_json_object), PlainSerializer(lambda x: json.dumps(x))]
