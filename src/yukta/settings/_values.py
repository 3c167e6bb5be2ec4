"""The types of settings, and how each is read from text or from a TOML value."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias, get_args, get_origin

import cattrs

from yukta.model import choose, quoted

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_BYTES = {"": 1, "b": 1} | {
    letter + ending: 1024**power
    for power, letter in enumerate("kmgt", start=1)
    for ending in ("b", "ib")
}
_QUANTITY = re.compile(r"\s*(\d{1,18}(?:\.\d{1,9})?)\s*([a-z]*)\s*")


def _quantity(value: object, units: Mapping[str, float], expected: str) -> float:
    match = _QUANTITY.fullmatch(str(value).lower())
    if match is None or (match[2] not in units and match[0].strip() != "0"):
        raise ValueError(f"expected {expected}, not {quoted(value)}")
    return float(match[1]) * units.get(match[2], 0)


def _duration(value: object) -> float:
    return _quantity(value, _SECONDS, "a duration with a unit, such as 500ms, 45s, 5m, 2h or 30d")


def _size(value: object) -> int:
    size = int(_quantity(value, _BYTES, "a size such as 4096, 512KB, 64MB or 10GB"))
    if size == 0:
        raise ValueError("expected a size above zero")
    return size


def _number(value: object) -> float:
    return _quantity(value, {"": 1}, "a number, 0 or more")


def _whole_number(lowest: int, highest: int | None = None) -> Callable[[object], int]:
    span = f"{lowest} or more" if highest is None else f"from {lowest} to {highest}"

    def parse(value: object) -> int:
        digits = str(value).strip()
        if digits.isdecimal() and lowest <= int(digits) <= (highest or int(digits)):
            return int(digits)
        raise ValueError(f"expected a whole number, {span}, not {quoted(value)}")

    return parse


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | int | float | Path):
        return str(value)
    raise ValueError(f"expected text, not {quoted(value)}")


def _filled_text(value: object) -> str:
    if text := _text(value).strip():
        return text
    raise ValueError("must not be empty")


Duration: TypeAlias = Annotated[float, _duration]  # Seconds.
Size: TypeAlias = Annotated[int, _size]  # Bytes.
Port: TypeAlias = Annotated[int, _whole_number(0, 65_535)]
Positive: TypeAlias = Annotated[int, _whole_number(1)]
AnyText: TypeAlias = Annotated[str, _text]

_PLAIN: dict[type, Callable[[object], object]] = {
    str: _filled_text,
    int: _whole_number(0),
    float: _number,
    bool: lambda value: choose(_text(value), {"true": True, "false": False}),
    Path: lambda value: Path(_filled_text(value)).expanduser(),
}


def _read_tuple(value: Any, annotation: Any) -> tuple[Any, ...]:
    if isinstance(value, str):
        value = [part for part in value.split(",") if part.strip()]
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        raise ValueError(f"expected a list, not {quoted(value)}")
    items = converter.structure(value, dict[Any, get_args(annotation)[0]])  # type: ignore[misc,valid-type]
    return tuple(items[index] for index in sorted(items))


def _read_optional(value: Any, annotation: Any) -> Any:
    # An empty variable is how shells and container files say "unset".
    return None if value == "" else converter.structure(value, get_args(annotation)[0])


converter = cattrs.Converter()
converter.register_structure_hook_func(
    lambda annotation: get_origin(annotation) is Literal,
    lambda value, annotation: choose(value, {word: word for word in get_args(annotation)}),
)
converter.register_structure_hook_func(
    lambda annotation: get_origin(annotation) is Annotated,
    lambda value, annotation: get_args(annotation)[1](value),
)
converter.register_structure_hook_func(
    lambda annotation: get_origin(annotation) is tuple, _read_tuple
)
for _type, _parse in _PLAIN.items():
    converter.register_structure_hook(_type, lambda value, _, parse=_parse: parse(value))
    converter.register_structure_hook(_type | None, _read_optional)
for _alias in (Duration, Size, Port, Positive):
    converter.register_structure_hook(_alias | None, _read_optional)
