"""Strings with placeholders, and the ways of filling them that keep data from becoming syntax."""

import html
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate
from operator import xor
from urllib.parse import quote

import msgspec

from yukta.model import BadInput, Json, Message, as_text, encode_json, shorten

from ._budget import MAX_CHARACTERS
from ._errors import ParseError, require_unicode
from ._placeholder import SECRET_PREFIX, Placeholder
from ._scope import Scope
from ._sources import MESSAGE_DATA

_OPENING = re.compile(r"\$?\$\{")
_WHOLE_SECRET = re.compile(rf"{SECRET_PREFIX}[^\s:{{}}]+")
_NOT_THE_SHELLS = re.compile(rf"\s*(?:\w+\.|{SECRET_PREFIX}|(?:{'|'.join(MESSAGE_DATA)})\b)")
_DOT_SEGMENT = re.compile(r"/(?:\.|%2[eE]){1,2}(?=/|\Z)")
_QUERY = re.compile(r"[?#]")
_JSON_ESCAPE = re.compile(r"\\.")
_JSON_SCALAR = re.compile(r"true|false|null|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")
_HANDLEBARS = re.compile(
    r"\{\{\{?\s*((?:payload|metadata|start|message|run|env)\b[\w.\[\]-]{0,100})\s*\}\}"
)


class Text:
    """A string with placeholders. Making one raises `ParseError`, and filling it `BadInput`.

    With `shell`, a `${NAME}` that names no source is left for the shell to read.
    """

    def __init__(self, source: str, *, shell: bool = False) -> None:
        require_unicode(source)
        self.source = source
        # A literal stands before, between and after the placeholders.
        self._literals, self._placeholders = _scan(source, shell)
        self.is_constant = not self._placeholders
        self.is_single = self._literals == ["", ""]
        self.stands_alone = [*map(str.strip, self._literals)] == ["", ""]  # But for white space.
        self.reads_message = any(each.reads_message for each in self._placeholders)
        self.needs_message = any(each.needs_message for each in self._placeholders)
        self._is_typed = self.is_single and self._placeholders[0].suffix is not None

    def fill(self, message: Message | None, scope: Scope) -> Json:
        """Text, unless the whole string is one placeholder with a type."""
        if self._is_typed:
            return self._placeholders[0].value(message, scope)
        return self.fill_text(message, scope)

    def fill_text(
        self, message: Message | None, scope: Scope, escape: Callable[[str], str] | None = None
    ) -> str:
        if self.is_constant:
            return self._literals[0]
        write = as_text if escape is None else lambda value: escape(as_text(value))
        return self._fill([write] * len(self._placeholders), message, scope)

    def fill_url(self, message: Message | None, scope: Scope) -> str:
        """Values are percent-encoded, unless they open the URL or are the operator's own."""
        if self.is_constant:
            return self._literals[0]
        url = self._fill(self._url_writers, message, scope)
        if climbs := _dot_segments(url):
            # Servers read `%2E%2E` as `..` too, so there is no way to send one as data.
            blanked = [as_text if write is as_text else _blank for write in self._url_writers]
            if climbs > _dot_segments(self._fill(blanked, message, scope)):
                raise BadInput(f"A value of '.' or '..' would change the path of {self._name}")
        return url

    def fill_json_text(self, message: Message | None, scope: Scope) -> str:
        """Between quotes a value is escaped. Elsewhere it is written as one JSON value."""
        return self._fill(self._json_writers, message, scope)

    def fill_markup(self, message: Message | None, scope: Scope) -> str:
        """Values stay text in XML and HTML, also within a CDATA section."""
        return self._fill(self._markup_writers, message, scope)

    def __repr__(self) -> str:
        return f"Text({self.source!r})"

    def _fill(
        self, writers: Sequence[Callable[[Json], str]], message: Message | None, scope: Scope
    ) -> str:
        literals = self._literals
        pieces, size = [literals[0]], 0
        for place, placeholder in enumerate(self._placeholders):
            if size > MAX_CHARACTERS:
                raise BadInput(f"{self._name} grows past {MAX_CHARACTERS:,} characters")
            text = writers[place](placeholder.value(message, scope))
            size += len(text)
            pieces += text, literals[place + 1]
        return "".join(pieces)

    @property
    def _name(self) -> str:
        """The placeholders alone, since the text around them may hold a credential."""
        return "the text with " + shorten(", ".join(map(str, self._placeholders)), 200)

    @cached_property
    def _url_writers(self) -> list[Callable[[Json], str]]:
        opener = None if self._literals[0] else self._placeholders[0]
        return [
            as_text if each.is_operators or each is opener else _percent_encoded
            for each in self._placeholders
        ]

    @cached_property
    def _json_writers(self) -> list[Callable[[Json], str]]:
        if self.stands_alone:
            return [_json_document]
        toggles = (_JSON_ESCAPE.sub("", literal).count('"') % 2 for literal in self._literals)
        return [_json_escaped if quoted else _json_value for quoted in accumulate(toggles, xor)]

    @cached_property
    def _markup_writers(self) -> list[Callable[[Json], str]]:
        openings = (text.count("<![CDATA[") - text.count("]]>") for text in self._literals)
        return [_in_cdata if depth > 0 else _markup_escaped for depth in accumulate(openings)]


