"""Placeholders and expressions: parsed once, and able to reach nothing but JSON values."""

from ._errors import EvaluationError, MissingValue, ParseError
from ._expression import Expression, Projection
from ._fillable import Fillable
from ._nest import nest
from ._regex import compile_regex
from ._roots import whole_message
from ._scope import Scope
from ._secrets import MASK, SHORTEST_CREDENTIAL, Secrets, load_credentials, read_secret
from ._text import Text, stray_braces
from ._values import to_text

__all__ = [
    "MASK",
    "SHORTEST_CREDENTIAL",
    "EvaluationError",
    "Expression",
    "Fillable",
    "MissingValue",
    "ParseError",
    "Projection",
    "Scope",
    "Secrets",
    "Text",
    "compile_regex",
    "load_credentials",
    "nest",
    "read_secret",
    "stray_braces",
    "to_text",
    "whole_message",
]
