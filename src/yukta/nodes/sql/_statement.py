"""One SQL statement, read just far enough to find its `?` markers and tell what kind it is."""

import re
from collections.abc import Mapping

from ._markers import find_markers

_TOKEN = re.compile(
    r"""(?P<comment>--[^\n]*|/\*.*?(?:\*/|\Z))
    | [eE]'(?:[^'\\]|\\.|'')*+'? | '[^']*'? | "[^"]*"? | `[^`]*`? | \[\w[\w ]*\]
    | (?P<dollars>\$(?:[^\W\d]\w*)?\$).*?(?:(?P=dollars)|\Z)
    | \w[\w$]* | \?\?? | \S""",
    re.VERBOSE | re.DOTALL,
)
_CHANGES = frozenset({"INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE"})


class Statement:
    """Making one from text that is not a single statement raises `ValueError`."""

    def __init__(self, sql: str) -> None:
        matches = [match for match in _TOKEN.finditer(sql) if not match["comment"]]
        tokens = [match[0].upper() for match in matches]
        while tokens and tokens[-1] == ";":
            tokens.pop()
        if not tokens or "\0" in sql:
            raise ValueError("is not a statement")
        verb, words = next((token for token in tokens if token != "("), ""), set(tokens)
        has_body = verb == "CREATE" and "BEGIN" in words
        if ";" in words and not has_body:
            raise ValueError("holds more than one statement")
        self._text, self._spans = sql, [match.span() for match in matches]
        self.tokens, self.verb = tokens, verb
        self.markers = find_markers(tokens)
        only_selects = verb in ("SELECT", "VALUES", "TABLE") or (
            verb == "WITH" and words.isdisjoint(_CHANGES - {"REPLACE"})
        )
        self.is_query = only_selects and "INTO" not in words
        self.returns_rows = self.is_query or "RETURNING" in words
        self.only_changes = verb in _CHANGES and not self.returns_rows
        self.fits_transaction = not (
            verb in ("VACUUM", "PRAGMA") or "CONCURRENTLY" in words or "DATABASE" in tokens[1:2]
        )

    def rewritten(self, replacements: Mapping[int, str]) -> str:
        """Its text, with other text in place of the tokens at those indexes."""
        pieces: list[str] = []
        position = 0
        for place, text in sorted(replacements.items()):
            start, end = self._spans[place]
            pieces += self._text[position:start], text
            position = end
        return "".join(pieces) + self._text[position:]
