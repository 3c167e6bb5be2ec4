"""Every method there is. A call is a look-up in these tables, never in a Python object."""

import math
import operator
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import partial
from typing import NamedTuple

from yukta.model import NUMBER_TYPES, Json, Number, encode_json, read_json, shorten

from . import _dates, _regex
from ._budget import CHARACTERS_PER_STEP, Budget
from ._errors import Fault
from ._numbers import (
    absolute,
    bounded,
    comparable,
    long_sum,
    paid_decimal,
    rounded,
    to_number,
    truncated,
)
from ._operators import element_at, index
from ._values import (
    KINDS,
    equal,
    fingerprint,
    kind_of,
    kinds_of,
    print_value,
)

_CONTROLS = "".join(map(chr, range(0x21)))
# Java's white space, which leaves out the spaces that do not break.
_SPACES = "\t\n\v\f\r\x1c\x1d\x1e\x1f \u1680\u2028\u2029\u205f\u3000" + "".join(
    chr(code) for code in range(0x2000, 0x200B) if code != 0x2007
)

_TEXT, _INTEGER, _ANY = (str,), (int,), tuple(KINDS)
_SCAN = 1 / CHARACTERS_PER_STEP


class Method(NamedTuple):
    """A function of the receiver and the arguments, and what a call to it costs."""

    function: Callable[..., Json]
    parameters: tuple[tuple[type, ...], ...] = ()
    optional: int = 0
    steps_each: float = 0  # For each character or element of the receiver.
    steps: int = 0
    metered: bool = False  # Whether it also takes the budget, to pay as it goes.

    @property
    def argument_counts(self) -> range:
        return range(len(self.parameters) - self.optional, len(self.parameters) + 1)


def call(name: str, budget: Budget, receiver: Json, *arguments: Json) -> Json:
    """Call a method whose number of arguments has been checked."""
    overloads = METHODS[name]
    method = overloads.get(type(receiver))
    if method is None:
        owners = " or ".join(kinds_of(overloads))
        hint = f"?.{name}() passes null on" if receiver is None else f"it belongs to {owners}"
        raise Fault(f"{kind_of(receiver)} has no method {name}(); {hint}")
    function, parameters, _, steps_each, steps, metered = method
    if len(arguments) > len(parameters):
        raise Fault(f"{name}() of {kind_of(receiver)} takes fewer arguments")
    for position, argument in enumerate(arguments):
        if type(argument) not in parameters[position]:
            wanted = " or ".join(kinds_of(parameters[position]))
            raise Fault(f"{name}() needs {wanted}, not {kind_of(argument)}")
        if type(argument) is str:
            steps += len(argument) // CHARACTERS_PER_STEP
    budget.spend(steps + steps_each * len(receiver) if steps_each else steps)
    if metered:
        return function(receiver, *arguments, budget=budget)
    return function(receiver, *arguments)


def _substring(text: str, start: int, end: int | None = None, *, budget: Budget) -> str:
    end = len(text) if end is None else end
    if not 0 <= start <= end <= len(text):
        span = shorten(f"{start}, {end}")
        raise Fault(f"substring({span}) is outside a string of length {len(text)}")
    budget.spend_characters(end - start)
    return text[start:end]


def _replace(text: str, old: str, new: str, budget: Budget) -> str:
    budget.spend_characters(text.count(old) * (len(new) + 2))
    return text.replace(old, new)


def _last_index(text: str, part: str, start: int | None = None) -> int:
    if start is not None:
        if start < 0:
            return -1
        text = text[: start + len(part)]
    found = text[::-1].find(part[::-1])  # Unlike `find`, `rfind` can take quadratic time.
    return -1 if found < 0 else len(text) - found - len(part)


def _compare_texts(left: str, right: str) -> int:
    differences = (ord(a) - ord(b) for a, b in zip(left, right, strict=False) if a != b)
    return next(differences, len(left) - len(right))


