"""What the tokens around each `?` of a statement say about the value that it stands for."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_NAME = re.compile(r"""[^\W\d][\w$]*|"[^"]*"|`[^`]*`|\[[^\]]*\]""")
_COMPARISONS = frozenset({"=", "<", ">", "!", "IS", "NOT", "IN"})


class Column(NamedTuple):
    """Names are in upper case. An `INSERT` that lists no columns gives only a position."""

    table: str | None
    name: str | int


class Marker(NamedTuple):
    """`token` is its index. If it is the whole of `[NOT] IN (?)`, `in_list` has those indexes."""

    token: int
    in_list: range | None
    column: Column | None  # The one that it is plainly stored in or compared with.


def find_markers(tokens: Sequence[str]) -> list[Marker]:
    """`tokens` are in upper case, and have no comments among them."""
    inserted = dict(_inserted(tokens))
    markers = []
    for place in (place for place, token in enumerate(tokens) if token == "?"):
        in_list = None
        if list(tokens[place - 2 : place + 2]) == ["IN", "(", "?", ")"]:
            in_list = range(place - 2 - (tokens[place - 3] == "NOT"), place + 2)
        markers.append(Marker(place, in_list, inserted.get(place) or _compared(tokens, place)))
    return markers


def unquoted(token: str) -> str:
    return token.strip('"`[]')


def _compared(tokens: Sequence[str], place: int) -> Column | None:
    """The column of `name = ?`, `t.name >= ?` or `name IN (?, ?)`, if neither side is more."""
    start = place - 1
    while start > 0 and tokens[start] in ("?", ","):
        start -= 1
    start = start - 1 if list(tokens[start - 1 : start + 1]) == ["IN", "("] else place - 1
    end = start
    while start > 0 and tokens[start] in _COMPARISONS:
        start -= 1
    if start == end or not _NAME.fullmatch(name := tokens[start]):
        return None
    while start > 2 and tokens[start - 1] == ".":
        start -= 2
    neighbours = (tokens[start - 1], *tokens[place + 1 : place + 2])
    stands_alone = all(token in "(,)" or token.isalpha() for token in neighbours)
    return Column(None, unquoted(name)) if stands_alone else None


def _inserted(tokens: Sequence[str]) -> Iterator[tuple[int, Column]]:
    """Each marker that is a whole value in `INTO table [(names)] VALUES (...), (...)`."""
    if "INTO" not in tokens or "VALUES" not in tokens[(into := tokens.index("INTO")) :]:
        return
    values = tokens.index("VALUES", into)
    head = list(tokens[into + 1 : values])
    if "SELECT" in head or not head:
        return
    table = unquoted(head[2] if head[1:2] == ["."] and head[2:] else head[0])
    names = list(map(unquoted, head[head.index("(") + 1 :: 2])) if "(" in head else []
    depth = position = 0
    for place, token in enumerate(tokens[values + 1 :], values + 1):
        if not depth and token not in ("(", ","):
            return
        depth += (token == "(") - (token == ")")
        position = position + (depth == 1 and token == ",") if depth else 0
        if depth == 1 and token == "?" and set(tokens[place - 1 : place + 2]) <= set("(,?)"):
            yield place, Column(table, names[position] if names[position:] else position)
