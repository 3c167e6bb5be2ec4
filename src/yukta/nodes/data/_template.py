"""Handlebars templates over JSON values, compiled once to closures.

A list or an object is inserted as JSON. Work and output are bounded, since the data decides both.
"""

import html
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from yukta.expressions import EvaluationError
from yukta.model import NUMBER_TYPES, Json, JsonObject, as_text, quoted, read_decimal

from ._template_tags import Tag, split_tags

_MOST_STEPS = 4_000_000
_MOST_CHARACTERS = 32_000_000
_DEEPEST = 64

_KEY = r"\[[^\[\]]*\]|[^\s!\"#%&'()*+,./;<=>@\[\\\]^`{|}~]+"
_PATH = re.compile(
    rf"(?P<at>@?)(?P<up>(?:\.\./)*)"
    rf"(?:\.\.?|(?P<this>(?:\./|this[./]|this\Z)*)(?P<keys>(?:{_KEY})(?:[./](?:{_KEY}))*)?)"
)
_VARIABLES = ("root", "index", "key", "first", "last")
_WORDS = {"true": True, "false": False, "null": None, "undefined": None}
_NUMBER = re.compile(r"-?[0-9]{1,100}(?:\.[0-9]{1,100})?")
_INDEX = re.compile(r"0|[1-9][0-9]{0,17}")


class _Frame(NamedTuple):
    """What a block is about. `names` has the `@` variables and those given by `as |a b|`."""

    this: Json
    names: JsonObject
    outer: "_Frame | None" = None  # Where `../` leads.
    outside_loop: "_Frame | None" = None  # Where `@../` leads.

    def around(self, value: Json) -> "_Frame | None":
        """A block that stays on the same value adds no level for `../` to climb."""
        is_same = value is self.this or (not isinstance(value, list | dict) and value == self.this)
        return self.outer if is_same else self


class _Page:
    """The text so far."""

    def __init__(self, characters: int) -> None:
        self.pieces: list[str] = []
        self._steps, self._characters = 0, characters

    def write(self, text: str) -> None:
        self._characters += len(text)
        if self._characters > _MOST_CHARACTERS:
            raise EvaluationError(f"The template writes more than {_MOST_CHARACTERS:,} characters")
        self.pieces.append(text)

    def render(self, parts: "list[_Part]", frame: _Frame) -> None:
        self._steps += 1 + len(parts)
        if self._steps > _MOST_STEPS:
            raise EvaluationError(f"The template takes more than {_MOST_STEPS:,} steps")
        for part in parts:
            part(self, frame)


_Part: TypeAlias = Callable[[_Page, _Frame], None]
_Read: TypeAlias = Callable[[_Frame], Json]
_Block: TypeAlias = Callable[[Json, _Frame, list[str]], Iterator[_Frame]]


class Template:
    """Making one raises `ParseError`, and rendering it `EvaluationError`."""

    def __init__(self, source: str, *, escape: bool) -> None:
        self._escapes = escape
        pieces = split_tags(source)
        self.has_loop = any(isinstance(tag, Tag) and "each" in tag.words[:1] for tag in pieces)
        self._parts, stray = self._sequence(iter(pieces), 0)
        if stray is not None:
            raise stray.refuse("No block is open")

    def render(self, root: JsonObject, written: int = 0) -> str:
        """Characters that are `written` already, to other fields, count toward the limit."""
        page = _Page(written)
        page.render(self._parts, _Frame(root, {"@root": root}))
        return "".join(page.pieces)

    def _sequence(self, pieces: Iterator[str | Tag], depth: int) -> tuple[list[_Part], Tag | None]:
        """The parts up to an `else` or a closing tag, and that tag."""
        parts = []
        for piece in pieces:
            if isinstance(piece, str):
                parts.append(_text(piece))
            elif piece.sigil in ("else", "/"):
                return parts, piece
            elif piece.sigil == "#":
                parts.append(self._block(piece, piece, pieces, depth + 1))
            elif piece.sigil in ("", "&"):
                parts.append(_insertion(_value(piece), self._escapes and not piece.sigil))
            else:
                raise piece.refuse(f"{{{{{piece.sigil} is not supported")
        return parts, None

    def _block(self, tag: Tag, opener: Tag, pieces: Iterator[str | Tag], depth: int) -> _Part:
        """`tag` is the `opener` itself, or an `else if` that ends where that does."""
        if depth > _DEEPEST:
            raise tag.refuse(f"Blocks are nested more than {_DEEPEST} deep")
        frames_for, read, aliases = _heading(tag)
        body, end = self._sequence(pieces, depth)
        otherwise: list[_Part] = []
        if end and end.sigil == "else" and end.words:
            otherwise = [self._block(end, opener, pieces, depth + 1)]
        else:
            if end and end.sigil == "else":
                otherwise, end = self._sequence(pieces, depth)
            if end is None or (end.sigil, end.words) != ("/", opener.words[:1]):
                raise (end or opener).refuse(f"Expected {{{{/{opener.words[0]}}}}}")

        def block(page: _Page, frame: _Frame) -> None:
            inner = None
            for inner in frames_for(read(frame), frame, aliases):
                page.render(body, inner)
            if inner is None:
                page.render(otherwise, frame)

        return block


