"""Warnings about options that are valid, but would not be sent as their writer probably meant."""

from decimal import Decimal
from typing import Any

import attrs

from yukta.expressions import Fillable, Text, stray_braces
from yukta.model import Json
from yukta.plugin import declared_options

from ._report import Report


def check_literals(built: Any, written: Json, report: Report) -> None:
    """Walks an options object beside the part of `config` that it was built from."""
    if isinstance(built, Text) and isinstance(written, float | Decimal):
        report.warn("is a number, which as text loses its last zeros (1.10 is 1.1); quote it")
    elif isinstance(built, Text | Fillable):
        _check_braces(written, report)
    elif attrs.has(built.__class__) and isinstance(written, dict):
        for key, declared in declared_options(built.__class__).items():
            if key in written:
                check_literals(getattr(built, declared.field.name), written[key], report.at(key))
    elif isinstance(built, dict) and isinstance(written, dict):
        for key, item in built.items():
            check_literals(item, written.get(key), report.at(key) if key in written else report)
    elif isinstance(built, list | tuple) and isinstance(written, list):
        for place, pair in enumerate(zip(built, written, strict=False)):
            check_literals(*pair, report.at(place))


def _check_braces(written: Json, report: Report) -> None:
    if isinstance(written, dict | list):
        for step, item in written.items() if isinstance(written, dict) else enumerate(written):
            _check_braces(item, report.at(step))
    elif isinstance(written, str) and (warning := stray_braces(written)):
        report.warn(warning)
