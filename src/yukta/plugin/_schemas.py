"""An options class as others see it: as a JSON Schema, and as entries of the catalogue."""

from datetime import timedelta
from enum import Enum
from typing import Any

import attrs
import msgspec

from yukta.expressions import Expression, Fillable, Text
from yukta.model import Json, JsonObject

from . import _forms as forms
from ._options import Declared, declared_options

# JSON Schema's names for `at_least`, `at_most` and `above`, by the type that they bound.
_NUMBER_BOUNDS = {"at_least": "minimum", "at_most": "maximum", "above": "exclusiveMinimum"}
_LENGTH_BOUNDS = {forms.LIST: "Items", forms.MAP: "Properties"}


def options_schema(cls: type) -> JsonObject:
    """The JSON Schema of a `config` with these options."""
    return _schema(cls, ())


def describe_options(cls: type) -> list[JsonObject]:
    """Each option's `name`, `type`, `required`, `defaultValue`, `options` and `description`."""
    return [_describe(declared) for declared in declared_options(cls).values()]


def _describe(declared: Declared) -> JsonObject:
    main = next(
        alternative
        for alternative in forms.alternatives(declared.annotation)
        if forms.form_of(alternative) is not forms.NULL
    )
    form = forms.form_of(main)
    return {
        "name": declared.key,
        "type": "SECRET" if declared.notes.secret else form.catalogue_name,
        "required": declared.required,
        "defaultValue": _default(declared),
        "options": list(forms.choices_of(main)) if form is forms.CHOICE else [],
        "description": declared.notes.doc,
    }


def _schema(annotation: Any, within: tuple[type, ...]) -> JsonObject:
    if len(alternatives := forms.alternatives(annotation)) > 1:
        return {"anyOf": [_schema(alternative, within) for alternative in alternatives]}
    form = forms.form_of(annotation)
    if form in (forms.JSON, forms.FILLABLE):
        return {}
    first, *others = form.json_types
    schema: JsonObject = {"type": [first, *others] if others else first}
    if form is forms.CHOICE:
        schema["enum"] = list(forms.choices_of(annotation))
    elif form is forms.LIST:
        schema["items"] = _schema(forms.item_type(annotation), within)
    elif form is forms.MAP:
        schema["additionalProperties"] = _schema(forms.item_type(annotation), within)
    elif form is forms.RECORD and annotation not in within:  # A class may contain itself.
        declared = declared_options(annotation)
        inside = (*within, annotation)
        schema["properties"] = {key: _property(each, inside) for key, each in declared.items()}
        schema["required"] = [key for key, each in declared.items() if each.required]
        schema["additionalProperties"] = False
    return schema


def _property(declared: Declared, within: tuple[type, ...]) -> JsonObject:
    keywords = {
        "description": declared.notes.doc or None,
        "default": _default(declared),
        "writeOnly": declared.notes.secret or None,
    }
    notes = declared.notes
    for form in map(forms.form_of, forms.alternatives(declared.annotation)):
        if counted := _LENGTH_BOUNDS.get(form):
            keywords[f"min{counted}"] = notes.at_least if notes.above is None else notes.above + 1
            keywords[f"max{counted}"] = notes.at_most
        elif {"number", "integer"}.intersection(form.json_types):
            keywords |= {keyword: getattr(notes, name) for name, keyword in _NUMBER_BOUNDS.items()}
    given = {keyword: value for keyword, value in keywords.items() if value is not None}
    return _schema(declared.annotation, within) | given


def _default(declared: Declared) -> Json:
    default: Any = declared.field.default
    if declared.required or declared.notes.secret:
        return None
    if isinstance(default, attrs.Factory):  # type: ignore[arg-type]
        return None if default.takes_self else _as_written(default.factory())
    return _as_written(default)


def _as_written(value: Any) -> Json:
    """The JSON that an option's value is built from."""
    match value:
        case Expression():
            return value.text
        case Text() | Fillable():
            return value.source
        case Enum():
            return forms.word_for(value)
        case timedelta():
            return msgspec.to_builtins(value)
        case list() | tuple():
            return [_as_written(item) for item in value]
        case dict():
            return {_as_written(key): _as_written(item) for key, item in value.items()}
    if attrs.has(value.__class__):
        declared = declared_options(value.__class__).values()
        return {each.key: _as_written(getattr(value, each.field.name)) for each in declared}
    return value
