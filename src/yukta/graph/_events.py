"""JSON and YAML, each read into the same flat series of events that know where they stand."""

import json
import math
import re
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from yukta.model import Json, as_text, quoted, read_decimal, shorten

MAX_DEPTH = 64
TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep"

# What aliases may add to a document, where a value costs its characters and ten more.
_ALIAS_BUDGET = 2_000_000
_VALUE_COST = 10

_JSON_TOKEN = re.compile(r'[{}\[\]]|"(?:[^"\\]++|\\.)*+"|[^\s,:{}\[\]]++')
_STRING_TAG = "tag:yaml.org,2002:str"

# The core schema of YAML 1.2. Any other plain scalar is text: `no`, `on`, `2027-01-31`, `1:30`.
_CORE_SCALARS: list[tuple[re.Pattern[str], Callable[[str], Json]]] = [
    (re.compile(r"null|Null|NULL|~|"), lambda _: None),
    (re.compile(r"true|True|TRUE|false|False|FALSE"), lambda text: text.lower() == "true"),
    (re.compile(r"[-+]?[0-9]++"), int),
    (re.compile(r"0o[0-7]++|0x[0-9a-fA-F]++"), lambda text: int(str(int(text, base=0)))),
    (re.compile(r"[-+]?(\.[0-9]++|[0-9]++(\.[0-9]*+)?)([eE][-+]?[0-9]++)?"), read_decimal),
    (re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)"), lambda _: math.nan),
]
# Numbers to YAML that may well be a postcode, a phone number, an address or a hash to their writer.
_AMBIGUOUS_NUMBER = re.compile(
    r"(-?0[0-9]++|\+[0-9]++)(\.[0-9]*+)?([eE][-+]?[0-9]++)?|0o[0-7]++|0x[0-9a-fA-F]++|[0-9]++[eE][0-9]++"
)


class Kind(Enum):
    OBJECT = auto()
    LIST = auto()
    END = auto()
    TEXT = auto()  # A string, already unquoted.
    PLAIN = auto()  # A bare word, whose spelling decides its type.
    ALIAS = auto()  # Never leaves this module.


class Event(NamedTuple):
    kind: Kind
    offset: int
    text: str = ""


class Unreadable(Exception):
    """What stops a document from being read, and how many characters into it."""

    def __init__(self, message: str, offset: int) -> None:
        self.message = message
        self.offset = offset


_BRACKETS = {"{": Kind.OBJECT, "[": Kind.LIST, "}": Kind.END, "]": Kind.END}


def scalar(event: Event) -> Json:
    """The value of a scalar. JSON's bare words are a subset of YAML's."""
    if event.kind is Kind.TEXT:
        return event.text
    convert = next((convert for form, convert in _CORE_SCALARS if form.fullmatch(event.text)), str)
    try:
        value = convert(event.text)
    except ValueError:
        raise Unreadable("the number has too many digits", event.offset) from None
    if isinstance(value, float) and not math.isfinite(value):
        raise Unreadable(_not_finite(event.text), event.offset)
    return value


def refuse_ambiguous(event: Event) -> None:
    """For a value in YAML, where text needs no quotes and so can be taken for a number."""
    if event.kind is Kind.PLAIN and _AMBIGUOUS_NUMBER.fullmatch(event.text):
        number = shorten(as_text(scalar(event)))
        raise Unreadable(
            f"{shorten(event.text)} would be read as the number {number}; "
            "put it in quotes if it is text, and otherwise write it in plain digits",
            event.offset,
        )


def json_events(text: str) -> Iterator[Event]:
    # The standard parser judges the syntax, but tells neither places nor repeated keys.
    try:
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        raise Unreadable(f"not valid JSON: {_json_cause(error)}", error.pos) from None
    except RecursionError:
        pass  # All was well up to a depth far past ours, so the events will be refused first.
    for match in _JSON_TOKEN.finditer(text):
        token, offset = match[0], match.start()
        if token in _BRACKETS:
            yield Event(_BRACKETS[token], offset)
        elif token[0] == '"':
            yield Event(Kind.TEXT, offset, _whole(json.loads(token), offset))
        elif token in ("NaN", "Infinity", "-Infinity"):
            raise Unreadable(_not_finite(token), offset)
        else:
            yield Event(Kind.PLAIN, offset, token)


