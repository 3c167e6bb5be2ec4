"""Dotted names as nested objects."""

from collections.abc import Mapping

from yukta.model import Json, JsonObject


def nest(flat: Mapping[str, Json], into: JsonObject | None = None) -> JsonObject:
    """`{"a.b": 1}` as `{"a": {"b": 1}}`, laid over `into`. Neither argument is changed.

    Where a name leads through something that is not an object, an object takes its place.
    """
    result = dict(into or ())
    copies: dict[int, JsonObject] = {}
    for name, value in flat.items():
        *parents, last = name.split(".")
        target = result
        for key in parents:
            child = target.get(key)
            if id(child) not in copies:
                child = target[key] = dict(child) if type(child) is dict else {}
                copies[id(child)] = child
            target = target[key]
        target[last] = value
    return result
