"""The types of settings, and how each is read from text or from a TOML value."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from types import GenericAlias, UnionType
from typing import Annotated, Any, Literal, TypeAlias, Union, get_args, get_origin

import cattrs

from yukta.model import choose, quoted

from ._cores import usable_cores

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_BYTES = {"": 1, "b": 1} | {
    letter + ending: 1024**power
    for power, letter in enumerate("kmgt", start=1)
    for ending in ("b", "ib")
}
_MOST_PROCESSES = 256
_QUANTITY = re.compile(r"\s*(\d{1,18}(?:\.\d{1,9})?)\s*([a-z]*)\s*")


def _quantity(value: object, units: Mapping[str, float], expected: str) -> float:
    match = _QUANTITY.fullmatch(str(value).lower())
    if match is None or (match[2] not in units and match[0].strip() != "0"):
        raise ValueError(f"expected {expected}, not {quoted(value)}")
    return float(match[1]) * units.get(match[2], 0)


def parse_duration(value: object) -> float:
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


def _processes(value: object) -> int:
    if str(value).strip().lower() == "auto":
        return min(usable_cores(), _MOST_PROCESSES)
    try:
        return _whole_number(1, _MOST_PROCESSES)(value)
    except ValueError:
        expected = f"auto or a whole number from 1 to {_MOST_PROCESSES}"
        raise ValueError(f"expected {expected}, not {quoted(value)}") from None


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


def _key(value: object) -> str:
    key = _filled_text(value)
    if key.lower().startswith("sha256:") and not re.fullmatch(r"sha256:[0-9a-f]{64}", key.lower()):
        raise ValueError("expected 64 hex digits after sha256:")
    return key


def _pattern(value: object) -> str:
    import re2

    pattern, options = _text(value), re2.Options()
    options.log_errors = False
    # Both halves of `\d{3,4}` are valid patterns, and neither matches what was meant.
    if not pattern or re.search(r"(?<!\\)\{\d+$", pattern):
        raise ValueError("is empty or cut at a comma; give it as key[0], or in a TOML array")
    try:
        re2.compile(pattern, options)
    except re2.error:
        raise ValueError(f"expected an RE2 regular expression, not {quoted(value)}") from None
    return pattern


Pattern: TypeAlias = Annotated[str, _pattern]
Key: TypeAlias = Annotated[str, _key]
Duration: TypeAlias = Annotated[float, parse_duration]  # Seconds.
Size: TypeAlias = Annotated[int, _size]  # Bytes.
Port: TypeAlias = Annotated[int, _whole_number(0, 65_535)]
Positive: TypeAlias = Annotated[int, _whole_number(1)]
Processes: TypeAlias = Annotated[int, _processes]
AnyText: TypeAlias = Annotated[str, _text]

_PLAIN: dict[type, Callable[[object], object]] = {
    str: _filled_text,
    int: _whole_number(0),
    float: _number,
    bool: lambda value: choose(_text(value), {"true": True, "false": False}),
    Path: lambda value: Path(_filled_text(value)).expanduser(),
}


def without_none(annotation: Any) -> Any:
    """`X`, given `X` or `X | None`."""
    is_union = get_origin(annotation) in (Union, UnionType)
    return get_args(annotation)[0] if is_union else annotation


def _read_plain(value: object, annotation: Any) -> object:
    return _PLAIN[annotation](value)


def _read_annotated(value: object, annotation: Any) -> object:
    return get_args(annotation)[1](value)


def _read_literal(value: object, annotation: Any) -> object:
    return choose(value, {word: word for word in get_args(annotation)})


def _read_tuple(value: object, annotation: Any) -> object:
    if isinstance(value, str):
        value = [part for part in value.split(",") if part.strip()]
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        raise ValueError(f"expected a list, not {quoted(value)}")
    by_index: Any = GenericAlias(dict, (Any, get_args(annotation)[0]))
    items = converter.structure(value, by_index)
    return tuple(items[index] for index in sorted(items))


def _read_optional(value: object, annotation: Any) -> object:
    # An empty variable is how shells and container files say "unset".
    return None if value == "" else converter.structure(value, without_none(annotation))


def _make_converter() -> cattrs.Converter:
    by_origin: dict[object, Callable[[object, Any], object]] = {
        Annotated: _read_annotated,
        Literal: _read_literal,
        tuple: _read_tuple,
        Union: _read_optional,
        UnionType: _read_optional,
    }
    made = cattrs.Converter()
    made.register_structure_hook_factory(
        lambda annotation: get_origin(annotation) in by_origin,
        lambda annotation: by_origin[get_origin(annotation)],
    )
    for plain in _PLAIN:
        made.register_structure_hook(plain, _read_plain)
    return made


converter = _make_converter()
