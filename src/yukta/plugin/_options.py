"""How a node type declares its options: an attrs class, with a field for each."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, get_type_hints

import attrs

from yukta.model import YuktaError

# In any node's `config`, whatever options its type declares.
COMMON_KEYS = ("timeoutSeconds", "engine")


class OptionError(YuktaError, ValueError):
    """Raise it from `__attrs_post_init__` or `prepare` to refuse an option, named as in `config`.

    An `ExceptionGroup` of them refuses several at once.
    """

    def __init__(self, option_path: str, message: str) -> None:
        super().__init__(f"{option_path}: {message}" if option_path else message)
        self.option_path = option_path
        self.message = message


@attrs.frozen(kw_only=True)
class Notes:
    """What `option` says of a field, beyond what attrs knows."""

    doc: str = ""
    key: str | None = None
    secret: bool = False
    above: float | None = None
    at_least: float | None = None
    at_most: float | None = None


@attrs.frozen
class Declared:
    """One option of a class."""

    key: str
    annotation: Any
    field: "attrs.Attribute[Any]"
    notes: Notes

    @property
    def required(self) -> bool:
        return self.field.default is attrs.NOTHING


def option(
    default: Any = attrs.NOTHING,
    *,
    doc: str = "",
    factory: Callable[[], Any] | None = None,
    key: str | None = None,
    secret: bool = False,
    above: float | None = None,
    at_least: float | None = None,
    at_most: float | None = None,
) -> Any:
    """A field of an options class. Its `key` in `config` is by default its name in camelCase.

    The bounds apply to a number, to the seconds of a duration, or to the length of a list or map.
    """
    notes = Notes(doc=doc, key=key, secret=secret, above=above, at_least=at_least, at_most=at_most)
    return attrs.field(default=default, factory=factory, repr=not secret, metadata={Notes: notes})


@lru_cache(maxsize=1024)
def declared_options(cls: type) -> dict[str, Declared]:
    """A class's options by key. A field with `init=False` is none."""
    annotations = get_type_hints(cls)
    declared = {}
    for field in attrs.fields(cls):
        if field.init:
            notes = field.metadata.get(Notes, Notes())
            key = notes.key or re.sub(r"_(.?)", lambda match: match[1].upper(), field.alias)
            annotation = annotations.get(field.name, field.type or Any)
            declared[key] = Declared(key, annotation, field, notes)
    return declared
