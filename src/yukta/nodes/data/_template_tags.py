"""Handlebars source as text and tags, with the white space that tags swallow taken out."""

import re
from typing import NamedTuple

from yukta.expressions import ParseError

_TAG = re.compile(
    r"""(?<!\\)\\(?P<literal>\{\{+)
    | \{\{ (?P<trims_before>~?)
      (?: (?P<comment>!(?=--).*?--|!(?!--).*?) | \{(?P<raw>[^{}]*)\} | (?P<plain>(?!!)[^{}]*?) )
      (?P<trims_after>~?) \}\}
    | (?P<unclosed>\{\{(?!\{\{))""",
    re.VERBOSE | re.DOTALL,
)
_SIGIL = re.compile(r"\s*(else(?!\S)|[#/&>^]|)")
_WORD = re.compile(r"""'(?:\\'|[^'])*'|"(?:\\"|[^"])*"|\||(?:\[[^\[\]]*\]|[^\s|])+""")
_REST_OF_LINE = re.compile(r"[ \t]*(?:\r?\n|\Z)")


class Tag(NamedTuple):
    """`{{#each a}}` has the sigil `#`. A value has none, or `&` if it is not to be escaped."""

    sigil: str
    words: list[str]
    source: str
    offset: int

    def refuse(self, problem: str) -> ParseError:
        return _problem(problem, self.source, self.offset)


def split_tags(source: str) -> list[str | Tag]:
    pieces: list[str | Tag] = []
    position = 0
    for match in _TAG.finditer(source):
        start, end = match.span()
        text = source[position:start]
        if match["unclosed"]:
            raise _problem("This tag is not closed", source, start)
        if match["literal"]:
            pieces.append(text + match["literal"])
            position = end
            continue
        text = text.removesuffix("\\")  # Of two backslashes before a tag, one is written.
        tag = _tag(match)
        rest = tag.sigil not in ("", "&") and _REST_OF_LINE.match(source, end)
        if rest and not source[source.rfind("\n", 0, start) + 1 : start].strip(" \t"):
            text, end = text.rstrip(" \t"), rest.end()  # It has a line to itself.
        while match["trims_after"] and source[end : end + 1].isspace():
            end += 1
        pieces += text.rstrip() if match["trims_before"] else text, tag
        position = end
    pieces.append(source[position:])
    return [piece for piece in pieces if piece and (isinstance(piece, str) or piece.sigil != "!")]


def _tag(match: re.Match[str]) -> Tag:
    if match["comment"]:
        sigil, content = "!", ""
    elif match["raw"] is not None:
        sigil, content = "&", match["raw"]
    else:
        _, sigil, content = _SIGIL.split(match["plain"], maxsplit=1)
    return Tag(sigil, _WORD.findall(content), match.string, match.start())


def _problem(problem: str, source: str, offset: int) -> ParseError:
    line = source.count("\n", 0, offset) + 1
    return ParseError(f"{problem}, on line {line}", offset - source.rfind("\n", 0, offset))
