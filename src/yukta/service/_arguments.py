"""Reading a function's arguments from what a caller sent, as its annotations direct."""

import inspect
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import datetime
from enum import Enum
from functools import partial
from typing import Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

import msgspec

from yukta.model import Invalid, Json, Problem, choose, read_json

REQUIRED = inspect.Parameter.empty


class Parameter(NamedTuple):
    """One argument."""

    name: str
    annotation: Any
    default: Any
    holder: type[Any]  # A struct of this one field: msgspec studies any other type at each call.
    spell: Callable[[str], object] | None

    @classmethod
    def of(cls, name: str, annotation: Any, default: Any = REQUIRED) -> "Parameter":
        holder = msgspec.defstruct("Holder", [("value", annotation)], array_like=True)
        return cls(name, annotation, default, holder, _spelling(annotation))

    def read(self, value: Json, is_text: bool) -> object:
        """From JSON or, more leniently, from the text of a URL or a form."""
        if self.annotation is Any:
            with suppress(ValueError):
                return read_json(value) if is_text else value
            return value
        if self.spell and isinstance(value, str):
            value = self.spell(value)
        return msgspec.convert((value,), self.holder, strict=not is_text).value


def parameters_of(function: Callable[..., object]) -> dict[str, Parameter]:
    """By their camelCase names."""
    hints = get_type_hints(function, include_extras=True)
    return {
        _camel_case(name): Parameter.of(name, hints[name], parameter.default)
        for name, parameter in inspect.signature(function).parameters.items()
        if name != "call" and parameter.kind is not parameter.VAR_KEYWORD
    }


def read_arguments(
    parameters: Mapping[str, Parameter], values: Mapping[str, Json], texts: Collection[str] = ()
) -> dict[str, Any]:
    """Keyword arguments, or `Invalid` with every problem. The keys `texts` came as text."""
    arguments, problems = {}, []
    for key, parameter in parameters.items():
        if (value := values.get(key)) is not None:
            try:
                arguments[parameter.name] = parameter.read(value, key in texts)
            except ValueError as error:
                message, _, place = str(error).partition(" - at `$[0]")
                problems.append(Problem(key + place.rstrip("`"), message))
        elif parameter.default is REQUIRED:
            problems.append(Problem(key, "is required"))
    if problems:
        raise Invalid("Validation failed", problems)
    return arguments


def _spelling(annotation: Any) -> Callable[[str], object] | None:
    """Choices come in any case, and times in more forms than msgspec reads."""
    kind = next(iter(get_args(annotation)), annotation)
    if kind is datetime:
        return lambda text: datetime.fromisoformat(text.replace(" ", "+") if "T" in text else text)
    if isinstance(kind, type) and issubclass(kind, Enum):
        return partial(choose, choices=kind.__members__)
    if get_origin(kind) is Literal:
        return partial(choose, choices={word: word for word in get_args(kind)})
    return None


def _camel_case(name: str) -> str:
    first, *others = name.split("_")
    return first + "".join(map(str.capitalize, others))
