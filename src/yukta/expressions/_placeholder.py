"""One `${source:type:-fallback}`: reading what is written, and finding its value."""

import re
from collections.abc import Callable
from contextlib import suppress

from yukta.model import (
    NUMBER_TYPES,
    BadInput,
    Json,
    Message,
    Number,
    as_decimal,
    as_text,
    read_json,
    shorten,
)

from ._budget import MAX_DEPTH
from ._errors import MissingValue, ParseError, suggest
from ._numbers import bounded, to_number, truncated
from ._scope import Scope
from ._sources import IDS, MESSAGE_DATA, VARIABLES, Keys, Reader, secret
from ._values import kind_of

SECRET_PREFIX = "decrypted:"

_WORD = r"""[^\s.\[\]:{}()'"+*/%^?!=<>|&,]++"""
_KEY = re.compile(
    rf"""\.(?P<name>{_WORD}(?:[ ](?!-){_WORD})*+)
    | \[(?: (?P<index>[0-9]{{1,18}}) | '(?P<single>[^']*)' | "(?P<double>[^"]*)" )\]""",
    re.VERBOSE,
)
_ROOT = re.compile(rf"{SECRET_PREFIX}[^\s:]+|[^\s.\[:]*")
_MODIFIERS = re.compile(r"\s*(?::(?P<suffix>\w+)\s*)?(?::-(?P<fallback>.*))?", re.DOTALL)


def _as_number(value: Json) -> Number:
    number: Number = to_number(value) if type(value) is str else value
    if type(number) not in NUMBER_TYPES:
        raise ValueError
    return number


def _as_integer(value: Json) -> int:
    number = _as_number(value)
    if (whole := truncated(number)) != as_decimal(number):
        raise ValueError
    return whole


def _as_boolean(value: Json) -> bool:
    return bool(("false", "true").index(as_text(value).strip().lower()))


_CONVERSIONS: dict[str, Callable[[Json], Json]] = {
    **dict.fromkeys(("int", "integer", "long"), _as_integer),
    **dict.fromkeys(("double", "float"), lambda value: bounded(as_decimal(_as_number(value)))),
    **dict.fromkeys(("bool", "boolean"), _as_boolean),
    "string": as_text,
    "json": lambda value: value,
}


class Placeholder:
    """Made from the text between the braces, and the column of its `$`."""

    def __init__(self, body: str, column: int) -> None:
        self._written, self._column = "${" + shorten(body, 200) + "}", column
        root, keys, rest = _split_path(body.lstrip())
        self._read = self._reader(root, keys)
        self.reads_message = root in MESSAGE_DATA
        self.is_operators = root in VARIABLES or root.startswith(SECRET_PREFIX)
        self.suffix, fallback = self._modifiers(rest)
        self._convert = _CONVERSIONS[self.suffix or "json"]
        if fallback is not None and root.startswith(SECRET_PREFIX):
            raise self._refuse("A secret cannot have a fallback")
        self._has_fallback = fallback is not None
        self.needs_message = root in ("payload", "metadata", "message") and fallback is None
        self._fallback = None if fallback is None else self._convert_fallback(fallback)

    def value(self, message: Message | None, scope: Scope) -> Json:
        """The value as it was found, or as the suffix converts it."""
        value = self._read(message, scope)
        if value is None:
            if self._has_fallback:
                return self._fallback
            raise MissingValue(f"{self._written} has no value")
        if self.suffix is None:
            return value
        try:
            return self._convert(value)
        except (ValueError, OverflowError):
            shown = f" ({shorten(as_text(value))})" if self.reads_message else ""
            problem = f"{kind_of(value)}{shown} cannot be converted to {self.suffix}"
            raise BadInput(f"{self._written}: {problem}") from None

    def __str__(self) -> str:
        return self._written

    def _reader(self, root: str, keys: Keys) -> Reader:
        if len(keys) > MAX_DEPTH:
            raise self._refuse(f"More than {MAX_DEPTH} keys")
        name = ".".join(map(str, keys))
        if root in MESSAGE_DATA:
            return MESSAGE_DATA[root](keys)
        if root in VARIABLES and keys:
            return VARIABLES[root](name)
        if root.startswith(SECRET_PREFIX) and not keys:
            return secret(root.removeprefix(SECRET_PREFIX))
        if f"{root}.{name}" in IDS:
            return IDS[f"{root}.{name}"]
        tail = f".{name}" if keys else ""
        sources = [*(source + tail for source in (*MESSAGE_DATA, *VARIABLES)), *IDS]
        sources = [source for source in sources if source not in VARIABLES]
        listing = f"there are {', '.join([*MESSAGE_DATA, 'env.NAME', 'sys.name', *IDS])}"
        hint = suggest(root + tail, sources, f"{listing} and decrypted:name")
        raise self._refuse("Unknown source", f"{hint} ($${{ writes a literal ${{)")

    def _modifiers(self, text: str) -> tuple[str | None, str | None]:
        match = _MODIFIERS.fullmatch(text)
        if match is None:
            hint = "a placeholder holds a path and no operators; write ['a+b'] for an unusual key"
            raise self._refuse(f"Unexpected `{shorten(text.strip())}`", hint)
        suffix, fallback = match["suffix"], match["fallback"]
        if suffix is None and fallback is not None:
            before, colon, last = fallback.rpartition(":")
            if colon and last.lower() in _CONVERSIONS:
                suffix, fallback = last, before
        if suffix is not None and suffix.lower() not in _CONVERSIONS:
            hint = suggest(suffix, _CONVERSIONS, f"a fallback is written :-{shorten(suffix)}")
            raise self._refuse(f"Unknown type '{shorten(suffix)}'", hint)
        return suffix and suffix.lower(), fallback

    def _convert_fallback(self, text: str) -> Json:
        if self.suffix == "json":
            with suppress(ValueError):
                return read_json(text)
        try:
            return self._convert(text)
        except (ValueError, OverflowError):
            raise self._refuse(f"The fallback is not of type {self.suffix}") from None

    def _refuse(self, problem: str, hint: str = "") -> ParseError:
        return ParseError(f"{problem} in {self._written}", self._column, hint)


def _split_path(body: str) -> tuple[str, Keys, str]:
    """The source, the keys that follow it, and whatever is left."""
    root = _ROOT.findall(body)[0]
    keys: list[str | int] = []
    position = len(root)
    while match := _KEY.match(body, position):
        key = match[match.lastgroup or 0]
        keys.append(int(key) if match["index"] else key)
        position = match.end()
    return root, keys, body[position:]
