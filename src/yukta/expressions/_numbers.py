"""Numbers in expressions: reading them, bounding them, and computing with long decimals.

Integers and floats use Python's own arithmetic. Where one operand is a `Decimal`, the other counts
as it is written, and the result takes the form that it would have after a trip through the store.
"""

import math
import re
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Context, Decimal, InvalidOperation, Overflow, Underflow
from functools import reduce

from yukta.model import MAX_DIGITS, Number, as_decimal, read_decimal, shorten

from ._budget import MAX_INTEGER_BITS, Budget
from ._errors import Fault

_NUMBER = re.compile(r"[+-]?(?:([0-9]++)|(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?)")
_ROUNDED_DIGITS = 34  # As in IEEE's decimal128.
_MOST_PLACES = 400


def _context(digits: int) -> Context:
    """Our own, since the thread's keeps 28 digits and anyone may change it."""
    return Context(digits, ROUND_HALF_UP, traps=[InvalidOperation, Overflow, Underflow])


_EXACT = _context(4 * MAX_DIGITS)  # Room for any sum, product or remainder of two numbers.
_ROUNDED = _context(_ROUNDED_DIGITS)


def to_number(text: str) -> Number:
    """Read decimal notation, and none of the other things that Python would take for a number."""
    match = _NUMBER.fullmatch(text.strip())
    if match is None:
        raise Fault(f"'{shorten(text)}' is not a number")
    if len(match[0]) > MAX_INTEGER_BITS:
        raise OverflowError
    return bounded(int(match[0])) if match[1] else _decimal_of(match[0])


def bounded(number: Number) -> Number:
    """The number, unless it is infinite or has too many digits."""
    if isinstance(number, Decimal):
        return _decimal_of(str(number))
    if number.bit_length() > MAX_INTEGER_BITS if isinstance(number, int) else math.isinf(number):
        raise OverflowError
    return number


def _decimal_of(text: str) -> float | Decimal:
    try:
        return read_decimal(text)
    except ValueError:
        raise OverflowError from None


def negated(number: Number) -> Number:
    return number.copy_negate() if isinstance(number, Decimal) else -number


def absolute(number: Number) -> Number:
    return number.copy_abs() if isinstance(number, Decimal) else abs(number)


def truncated(number: Number) -> int:
    """By the digits as written: the float 1e23 is 10^23, not 99999999999999991611392."""
    if isinstance(number, int) or -(2**53) < number < 2**53:
        return int(number)
    if (written := as_decimal(number)).adjusted() > MAX_INTEGER_BITS * math.log10(2):
        raise OverflowError
    return int(written)


def rounded(number: Number, digits: int | None = None) -> Number:
    """Halves go away from zero, and by the digits as written: 2.675 rounds to 2.68."""
    place = Decimal(f"1e{-max(-_MOST_PLACES, min(digits or 0, _MOST_PLACES))}")
    result = _EXACT.quantize(as_decimal(bounded(number)), place)
    return bounded(truncated(result) if digits is None or type(number) is int else result)


def long_sum(numbers: list[Number], budget: Budget) -> Number:
    terms = [paid_decimal(number, budget) for number in numbers]
    return bounded(reduce(_EXACT.add, terms))


def long_arithmetic(symbol: str, left: Number, right: Number, budget: Budget) -> Number:
    try:
        return bounded(_OPERATIONS[symbol](paid_decimal(left, budget), paid_decimal(right, budget)))
    except (Overflow, Underflow):
        raise OverflowError from None


def comparable(left: Number, right: Number, budget: Budget) -> tuple[Number, Number]:
    """Python would compare a `Decimal` with the binary fraction behind a float."""
    if isinstance(left, Decimal) or isinstance(right, Decimal):
        return paid_decimal(left, budget), paid_decimal(right, budget)
    return left, right


def canonical(number: float | Decimal, budget: Budget) -> Number:
    """The one spelling that equal numbers share."""
    if isinstance(number, float):
        return int(number) if number.is_integer() else number
    shortest = _EXACT.normalize(paid_decimal(number, budget))
    return Decimal(f"{shortest:f}")


def paid_decimal(number: Number, budget: Budget) -> Decimal:
    """The number as a `Decimal`, with the work on its digits paid for."""
    written = as_decimal(number)
    budget.spend(100 + 2 * (len(str(written)) + abs(written.adjusted())))
    return written


def _quotient(left: Decimal, right: Decimal) -> Decimal:
    digits = len(left.as_tuple().digits) + len(right.as_tuple().digits)
    return _context(max(digits, _ROUNDED_DIGITS)).divide(left, right)


def _power(base: Decimal, exponent: Decimal) -> Decimal:
    if (base < 0 and exponent != exponent.to_integral_value()) or (not base and exponent < 0):
        raise Fault("the power is not a real number")
    if not exponent:
        return Decimal(1)
    return _ROUNDED.power(_ROUNDED.plus(base), _ROUNDED.plus(exponent))


_OPERATIONS: dict[str, Callable[[Decimal, Decimal], Decimal]] = {
    "+": _EXACT.add,
    "-": _EXACT.subtract,
    "*": _EXACT.multiply,
    "/": _quotient,
    "%": _EXACT.remainder,
    "^": _power,
}
