"""How a parameter is declared, checked and changed by name."""

import difflib
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import Any, TypeVar, cast, get_args, get_type_hints

from mcl_py.errors import ParameterError

log = logging.getLogger(__name__)

AUTO = "auto"  # how a default of None, which is derived from the map or the robot, is written
P = TypeVar("P", bound="Parameters")


def declare_param(
    default: Any,
    help: str,
    unit: str = "",
    *,
    low: float = -math.inf,
    high: float = math.inf,
    choices: tuple[str, ...] = (),
    aliases: Mapping[str, str] | None = None,
    name: str = "",
    repair: bool = False,
) -> Any:
    """A dataclass field that is a parameter.

    `aliases` are other spellings of `choices`. `name` is for public names that are not identifiers. With `repair`, a
    start-up value that is under `low` or is not a choice returns to the default, as in Nav2.
    """
    details = {"help": help, "unit": unit, "low": low, "high": high, "choices": choices, "name": name}
    return field(default=default, metadata=details | {"aliases": aliases or {}, "repair": repair})


@dataclass(frozen=True)
class ParameterSpec:
    """All that is known of one parameter."""

    name: str
    attribute: str
    kind: type
    default: Any
    help: str
    unit: str
    low: float
    high: float
    choices: tuple[str, ...]
    aliases: Mapping[str, str]
    repair: bool

    def parse_value(self, value: Any) -> Any:
        """The value in its proper type, from any fair spelling: `1` for a float, `"1e-3"`, `"True"`, `"auto"`."""
        text = str(value).strip()
        if self.default is None and (value is None or text.lower() == AUTO):
            return None
        if self.kind is bool:
            return self._choose(text, ("true", "false")) == "true"
        if self.kind is str:
            if not isinstance(value, str):
                raise self.create_error(value, "text")
            return self._choose(text, self.choices) if self.choices else value
        return self._number(text)

    def repair_value(self, value: Any) -> Any:
        """The value, or the default in its place if that is allowed at start-up."""
        if not self.repair:
            return value
        try:
            return self.parse_value(value)
        except ParameterError as error:
            if not (self.choices or (isinstance(value, int | float) and value < self.low)):
                raise
            log.warning("%s. %s is used instead", error, self.default)
            return self.default

    def _choose(self, text: str, choices: tuple[str, ...]) -> str:
        for spelling, choice in [*zip(choices, choices, strict=True), *self.aliases.items()]:
            if spelling.lower() == text.lower():
                return choice
        raise self.create_error(text, f"one of {', '.join(choices)}")

    def _number(self, text: str) -> float:
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not math.isfinite(number) or (self.kind is int and not number.is_integer()):
            raise self.create_error(text, "a whole number" if self.kind is int else "a finite number, such as 0.5")
        if not self.low <= number <= self.high:
            raise self.create_error(text, f"at least {self.low:g}" if number < self.low else f"at most {self.high:g}")
        return int(number) if self.kind is int else number

    def create_error(self, value: Any, wanted: str) -> ParameterError:
        return ParameterError(f"parameter {self.name} cannot be {value!r}; make it {wanted}")


@dataclass(frozen=True)
class Parameters:
    """Base of the frozen dataclasses whose fields are made by `param`. An instance is always valid."""

    def __post_init__(self) -> None:
        for spec in self.get_specs().values():
            object.__setattr__(self, spec.attribute, spec.parse_value(getattr(self, spec.attribute)))

    @classmethod
    def get_specs(cls) -> dict[str, ParameterSpec]:
        """By public name."""
        return _specs(cast(type, cls))

    @classmethod
    def get_spec(cls, name: str) -> ParameterSpec:
        specs = cls.get_specs()
        if name not in specs:
            close = difflib.get_close_matches(str(name).lower(), specs, n=1)
            remedy = f"did you mean {close[0]}?" if close else "docs/parameters.md lists them all"
            raise ParameterError(f"there is no parameter {name!r}; {remedy}")
        return specs[name]

    def get_values(self) -> dict[str, Any]:
        """By public name, in a form that `updated` takes back."""
        found = {name: getattr(self, spec.attribute) for name, spec in self.get_specs().items()}
        return {name: AUTO if value is None else value for name, value in found.items()}

    def updated(self: P, changes: Mapping[str, Any]) -> P:
        """A copy with changes that are given by public name."""
        return replace(self, **{self.get_spec(name).attribute: value for name, value in changes.items()})

    def apply_startup_changes(self: P, changes: Mapping[str, Any]) -> P:
        """`updated`, with the repairs that Nav2 makes at start-up. Each is logged."""
        return self.updated({name: self.get_spec(name).repair_value(value) for name, value in changes.items()})


@cache
def _specs(owner: type) -> dict[str, ParameterSpec]:
    hints, specs = get_type_hints(owner), {}
    for entry in fields(owner):
        kind, *_ = get_args(hints[entry.name]) or [hints[entry.name]]
        details = {**entry.metadata, "name": entry.metadata["name"] or entry.name}
        specs[details["name"]] = ParameterSpec(attribute=entry.name, kind=kind, default=entry.default, **details)
    return specs
