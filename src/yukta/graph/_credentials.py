"""Finds the credentials that are written into a node's config."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache, reduce
from operator import getitem
from typing import NamedTuple

from yukta.model import Json, JsonObject, Node, Steps, as_text
from yukta.plugin import NodeType, options_schema

from ._registry import Registry

# Options whose contents the user names: as flat pairs, or as anything that the other side takes.
PAIRS = frozenset({"headers", "query", "queryParams", "env", "environment"})
CONTENT = frozenset({"body", "form", "multipart", "arguments", "command"})
URL = re.compile(r"\w[\w+.:-]{0,30}://")

_SUSPECT_NAME = re.compile(
    r"authorization|auth(entication|[-_]?code)?$|cookie|token$|secret|credential|signature"
    r"|pass[-_]?(w(or)?d|phrase|code)|(api|app|access|private|[-_])key$"
    # These are also the ends of other words, so they count only as a word of their own.
    r"|(^|[-_.]|(?-i:(?<=[a-z])(?=[A-Z])))(pin|pwd|t?otp)$",
    re.IGNORECASE,
)
# The values of these are data, such as a column's name, which a run must not mask in an answer.
_HARMLESS_NAME = re.compile(
    r"(x-)?(idempotency|sort|order|group|partition|row|primary|foreign|routing|object|issue)[-_]key",
    re.IGNORECASE,
)
_QUERY_KEYS = {"key", "sig"}  # Too common elsewhere, but in a URL they are Google's and Azure's.
_PLACEHOLDER = r"\$\{((?!:-)[^{}])*\}"
_REFERENCE = re.compile(
    rf"""decrypted:\S+|["']?((basic|bearer|token) +)?({_PLACEHOLDER}\W?)+""", re.IGNORECASE
)


class _Syntax(NamedTuple):
    """A way to write a named value inside a text."""

    label: str
    lead: re.Pattern[str]  # Up to the value. Its group is the name.
    value: re.Pattern[str]


def _syntax(label: str, lead: str, value: str) -> _Syntax:
    return _Syntax(label, re.compile(lead), re.compile(value))


def _run_without(characters: str) -> str:
    return rf"(?:\$\{{[^{{}}]*\}}|[^{characters}])+"


_NAME = r"([\w.-]{1,100})"
_LOGIN = re.compile(r"://[^/?#@:\s]*:(?P<password>[^/?#\s]+)@(?P<host>[^/?#\s]*)")
# Over HTTP, a user with no password is a token, as GitHub and Stripe take one.
_LONE_USER = re.compile(r"(?i)https?://(?P<password>[^/?#@:\s]+):?@(?P<host>[^/?#\s]*)")
_QUERY = _syntax("query", rf"[?&]{_NAME}=", _run_without(r"&#\s"))
_IN_CONTENT = (
    _syntax(
        "pair",
        rf"(?<![\w.-]){_NAME}=",
        r"""(?!"?\$\w)("[^"]*"|'[^']*'|""" + _run_without(r'&\s"') + ")",
    ),
    _syntax("JSON text", rf'"{_NAME}"\s*:\s*"', r'(?:[^"\\]|\\.)+'),
    _syntax("JSON number", rf'"{_NAME}"\s*:\s*', r"[\d*]+"),
    _syntax("XML", rf"<(?:\w+:)?{_NAME}(?:\s[^<>]*)?>", r"[^<\s][^<]*"),
    _syntax(
        "header",
        r"""(?i)(?:^|["'])(authorization|x-[\w-]{1,100}): +""",
        r"""(?!(\w+ )?\$\w)[^"'\n]+""",
    ),
)


class Credential(NamedTuple):
    """A part of a field's text, with the name that it has there, if any."""

    name: str
    start: int
    end: int


class Field(NamedTuple):
    """One text or number of a node's config."""

    steps: Steps
    value: Json
    is_option: bool  # Its node type declares it, where the others are named by the user.
    is_data: bool  # Inside an option that holds any JSON, such as a constant's variables.
    is_secret: bool
    flag: str  # In a command: the `--token` or the like that it follows.

    @property
    def text(self) -> str:
        return as_text(self.value)

    def is_within(self, options: frozenset[str]) -> bool:
        return not options.isdisjoint(self.steps)

    def credentials(self) -> list[Credential]:
        text = self.text
        if _REFERENCE.fullmatch(text):
            return []
        if self.is_secret:
            return [Credential(self.flag, 0, len(text))]
        if URL.match(text):
            return credentials_in_url(text)
        return _credentials_in(text, _IN_CONTENT) if self.is_within(CONTENT) else []


