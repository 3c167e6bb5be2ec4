"""Numbers that keep their digits.

A number is an `int`, a `float`, or a `Decimal`. It is a `Decimal` only if the nearest float would
be written as another number: 19.90 and 0.1 are floats, 1234567890123456.78 and 1e400 are not.
"""

from decimal import Decimal, InvalidOperation
from typing import TypeAlias

import msgspec

from ._wording import shorten

Number: TypeAlias = int | float | Decimal

NUMBER_TYPES = (int, float, Decimal)
# Python's limit for an integer. It also keeps `1e999999999` from ever being written out in full.
MAX_DIGITS = 4300

_write = msgspec.json.Encoder().encode  # The digits of `repr`, several times as fast.


def read_decimal(text: str) -> float | Decimal:
    """The number that decimal notation spells. Raises `ValueError` if it has too many digits."""
    nearest = float(text)
    if len(text) < 16 and 1e-300 < abs(nearest) < 1e300:  # A float holds any 15 digits.
        return nearest
    if _write(nearest).decode() == text:
        return nearest
    try:
        exact = Decimal(text)
    except InvalidOperation:
        raise _too_long(text) from None
    if exact == Decimal(repr(nearest)):
        return nearest
    if exact.as_tuple().exponent == 0:  # With no point, it would be read back as an integer.
        exact = Decimal(f"{exact}.0")
    if max(len(exact.as_tuple().digits), abs(exact.adjusted()) + 1) > MAX_DIGITS:
        raise _too_long(text)
    return exact


def as_decimal(number: Number) -> Decimal:
    """The number as it is written, so 0.1 and not the binary fraction nearest to it."""
    return Decimal(repr(number) if isinstance(number, float) else number)


def plain_digits(number: float | Decimal) -> str:
    """With a point and no exponent: `0.00000001`, `4.0`."""
    text = str(number)
    if "e" in text or "E" in text:
        text = f"{Decimal(text):f}"
    return text if "." in text else f"{text}.0"


def _too_long(text: str) -> ValueError:
    return ValueError(f"the number {shorten(text, 30)} has more than {MAX_DIGITS:,} digits")
