"""An expression is refused, fails cleanly, or gives JSON: the same alone as in a projection."""

from collections.abc import Callable

from yukta.expressions import EvaluationError, Expression, ParseError, Projection
from yukta.model import Json, copy_json, encode_json

from ._samples import MESSAGE, PAYLOAD, SCOPE, text_of

PAGES = ["expressions.md"]
_UNTOUCHED = encode_json(PAYLOAD)


def check(data: bytes) -> None:
    try:
        expression = Expression(text_of(data))
    except ParseError:
        return
    projection = Projection({"field": expression})
    alone = _outcome(lambda: expression.evaluate(MESSAGE, SCOPE))
    projected = _outcome(lambda: projection.evaluate(MESSAGE, SCOPE)["field"])
    # A projection also pays for the size of what it holds, so only it may run out of steps.
    assert projected in (alone, None) or not expression.is_deterministic
    assert encode_json(PAYLOAD) == _UNTOUCHED


def _outcome(evaluate: Callable[[], Json]) -> bytes | None:
    try:
        value = evaluate()
    except EvaluationError:
        return None
    assert copy_json(value) == value
    return encode_json(value)