def fields_of(node: Node, registry: Registry) -> Iterator[Field]:
    node_type = registry.get(node.type)

    def search(
        value: Json, schemas: list[JsonObject], steps: Steps, option: str, is_option: bool
    ) -> Iterator[Field]:
        schemas = [option for schema in schemas for option in (schema, *schema.get("anyOf", ()))]
        if isinstance(value, dict):
            # A node that runs another processor names its type beside its options.
            inner = [registry.get(text) for text in value.values() if isinstance(text, str)]
            beside = [_schema_of(found) for found in inner if found]
            for key, item in value.items():
                is_declared = any(key in schema.get("properties", ()) for schema in schemas)
                below, nearest = [*_below(schemas, key), *beside], key if is_declared else option
                yield from search(item, below, (*steps, key), nearest, is_declared)
        elif isinstance(value, list):
            for index, item in enumerate(value):
                yield from search(item, _below(schemas, index), (*steps, index), option, is_option)
        elif value not in (None, "") and not isinstance(value, bool):
            is_secret = any(schema.get("writeOnly") for schema in schemas)
            is_suspect = _has_suspect_name(steps, anywhere=node_type is None)
            flag = _suspect_flag_before(node.config, steps)
            is_data = not (is_option or is_secret or option in PAIRS or option in CONTENT)
            yield Field(
                steps, value, is_option, is_data, is_secret or is_suspect or bool(flag), flag
            )

    return search(node.config, [_schema_of(node_type)] if node_type else [], (), "", False)


def names_a_credential(name: str) -> bool:
    return bool(_SUSPECT_NAME.search(name)) and not _HARMLESS_NAME.fullmatch(name)


def credentials_in_url(url: str) -> list[Credential]:
    return _credentials_in(url, [_QUERY])


def at(value: Json, steps: Steps) -> Json:
    return reduce(getitem, steps, value)


def _credentials_in(text: str, syntaxes: Iterable[_Syntax]) -> list[Credential]:
    """In order, and without those that lie inside another."""
    found = [
        Credential(f"password for {login['host']}", *login.span("password"))
        for login in (*_LOGIN.finditer(text), *_LONE_USER.finditer(text))
    ]
    for syntax in syntaxes:
        found += _named_credentials(text, syntax)
    literal: list[Credential] = []
    for each in sorted(found, key=lambda each: (each.start, -each.end)):
        is_inside = literal and each.start < literal[-1].end
        if not is_inside and not _REFERENCE.fullmatch(text, each.start, each.end):
            literal.append(each)
    return literal


def _named_credentials(text: str, syntax: _Syntax) -> Iterator[Credential]:
    position = 0
    while lead := syntax.lead.search(text, position):
        name, position = lead[1], lead.end()
        is_suspect = names_a_credential(name) or (syntax is _QUERY and name.lower() in _QUERY_KEYS)
        if is_suspect and (value := syntax.value.match(text, position)):
            yield Credential(f"{syntax.label} {name}", *value.span())
            position = value.end()


def _below(schemas: list[JsonObject], step: str | int) -> list[JsonObject]:
    """The schemas of one field or item. All that is inside a secret is secret."""
    below = [schema for schema in schemas if schema.get("writeOnly")]
    for schema in schemas:
        others = schema.get("items") or schema.get("additionalProperties")
        if found := schema.get("properties", {}).get(step, others):
            below.append(found)
    return below


def _has_suspect_name(steps: Steps, anywhere: bool) -> bool:
    """Whether a name that the user chose, on the way to a value, is a credential's."""
    is_users = anywhere
    for step in steps:
        if is_users and names_a_credential(str(step)):
            return True
        is_users = is_users or step in PAIRS or step in CONTENT
    return False


def _suspect_flag_before(config: JsonObject, steps: Steps) -> str:
    match steps:
        case (*outer, "command", int(index)) if index and not str(at(config, steps)).startswith(
            "-"
        ):
            word = str(at(config, (*outer, "command", index - 1)))
            if re.fullmatch(r"--?[\w-]+", word) and names_a_credential(word):
                return word
    return ""


@lru_cache(maxsize=1024)
def _schema_of(node_type: NodeType) -> JsonObject:
    return options_schema(node_type.options)
