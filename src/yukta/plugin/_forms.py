"""The forms that an option can take, told from its annotation."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import attrs

from yukta.expressions import Expression, Fillable, Text

_ANY_JSON = ("string", "number", "boolean", "array", "object", "null")


@attrs.frozen(eq=False)
class Form:
    """A kind of value: its name in the catalogue, and the JSON types that it is written as."""

    catalogue_name: str
    json_types: tuple[str, ...]


STRING = Form("STRING", ("string",))
INTEGER = Form("NUMBER", ("integer",))
NUMBER = Form("NUMBER", ("number",))
BOOLEAN = Form("BOOLEAN", ("boolean",))
NULL = Form("STRING", ("null",))
DURATION = Form("STRING", ("string",))
CHOICE = Form("ENUM", ("string",))
EXPRESSION = Form("EXPRESSION", ("string",))
TEXT = Form("STRING", ("string", "number"))
FILLABLE = Form("MAP", _ANY_JSON)
JSON = Form("MAP", _ANY_JSON)
LIST = Form("LIST", ("array",))
MAP = Form("MAP", ("object",))
RECORD = Form("MAP", ("object",))

_FORMS: dict[Any, Form] = {
    str: STRING,
    int: INTEGER,
    float: NUMBER,
    bool: BOOLEAN,
    NoneType: NULL,
    timedelta: DURATION,
    Literal: CHOICE,
    Expression: EXPRESSION,
    Text: TEXT,
    Fillable: FILLABLE,
    Any: JSON,
    list: LIST,
    tuple: LIST,
    Sequence: LIST,
    dict: MAP,
    Mapping: MAP,
}


def form_of(annotation: Any) -> Form:
    """The form of an annotation that is not a union."""
    if form := _FORMS.get(get_origin(annotation) or annotation):
        return form
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return CHOICE
    if attrs.has(annotation):
        return RECORD
    raise TypeError(f"{annotation!r} cannot be the type of an option")


def alternatives(annotation: Any) -> tuple[Any, ...]:
    """The members of a union, or else the annotation alone."""
    is_union = get_origin(annotation) in (Union, UnionType)
    return get_args(annotation) if is_union else (annotation,)


def choices_of(annotation: Any) -> dict[str, Any]:
    """The words of a `Literal` or an enum, each with the value that it stands for."""
    return {word_for(choice): choice for choice in get_args(annotation) or annotation}


def word_for(choice: str | Enum) -> str:
    if isinstance(choice, Enum):
        return choice.value if isinstance(choice.value, str) else choice.name
    if not isinstance(choice, str):
        raise TypeError(f"A Literal of an option holds strings, not {choice!r}")
    return choice


def item_type(annotation: Any) -> Any:
    """What a list holds, or a map holds as values."""
    arguments = get_args(annotation) or (Any, Any)
    return arguments[1 if form_of(annotation) is MAP else 0]