def _compare(left: Number, right: Number, budget: Budget) -> int:
    left, right = comparable(left, right, budget)
    return (left > right) - (left < right)


def _parse_json(text: str, budget: Budget) -> Json:
    containers = text.count("[") + text.count("{")
    budget.spend(6 * containers + 2 * text.count(","))
    try:
        return read_json(text)
    except ValueError as error:
        raise Fault(f"the string is not JSON ({error})") from None


def _to_json(value: Json, budget: Budget) -> str:
    written = encode_json(value)
    budget.spend_characters(len(written))
    return written.decode()


def _find(items: list[Json], wanted: Json, budget: Budget) -> int:
    if type(wanted) is str:
        budget.spend(len(items) * (1 + len(wanted) / 512) / 2)
        return items.index(wanted) if wanted in items else -1
    for position, item in enumerate(items):
        budget.spend(6)
        if equal(item, wanted, budget):
            return position
    return -1


def _find_last(items: list[Json], wanted: Json, budget: Budget) -> int:
    found = _find(items[::-1], wanted, budget)
    return -1 if found < 0 else len(items) - 1 - found


def _contains(items: Iterable[Json], wanted: Json, budget: Budget) -> bool:
    return _find(items if type(items) is list else list(items), wanted, budget) >= 0


def _sum(items: list[Json], budget: Budget) -> Number:
    kinds = set(map(type, items))
    if not kinds.issubset(NUMBER_TYPES):
        stray = next(item for item in items if type(item) not in NUMBER_TYPES)
        raise Fault(f"sum() needs numbers, not {kind_of(stray)}")
    if Decimal in kinds:
        return long_sum(items, budget)
    # `sum` rounds decimals differently from one version of Python to the next.
    return bounded(math.fsum(items) if float in kinds else sum(items))


def _by_order(function: Callable[..., Json], steps_each: float) -> Method:
    def apply(items: list[Json], budget: Budget) -> Json:
        kinds = set(map(type, items))
        if kinds == {str}:
            budget.spend_characters(sum(map(len, items)))
        elif not kinds.issubset(NUMBER_TYPES):
            found = " and ".join(kinds_of(kinds))
            raise Fault(f"only numbers or only strings can be ordered; the list holds {found}")
        if Decimal not in kinds:
            return function(items)
        return function(items, key=partial(paid_decimal, budget=budget))

    return Method(apply, steps_each=steps_each, metered=True)


def _join(items: list[Json], separator: str, budget: Budget) -> str:
    budget.spend_characters(len(items) * len(separator))
    return separator.join([print_value(item, budget) for item in items])


def _distinct(items: list[Json], budget: Budget) -> list[Json]:
    first: dict[bytes, Json] = {}
    for item in items:
        first.setdefault(fingerprint(item, budget), item)
    return list(first.values())


