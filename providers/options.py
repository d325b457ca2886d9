"""The options that a kind declares, and the values that a user gave them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, cast

from .errors import ProviderError

OptionType = Literal["string", "number", "boolean", "list", "duration", "path"]

# The broker acts on these itself, for every kind.
BROKER_OPTIONS = ("lifetime", "grace")


@dataclass(frozen=True)
class Option:
    type: OptionType
    help: str
    default: Any = None
    choices: tuple[str, ...] = ()
    required: bool = False
    hours: tuple[float, float] | None = None  # The shortest and the longest, of a duration.

    def describe(self) -> dict[str, Any]:
        described: dict[str, Any] = {"type": self.type, "help": self.help}
        if self.choices:
            described["choices"] = list(self.choices)
        if self.required:
            described["required"] = True
        return described

    def accepts(self, value: object) -> bool:
        if self.type == "boolean":
            return isinstance(value, bool)
        if self.type in ("number", "duration"):
            return isinstance(value, int | float) and not isinstance(value, bool)
        if self.type == "list":
            return isinstance(value, list) and all(is_text(item) for item in value)
        return is_text(value)


def is_text(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value


class Options:
    """Checked values. One that was left out is its default, or else empty, zero or false."""

    def __init__(self, kind: str, declared: Mapping[str, Option], given: Mapping[str, Any]) -> None:
        self._values = {name: option.default for name, option in declared.items()}
        for name, value in given.items():
            option = declared.get(name)
            if option is None:
                if name in BROKER_OPTIONS:
                    continue
                raise ProviderError(f"{kind} has no option {name!r}; it has: {', '.join(declared)}")
            if not option.accepts(value):
                raise ProviderError(f"{kind}'s option {name} must be a {option.type}")
            if option.choices and value not in option.choices:
                choices = ", ".join(option.choices)
                raise ProviderError(f"{kind}'s option {name} must be one of: {choices}")
            if option.hours and not option.hours[0] <= value / 3600 <= option.hours[1]:
                least, most = option.hours
                raise ProviderError(f"{kind}'s option {name} must be from {least}h to {most}h")
            self._values[name] = value
        for name, option in declared.items():
            if option.required and self._values[name] in (None, "", []):
                raise ProviderError(f"{kind} needs the option {name}: {option.help}")

    def text(self, name: str) -> str:
        """A string or a path."""
        return cast(str, self._values[name] or "")

    def number(self, name: str) -> float:
        """A number, or a duration in seconds."""
        return cast(float, self._values[name] or 0)

    def flag(self, name: str) -> bool:
        return bool(self._values[name])

    def texts(self, name: str) -> list[str]:
        return list(self._values[name] or ())
