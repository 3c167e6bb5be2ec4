"""Regular expressions on RE2, whose time is linear in the text whatever the pattern."""

import re
import time
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, cast

from yukta.model import shorten

from ._budget import Budget
from ._errors import ParseError

_MAX_PATTERN_LENGTH = 10_000
_MAX_MEMORY = 2 << 20
_STEPS_PER_MATCH = 30
_STEPS_PER_SECOND = 20_000_000
_PLAIN_TEXT = re.compile(r"(?:[^\\.^$*+?{}\[\]|()]|\\[^\w\s]|\\[nrt])+")
_ESCAPE = re.compile(r"\\(.)")
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}
_UNSUPPORTED = re.compile(r"\(\?<?[=!]|\\[1-9]")


def build_regex(pattern: str, **options: object) -> Any:
    """Compile with RE2's options. Raises `ParseError`."""
    import re2

    settings = re2.Options()
    for name, value in {"log_errors": False, **options}.items():
        setattr(settings, name, value)
    try:
        return re2.compile(pattern, settings)
    except (re2.error, UnicodeError) as error:
        cause = error.args[0]
        cause = shorten(cause.decode(errors="replace") if type(cause) is bytes else str(error))
        problem = f"'{shorten(pattern)}' is not a valid regular expression ({cause})"
        hint = "lookaround and backreferences are not supported"
        raise ParseError(problem, hint=hint if _UNSUPPORTED.search(pattern) else "") from None


@lru_cache(maxsize=128)
def compile_regex(pattern: str, *, groups: bool = True) -> "re.Pattern[str]":
    """A pattern with the methods of `re.Pattern`. Raises `ParseError`."""
    if len(pattern) > _MAX_PATTERN_LENGTH:
        raise ParseError(f"A regular expression has at most {_MAX_PATTERN_LENGTH:,} characters")
    regex = build_regex(pattern, max_mem=_MAX_MEMORY, never_capture=not groups)
    return cast("re.Pattern[str]", regex)


def matches(text: str, pattern: str, budget: Budget) -> bool:
    # Given bytes, RE2 does not work out the character offsets of its match.
    return _pay_for(text, pattern, budget).fullmatch(text.encode()) is not None


def split(text: str, pattern: str, budget: Budget) -> list[str]:
    """As Java does it: empty pieces are dropped from the end, and groups are not returned."""
    if not text:
        return [text]
    budget.spend(len(pattern))
    if _PLAIN_TEXT.fullmatch(pattern):
        separator = _ESCAPE.sub(lambda escape: _CONTROLS.get(escape[1], escape[1]), pattern)
        budget.spend_characters(len(text))
        budget.spend(2 * text.count(separator))
        pieces = text.split(separator)
    else:
        pieces = list(_pieces(text, _pay_for(text, pattern, budget), budget))
    while pieces and not pieces[-1]:
        pieces.pop()
    return pieces


def _pieces(text: str, regex: Any, budget: Budget) -> Iterator[str]:
    position, previous, clock = 0, (0, 0), time.thread_time()
    for count, match in enumerate(regex.finditer(text), 1):
        if count % 16 == 0:
            # One search is linear, but each may read to the end of the text, as `a*b|a` does.
            # Only the clock can tell.
            started, clock = clock, time.thread_time()
            budget.spend((clock - started) * _STEPS_PER_SECOND)
        budget.spend(_STEPS_PER_MATCH)
        if (span := match.span()) != previous:
            yield text[position : span[0]]
            position, previous = span[1], span
    yield text[position:]


def _pay_for(text: str, pattern: str, budget: Budget) -> Any:
    regex: Any = compile_regex(pattern, groups=False)
    size = regex.programsize
    if pattern not in budget.patterns:
        budget.spend(2000 + 20 * (size + len(pattern)))
        budget.patterns |= {pattern}
    # At worst, every instruction of the pattern is tried on every character.
    budget.spend(_STEPS_PER_MATCH + len(text) * size / 16)
    return regex
