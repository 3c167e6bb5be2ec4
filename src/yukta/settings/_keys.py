"""The keys that a settings class offers, and the ways of spelling each."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, get_args, get_origin

import attrs

from yukta.model import Steps

from ._values import without_none

INDEX = "[i]"
NAME = "<name>"

# One pattern fits both `api-keys[0].name` and `API_KEYS_0_NAME`.
_GAP = r"[._\-\[\]]+"
_WILDCARDS = {INDEX: r"(\d{1,9})\]?", NAME: r"(.+?)"}


@attrs.frozen(slots=False)
class Key:
    """A place that takes a value. `INDEX` and `NAME` among its parts are the user's to fill."""

    parts: tuple[str, ...]
    field: "attrs.Attribute[Any]"

    def __str__(self) -> str:
        return spell(self.parts)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        parts = (_WILDCARDS.get(part) or part.replace("_", _GAP) for part in self.parts)
        return re.compile(rf"(?:yukta[._])?{_GAP.join(parts)}", re.IGNORECASE)

    def match(self, name: str) -> Steps | None:
        """Where in the settings `name` points, if it spells this key."""
        if not (match := self._pattern.fullmatch(name)):
            return None
        filled = iter(match.groups())
        return tuple(
            int(next(filled)) if part == INDEX else next(filled) if part == NAME else part
            for part in self.parts
        )


def spell(steps: Steps) -> str:
    """`api-keys[0].name`."""
    dotted = ".".join(f"[{step}]" if isinstance(step, int) else step for step in steps)
    return dotted.replace(".[", "[").replace("_", "-")


def keys_of(section: type, parts: tuple[str, ...] = ()) -> Iterator[Key]:
    """Every key below a class, in the order declared."""
    for field in attrs.fields(section):
        yield from _keys_of_value(field.type, Key((*parts, field.name), field))


def _keys_of_value(annotation: Any, key: Key) -> Iterator[Key]:
    annotation = without_none(annotation)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if attrs.has(annotation):
        yield from keys_of(annotation, key.parts)
    elif origin is Mapping:
        yield from _keys_of_value(arguments[1], Key((*key.parts, NAME), key.field))
    elif origin is tuple:
        if not attrs.has(arguments[0]):
            yield key
        yield from _keys_of_value(arguments[0], Key((*key.parts, INDEX), key.field))
    else:
        yield key