def _text(text: str) -> _Part:
    return lambda page, _: page.write(text)


def _insertion(read: _Read, escapes: bool) -> _Part:
    def insert(page: _Page, frame: _Frame) -> None:
        if (value := read(frame)) is not None:
            page.write(_escaped(as_text(value)) if escapes else as_text(value))

    return insert


def _escaped(text: str) -> str:
    return html.escape(text).replace("`", "&#x60;").replace("=", "&#x3D;")


def _heading(tag: Tag) -> tuple[_Block, _Read, list[str]]:
    match tag.words:
        case [name, path] if name in _BLOCKS:
            return _BLOCKS[name], _argument(path, tag), []
        case ["each" | "with" as name, path, "as", "|", *aliases, "|"]:
            return _BLOCKS[name], _argument(path, tag), aliases
    raise tag.refuse("A block is if, unless, with or each, and then one path")


def _value(tag: Tag) -> _Read:
    match tag.words:
        case [word] if (name := _string(word)) is not None:  # On its own, a string names a field.
            return lambda frame: _member(frame.this, name)
        case [path]:
            return _reader(path, tag)
        case ["lookup", path, key]:
            read, read_key = _argument(path, tag), _argument(key, tag)
            return lambda frame: _lookup(read(frame), read_key(frame))
    raise tag.refuse("Expected one path; lookup is the only helper")


def _string(word: str) -> str | None:
    is_quoted = len(word) > 1 and word[0] == word[-1] and word[0] in "'\""
    return word[1:-1].replace("\\" + word[0], word[0]) if is_quoted else None


def _argument(word: str, tag: Tag) -> _Read:
    """What a helper is given: a literal, or else a path."""
    value: Json
    if word in _WORDS:
        value = _WORDS[word]
    elif _NUMBER.fullmatch(word):
        value = read_decimal(word) if "." in word else int(word)
    elif (value := _string(word)) is None:
        return _reader(word, tag)
    return lambda _: value


def _reader(word: str, tag: Tag) -> _Read:
    path = _PATH.fullmatch(word)
    keys = [key.strip("[]") for key in re.findall(_KEY, path["keys"] or "")] if path else []
    if path is None or (path["at"] and not (keys and keys[0] in _VARIABLES)):
        raise tag.refuse(f"{quoted(word)} is not a path")
    ups = path["up"].count("/") + word.endswith("..")
    may_be_named = keys and (path["at"] or not (ups or path["this"]))
    name = path["at"] + keys[0] if may_be_named else None

    def read(frame: _Frame) -> Json:
        for _ in range(ups):
            if (outer := frame.outside_loop if path["at"] else frame.outer) is None:
                return None
            frame = outer
        value, rest = (frame.names[name], keys[1:]) if name in frame.names else (frame.this, keys)
        for key in rest:
            value = _member(value, key)
        return value

    return read


def _lookup(value: Json, key: Json) -> Json:
    if not isinstance(value, list | dict) and not value:
        return value
    if key is None:
        return None
    return _member(value, as_text(key).removesuffix(".0") if type(key) is float else as_text(key))


def _member(value: Json, key: str) -> Json:
    if isinstance(value, dict):
        return value.get(key)
    if not isinstance(value, list | str):
        return None
    if key == "length":
        return len(value)
    return value[int(key)] if _INDEX.fullmatch(key) and int(key) < len(value) else None


def _is_true(value: Json) -> bool:
    return bool(value) or value == {}


def _if(value: Json, frame: _Frame, aliases: list[str]) -> Iterator[_Frame]:
    if _is_true(value):
        yield frame


def _unless(value: Json, frame: _Frame, aliases: list[str]) -> Iterator[_Frame]:
    return _if(not _is_true(value), frame, aliases)


def _with(value: Json, frame: _Frame, aliases: list[str]) -> Iterator[_Frame]:
    if _is_true(value) or type(value) in NUMBER_TYPES:
        names = frame.names | dict.fromkeys(aliases[:1], value)
        yield _Frame(value, names, frame.around(value), frame.outside_loop)


def _each(value: Json, frame: _Frame, aliases: list[str]) -> Iterator[_Frame]:
    if not isinstance(value, list | dict):
        return
    last = len(value) - 1
    for index, key in enumerate(value if isinstance(value, dict) else range(len(value))):
        place = {"@index": index, "@key": key, "@first": index == 0, "@last": index == last}
        names = frame.names | place
        if aliases:
            names.update(zip(aliases, (value[key], key), strict=False))
        yield _Frame(value[key], names, frame.around(value[key]), frame)


_BLOCKS: dict[str, _Block] = {"if": _if, "unless": _unless, "with": _with, "each": _each}
