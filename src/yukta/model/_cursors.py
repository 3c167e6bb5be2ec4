"""A place in a list that is sorted by time. It stays valid when its own item is gone."""

import math
from contextlib import suppress

from ._errors import Invalid
from ._wording import quoted


def make_cursor(time: float, name: str) -> str:
    """`name` orders the items of one time."""
    return f"{time!r}_{name}"


def read_cursor(cursor: str) -> tuple[float, str]:
    time, separator, name = cursor.partition("_")
    with suppress(ValueError):
        if separator and math.isfinite(float(time)):
            return float(time), name
    raise Invalid(f"The cursor is not one that this list gave: {quoted(cursor)}")
