"""Builds an options object from JSON. Nothing is coerced, and every problem is reported."""

import operator
import sys
from collections.abc import Callable, Collection, Iterator
from datetime import timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache, partial
from typing import Any, TypeVar, get_origin

import cattrs
import msgspec
from cattrs.cols import list_structure_factory, mapping_structure_factory
from cattrs.gen import make_dict_structure_fn, override

from yukta.expressions import Expression, Fillable, Text
from yukta.model import (
    NUMBER_TYPES,
    Invalid,
    Json,
    JsonObject,
    Problem,
    YuktaError,
    as_text,
    choose,
    did_you_mean,
    extend_path,
    quoted,
)
from yukta.settings import Settings, faults

from . import _forms as forms
from ._options import Declared, Notes, OptionError, declared_options

Options = TypeVar("Options")
Hook = Callable[[Json, Any], Any]

_MOST_UNKNOWN_KEYS = 100  # Each costs a search for what was meant.

_JSON_TYPES: dict[str, tuple[str, Callable[[Json], bool]]] = {
    "string": ("text", lambda value: isinstance(value, str)),
    "number": ("a number", lambda value: _is_number(value)),
    "integer": ("a whole number", lambda value: _is_number(value) and value == int(value)),
    "boolean": ("true or false", lambda value: isinstance(value, bool)),
    "array": ("a list", lambda value: isinstance(value, list)),
    "object": ("an object", lambda value: isinstance(value, dict)),
    "null": ("null", lambda value: value is None),
}


def structure_options(
    cls: type[Options], config: JsonObject, settings: Settings, other_keys: Collection[str] = ()
) -> Options:
    """Raises `Invalid`, with paths that start inside `config`. `other_keys` are passed over."""
    options: Options = _builder(settings.spel.max_length).record(config, cls, other_keys)
    return options


def problems_in(error: Exception, path: str = "") -> Iterator[Problem]:
    """The problems that an error, or a group of errors, reports of the value at `path`."""
    for steps, fault in faults(error):
        place = extend_path(path, *steps)
        if isinstance(fault, Invalid):
            problems = fault.problems or [Problem("", fault.summary)]
        elif isinstance(fault, OptionError):
            problems = [Problem(fault.option_path, fault.message)]
        elif isinstance(fault, ValueError | YuktaError):
            # The validators of attrs pass the field and the value after the message.
            problems = [Problem("", str(fault.args[0] if len(fault.args) > 1 else fault))]
        else:
            problems = [Problem("", f"{type(fault).__name__}: {fault}")]
        for problem in problems:
            dot = "." if place and problem.path[:1] not in ("", "[") else ""
            yield Problem(place + dot + problem.path, problem.message)


class _Builder:
    """A cattrs converter in which every value must first be of the JSON type its form takes."""

    def __init__(self, max_expression_length: int) -> None:
        self._converter = cattrs.Converter(use_alias=False)
        self._converter.register_structure_hook_func(lambda _: True, self.build)
        for lenient_by_default in (str, int, float, bool, Enum):
            self._converter.register_structure_hook(lenient_by_default, self.build)
        self._generated = lru_cache(maxsize=1024)(self._generate)
        self._hooks: dict[forms.Form, Hook] = {
            forms.INTEGER: lambda value, _: int(value),
            forms.NUMBER: lambda value, _: float(value) if type(value) is Decimal else value,
            forms.DURATION: lambda value, _: _duration(value),
            forms.CHOICE: lambda value, annotation: choose(value, forms.choices_of(annotation)),
            forms.EXPRESSION: lambda value, _: Expression(value, max_length=max_expression_length),
            forms.TEXT: lambda value, _: Text(as_text(value)),
            forms.FILLABLE: lambda value, _: Fillable(value),
            forms.LIST: self._list,
            forms.MAP: lambda value, annotation: self._generated(annotation)(value, annotation),
            forms.RECORD: self.record,
        }

    def build(self, value: Json, annotation: Any) -> Any:
        if type(value) is Decimal and {str, float} <= set(forms.alternatives(annotation)):
            return as_text(value)  # Of the two, only text has room for its digits.
        *preferred, last = _candidates(value, annotation)
        for candidate in preferred:
            try:
                return self._build_as(value, candidate)
            except (ValueError, YuktaError, ExceptionGroup):
                continue
        return self._build_as(value, last)

    def _build_as(self, value: Json, annotation: Any) -> Any:
        hook = self._hooks.get(forms.form_of(annotation))
        return value if hook is None else hook(value, annotation)

    def _list(self, value: list[Json], annotation: Any) -> Any:
        items = self._generated(annotation)(value, annotation)
        return items if (get_origin(annotation) or annotation) is list else tuple(items)

    def record(self, value: JsonObject, cls: type, other_keys: Collection[str] = ()) -> Any:
        declared = declared_options(cls)
        known = list(dict.fromkeys([*declared, *other_keys]))
        unknown = [key for key in value if key not in known]
        problems = [_unknown(key, known) for key in unknown[:_MOST_UNKNOWN_KEYS]]
        try:
            record = self._generated(cls)(value, cls)
        except cattrs.ClassValidationError as group:
            problems += _field_problems(group, value, declared)
        if problems:
            raise Invalid("The options are invalid", problems)
        return record

    def _generate(self, annotation: Any) -> Any:
        form = forms.form_of(annotation)
        if form is forms.LIST:
            items = forms.item_type(annotation)
            return list_structure_factory(list[items], self._converter)  # type: ignore[valid-type]
        if form is forms.MAP:
            return mapping_structure_factory(annotation, self._converter)
        overrides: dict[str, Any] = {
            declared.field.name: override(rename=key, struct_hook=partial(self._field, declared))
            for key, declared in declared_options(annotation).items()
        }
        return make_dict_structure_fn(annotation, self._converter, **overrides)

    def _field(self, declared: Declared, value: Json, _: Any) -> Any:
        try:
            built = self.build(value, declared.annotation)
            _check_bounds(built if isinstance(built, timedelta) else value, declared.notes)
        except Exception as error:
            path = extend_path("", declared.key)
            if declared.notes.secret:
                raise _FieldFailed([Problem(path, "is malformed (the value is secret)")]) from None
            raise _FieldFailed(list(problems_in(error, path))) from None
        return built