def _json_cause(error: json.JSONDecodeError) -> str:
    before, found = error.doc[: error.pos].rstrip(), error.doc[error.pos : error.pos + 12]
    if found.startswith(("/", "#")):
        return "comments are not allowed; YAML has them"
    if before.endswith(",") and found.startswith(("}", "]")):
        return "a comma must not follow the last item"
    return f"{error.msg.removesuffix(' at')} at {quoted(found) if found else 'the end'}"


def yaml_events(text: str) -> Iterator[Event]:
    """The events of the document, with each alias replaced by those of its anchor."""
    seen: list[Event] = []
    anchors: dict[str | None, slice] = {}
    unfinished: list[tuple[str | None, int]] = []
    budget = _ALIAS_BUDGET
    for event, anchor in _parse_yaml(text):
        if event.kind is Kind.ALIAS:
            if event.text not in anchors:
                raise Unreadable(f"no finished anchor is named {quoted(event.text)}", event.offset)
            copies = seen[anchors[event.text]]
            budget -= sum(len(copy.text) + _VALUE_COST for copy in copies)
            if budget < 0:
                raise Unreadable("the aliases expand to too much", event.offset)
            seen += copies
            yield from copies
            continue
        if event.kind is not Kind.END:
            unfinished.append((anchor, len(seen)))
        seen.append(event)
        if event.kind not in (Kind.OBJECT, Kind.LIST):
            name, start = unfinished.pop()
            anchors[name] = slice(start, len(seen))
        yield event


def _parse_yaml(text: str) -> Iterator[tuple[Event, str | None]]:
    """Each event, with the anchor that it is given."""
    from ruamel.yaml import YAML, error, events, reader

    kinds = {
        events.MappingStartEvent: Kind.OBJECT,
        events.SequenceStartEvent: Kind.LIST,
        events.MappingEndEvent: Kind.END,
        events.SequenceEndEvent: Kind.END,
    }
    offset = 0
    try:
        for parsed in YAML(typ="safe", pure=True).parse(text):
            offset, anchor = parsed.start_mark.index, getattr(parsed, "anchor", None)
            tag = getattr(parsed, "tag", None)
            if tag and (tag != _STRING_TAG or type(parsed) in kinds):
                message = f"{quoted(tag)} is read as a tag; put text that begins with ! in quotes"
                raise Unreadable(message, offset)
            if isinstance(parsed, events.AliasEvent):
                yield Event(Kind.ALIAS, offset, str(anchor)), None
            elif isinstance(parsed, events.ScalarEvent):
                kind = Kind.TEXT if parsed.style or tag else Kind.PLAIN
                yield Event(kind, offset, _whole(parsed.value, offset)), anchor
            elif type(parsed) in kinds:
                yield Event(kinds[type(parsed)], offset), anchor
    except error.MarkedYAMLError as marked:
        reason = ", ".join(filter(None, [marked.context, marked.problem]))
        raise Unreadable(f"not valid YAML: {reason}", marked.problem_mark.index) from None
    except reader.ReaderError as unread:
        raise Unreadable(f"not valid YAML: {unread.reason}", unread.position) from None
    except (AssertionError, OverflowError, ValueError):  # How the parser meets these two faults.
        raise Unreadable("not valid YAML: a bad %YAML version or escape follows", offset) from None


def _whole(text: str, offset: int) -> str:
    """With its surrogates paired. JSON escapes an emoji as two, and YAML takes in all of JSON."""
    try:
        return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        raise Unreadable("the text has half of a surrogate pair", offset) from None


def _not_finite(text: str) -> str:
    return f"{quoted(text)} is not a finite number; put it in quotes if it is text"