_OF_ANY = {
    "equals": Method(equal, (_ANY,), metered=True),
    "toString": Method(print_value, metered=True),
    "toJson": Method(_to_json, metered=True),
}
_OF_STRINGS = {
    "length": Method(len),
    "isEmpty": Method(operator.not_),
    "isBlank": Method(lambda text: not text.strip(_SPACES), steps_each=_SCAN),
    "contains": Method(operator.contains, (_TEXT,), steps_each=_SCAN),
    "startsWith": Method(str.startswith, (_TEXT,)),
    "endsWith": Method(str.endswith, (_TEXT,)),
    "equalsIgnoreCase": Method(
        lambda a, b: b is not None and len(a) == len(b) and a.casefold() == b.casefold(),
        ((str, type(None)),),
    ),
    "compareTo": Method(_compare_texts, (_TEXT,), steps_each=1),
    "indexOf": Method(
        lambda text, part, start=0: text.find(part, max(0, min(start, len(text)))),
        (_TEXT, _INTEGER),
        optional=1,
        steps_each=_SCAN,
    ),
    "lastIndexOf": Method(_last_index, (_TEXT, _INTEGER), optional=1, steps_each=_SCAN),
    "charAt": Method(element_at, (_INTEGER,)),
    "substring": Method(_substring, (_INTEGER, _INTEGER), optional=1, metered=True),
    "trim": Method(lambda text: text.strip(_CONTROLS), steps_each=_SCAN),
    "strip": Method(lambda text: text.strip(_SPACES), steps_each=_SCAN),
    "toUpperCase": Method(str.upper, steps_each=_SCAN),
    "toLowerCase": Method(str.lower, steps_each=_SCAN),
    "replace": Method(_replace, (_TEXT, _TEXT), steps_each=_SCAN, metered=True),
    "matches": Method(_regex.matches, (_TEXT,), metered=True),
    "split": Method(_regex.split, (_TEXT,), steps=10, metered=True),
    "toNumber": Method(to_number, steps_each=1, steps=10),
    "parseJson": Method(_parse_json, steps_each=_SCAN, steps=10, metered=True),
    "plus": Method(lambda text, by: _dates.shift(text, by, 1), (_TEXT,), 0, _SCAN, steps=150),
    "minus": Method(lambda text, by: _dates.shift(text, by, -1), (_TEXT,), 0, _SCAN, steps=150),
    "date": Method(_dates.date_of, steps_each=_SCAN, steps=20),
}
_OF_LISTS = {
    "size": Method(len),
    "isEmpty": Method(operator.not_),
    "contains": Method(_contains, (_ANY,), metered=True),
    "get": Method(element_at, (_INTEGER,)),
    "indexOf": Method(_find, (_ANY,), metered=True),
    "lastIndexOf": Method(_find_last, (_ANY,), steps_each=_SCAN, metered=True),
    "sum": Method(_sum, steps_each=1, metered=True),
    "min": _by_order(partial(min, default=None), steps_each=1),
    "max": _by_order(partial(max, default=None), steps_each=1),
    "sorted": _by_order(sorted, steps_each=8),
    "join": Method(_join, (_TEXT,), metered=True),
    "distinct": Method(_distinct, steps_each=6, metered=True),
}
_OF_OBJECTS = {
    "size": Method(len),
    "isEmpty": Method(operator.not_),
    "containsKey": Method(operator.contains, (_TEXT,)),
    "containsValue": Method(
        lambda entries, wanted, budget: _contains(entries.values(), wanted, budget),
        (_ANY,),
        steps_each=_SCAN,
        metered=True,
    ),
    "get": Method(index, ((str, int),), metered=True),
    "getOrDefault": Method(dict.get, (_TEXT, _ANY)),
    "keySet": Method(list, steps_each=1),
    "values": Method(lambda entries: list(entries.values()), steps_each=1),
}
_OF_NUMBERS = {
    "intValue": Method(truncated),
    "longValue": Method(truncated),
    "doubleValue": Method(lambda number: bounded(float(number))),
    "compareTo": Method(_compare, (NUMBER_TYPES,), metered=True),
    "abs": Method(absolute),
    "round": Method(rounded, (_INTEGER,), optional=1, steps=40),
}
_OF_LONG_DECIMALS = {name: method._replace(steps=1000) for name, method in _OF_NUMBERS.items()}
_OF_BOOLEANS = {
    "booleanValue": Method(bool),
    "compareTo": Method(_compare, ((bool,),), metered=True),
}


def _by_name(tables: dict[type, dict[str, Method]]) -> dict[str, dict[type, Method]]:
    methods: dict[str, dict[type, Method]] = {}
    for kind, table in tables.items():
        for name, method in (_OF_ANY | table).items():
            methods.setdefault(name, {})[kind] = method
    methods["toJson"][type(None)] = _OF_ANY["toJson"]
    return methods


METHODS = _by_name(
    {
        str: _OF_STRINGS,
        list: _OF_LISTS,
        dict: _OF_OBJECTS,
        int: _OF_NUMBERS,
        float: _OF_NUMBERS,
        Decimal: _OF_LONG_DECIMALS,
        bool: _OF_BOOLEANS,
    }
)