class _FieldFailed(Exception):
    """Carries problems that are already placed under a key, where cattrs would name the field."""

    def __init__(self, problems: list[Problem]) -> None:
        self.problems = problems


_builder = lru_cache(maxsize=8)(_Builder)


def _field_problems(
    group: cattrs.ClassValidationError, value: JsonObject, declared: dict[str, Declared]
) -> Iterator[Problem]:
    missing = [key for key, option in declared.items() if option.required and key not in value]
    yield from (Problem(extend_path("", key), "is required") for key in missing)
    for error in group.exceptions:
        if isinstance(error, _FieldFailed):
            yield from error.problems
        elif not missing:  # The class's own checks run only when no field is at fault.
            yield from problems_in(error)


def _unknown(key: str, known: list[str]) -> Problem:
    otherwise = f"; expected one of {', '.join(known)}" if known else ""
    hint = did_you_mean(key, known) or otherwise
    return Problem(extend_path("", key), f"unknown key {quoted(key)}{hint}")


def _candidates(value: Json, annotation: Any) -> list[Any]:
    """The alternatives that the value's JSON type fits, the most particular first."""
    accepted = {each: forms.form_of(each).json_types for each in forms.alternatives(annotation)}
    fitting = [
        alternative
        for alternative, json_types in accepted.items()
        if len(json_types) == len(forms.JSON.json_types)
        or any(_JSON_TYPES[name][1](value) for name in json_types)
    ]
    if fitting:
        return sorted(fitting, key=lambda alternative: len(accepted[alternative]))
    expected = dict.fromkeys(map(_describe, accepted))
    expected.pop("null", None)
    raise ValueError(f"expected {' or '.join(expected)}, not {quoted(value)}")


def _describe(annotation: Any) -> str:
    form = forms.form_of(annotation)
    if form is forms.CHOICE:
        return f"one of {', '.join(forms.choices_of(annotation))}"
    if form is forms.EXPRESSION:
        return "an expression, written as text"
    return _JSON_TYPES[form.json_types[0]][0]


def _is_number(value: Json) -> bool:
    return type(value) in NUMBER_TYPES and -sys.float_info.max <= value <= sys.float_info.max


def _duration(text: str) -> timedelta:
    try:
        duration = msgspec.convert(text, timedelta)
    except msgspec.ValidationError:
        duration = None
    if duration is None or duration < timedelta():
        raise ValueError(f"expected an ISO-8601 duration such as PT30S or P1D, not {quoted(text)}")
    return duration


def _check_bounds(value: Any, notes: Notes) -> None:
    if isinstance(value, list | dict):
        amount: float = len(value)
        subject = "its length must be"
    elif isinstance(value, timedelta):
        amount, subject = value.total_seconds(), "its seconds must be"
    elif _is_number(value):
        amount, subject = value, "must be"
    else:
        return
    for bound, holds, relation in (
        (notes.above, operator.gt, "above"),
        (notes.at_least, operator.ge, "at least"),
        (notes.at_most, operator.le, "at most"),
    ):
        if bound is not None and not holds(amount, bound):
            raise ValueError(f"{subject} {relation} {bound}, not {quoted(amount)}")