def stray_braces(source: str) -> str | None:
    """What to tell someone who wrote a placeholder as in a template. It may also be meant."""
    if (found := _HANDLEBARS.search(source)) is None:
        return None
    return f"{{{{{found[1]}}}}} is kept as it is; to insert the value, write ${{{found[1]}}}"


def _scan(source: str, shell: bool) -> tuple[list[str], list[Placeholder]]:
    if _WHOLE_SECRET.fullmatch(source):
        return ["", ""], [Placeholder(source, 1)]
    literals: list[list[str]] = [[]]
    placeholders, position = [], 0
    while opening := _OPENING.search(source, position):
        literals[-1].append(source[position : opening.start()])
        position = opening.end()
        if opening[0] == "$${" or (shell and not _NOT_THE_SHELLS.match(source, position)):
            literals[-1].append("${")
            continue
        end = source.find("}", position)
        if end < 0:
            raise ParseError("No } closes the ${", opening.start() + 1, "$${ writes a literal ${")
        placeholders.append(Placeholder(source[position:end], opening.start() + 1))
        literals.append([])
        position = end + 1
    literals[-1].append(source[position:])
    return list(map("".join, literals)), placeholders


def _percent_encoded(value: Json) -> str:
    return quote(as_text(value), safe="")


def _blank(_: Json) -> str:
    return "_"


def _dot_segments(url: str) -> int:
    if "/." not in url and "/%2" not in url:
        return 0
    return len(_DOT_SEGMENT.findall(_QUERY.split(url, maxsplit=1)[0]))


def _markup_escaped(value: Json) -> str:
    return html.escape(as_text(value))


def _in_cdata(value: Json) -> str:
    """Nothing can be escaped there, but a section can be ended and another begun."""
    return re.sub(r"(?<=\])(?=>)|\A(?=>)|(?<=\])\Z", "]]><![CDATA[", as_text(value))


def _json_escaped(value: Json) -> str:
    return encode_json(as_text(value))[1:-1].decode()


def _json_value(value: Json) -> str:
    """A string that spells a number, as in a CSV file, is one: the quotes were left off for it."""
    if type(value) is str and _JSON_SCALAR.fullmatch(value):
        return value
    return encode_json(value).decode()


def _json_document(value: Json) -> str:
    """With nothing around it to break out of, a string that holds JSON is the document."""
    try:
        msgspec.json.decode(as_text(value), type=msgspec.Raw)
    except (ValueError, RecursionError):
        return _json_value(value)
    return as_text(value)
