"""One SQL statement, read just far enough to find its `?` markers and tell what kind it is."""

import re
from itertools import count

_TOKEN = re.compile(
    r"""(?P<comment>--[^\n]*|/\*.*?(?:\*/|\Z))
    | [eE]'(?:[^'\\]|\\.|'')*+'? | '[^']*'? | "[^"]*"? | `[^`]*`?
    | (?P<dollars>\$(?:[^\W\d]\w*)?\$).*?(?:(?P=dollars)|\Z)
    | \w[\w$]* | \?\?? | \S""",
    re.VERBOSE | re.DOTALL,
)
_CHANGES = frozenset({"INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE"})


class Statement:
    """Making one from text that is not a single statement raises `ValueError`."""

    def __init__(self, sql: str) -> None:
        tokens = [token[0].upper() for token in _TOKEN.finditer(sql) if not token["comment"]]
        while tokens and tokens[-1] == ";":
            tokens.pop()
        if not tokens or "\0" in sql:
            raise ValueError("is not a statement")
        verb, words = next((token for token in tokens if token != "("), ""), set(tokens)
        has_body = verb == "CREATE" and "BEGIN" in words
        if ";" in words and not has_body:
            raise ValueError("holds more than one statement")
        self.text = sql
        self.markers = tokens.count("?")
        only_selects = verb in ("SELECT", "VALUES", "TABLE") or (
            verb == "WITH" and words.isdisjoint(_CHANGES - {"REPLACE"})
        )
        self.is_query = only_selects and "INTO" not in words
        self.returns_rows = self.is_query or "RETURNING" in words
        self.only_changes = verb in _CHANGES and not self.returns_rows
        self.fits_transaction = not (
            verb in ("VACUUM", "PRAGMA") or "CONCURRENTLY" in words or "DATABASE" in tokens[1:2]
        )
        # As PostgreSQL takes it. There `?` is also an operator, which is written `??`.
        numbers = count(1)
        self.numbered = _TOKEN.sub(
            lambda token: f"${next(numbers)} " if token[0] == "?" else _unescaped(token[0]), sql
        )


def _unescaped(token: str) -> str:
    return "?" if token == "??" else token
