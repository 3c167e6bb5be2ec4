"""The parts that problems are worded from: places, quoted values and suggestions."""

import difflib
import json
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import reduce
from typing import TypeAlias, TypeVar

Choice = TypeVar("Choice")
Steps: TypeAlias = tuple[str | int, ...]  # The keys and indexes that lead to a value.

_PLAIN_KEY = re.compile(r"[\w-]{1,256}")
_LONGEST_QUOTE = 80
_CONTAINERS: dict[type, str] = {dict: "an object", list: "a list", tuple: "a list"}


def extend_path(path: str, *steps: str | int) -> str:
    """A path with more steps: `nodes[2].config.mapping['db.port']`."""
    return reduce(_take_step, steps, path)


def _take_step(path: str, step: str | int) -> str:
    if isinstance(step, str) and _PLAIN_KEY.fullmatch(step):
        return f"{path}.{step}" if path else step
    return f"{path}[{quoted(step)}]"


def shorten(text: str, limit: int = 60) -> str:
    return text if len(text) <= limit else text[:limit] + "..."


def quoted(value: object) -> str:
    """A value as a message may show it: short, on one line and printable."""
    if type(value) in _CONTAINERS:
        return _CONTAINERS[type(value)]
    if isinstance(value, str):
        return repr(shorten(value, _LONGEST_QUOTE))
    text = str(value) if isinstance(value, Decimal) else json.dumps(value, default=repr)
    return text[:_LONGEST_QUOTE]


def did_you_mean(name: object, known: Iterable[str], prefix: str = "") -> str:
    """`; did you mean 'x'?` with the nearest known name, or nothing if none is near.

    A `prefix` that all the names share is shown, but does not count as likeness.
    """
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(str(name)[:_LONGEST_QUOTE].lower(), by_lower_case, n=1)
    return f"; did you mean {quoted(prefix + by_lower_case[nearest[0]])}?" if nearest else ""


def choose(value: object, choices: Mapping[str, Choice]) -> Choice:
    """The choice that a word names, in any letter case."""
    for word, choice in choices.items():
        if isinstance(value, str) and word.lower() == value.lower():
            return choice
    expected = f"expected one of {', '.join(choices)}, not {quoted(value)}"
    raise ValueError(expected + did_you_mean(value, choices))
