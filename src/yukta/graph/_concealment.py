"""The texts that a run masks because they are, or give away, a credential in a node's config.

A service seldom repeats a credential as it was written: it drops the `Bearer`, picks one cookie or
decodes the query. So each is taken apart here. Encodings of the parts are left to `Secrets`.
"""

import html
import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote, unquote_plus

from yukta.expressions import SHORTEST_CREDENTIAL
from yukta.model import Node, read_json
from yukta.plugin import Effect

from ._credentials import URL, credentials_in_url, fields_of
from ._registry import Registry

_PLACEHOLDER = re.compile(r"\$\{[^{}]*?(?::-([^{}]*))?\}")  # Its group is the fallback.
_SCHEME = re.compile(r"([\w-]+) +(.+)")
_PAIR = re.compile(r'(?:^|[;, ])[\w.-]+="?([^";,\s]+)')
_PATH = re.compile(r"://[^/?#]*([^?#]*)")


def texts_to_conceal(node: Node, effect: Effect, registry: Registry) -> frozenset[str]:
    written = (
        field.text[start:end]
        for field in fields_of(node, registry)
        # A constant or a child's payload is meant for a later node, which needs it unmasked.
        if not (field.is_data and effect == "none")
        for _, start, end in field.credentials()
    )
    return frozenset(
        text
        for credential in written
        for part in _parts(credential.strip().strip("\"'"))
        for literal in _literals(part)
        for text in _readings(literal)
        if len(text.strip()) >= SHORTEST_CREDENTIAL
    )


def _parts(credential: str) -> Iterator[str]:
    if URL.match(credential):
        yield from _parts_of_url(credential)
        return
    yield credential
    yield from _PAIR.findall(credential)
    if schemed := _SCHEME.fullmatch(credential):
        scheme, token = schemed.groups()
        yield token
        if scheme.lower() == "basic":
            with suppress(ValueError):
                user, _, password = b64decode(token).decode().partition(":")
                yield from (f"{user}:{password}", password or user)


def _parts_of_url(url: str) -> Iterator[str]:
    """Of a URL that is secret as a whole. Its origin stays readable, as errors name it."""
    yield from (url[start:end] for _, start, end in credentials_in_url(url))
    for path in _PATH.findall(url)[:1]:
        yield path
        yield from (step for step in path.split("/") if not (step.isalpha() and step.islower()))


def _literals(text: str) -> Iterator[str]:
    """The text around placeholders, but for a label such as `session=`, and their fallbacks."""
    pieces = _PLACEHOLDER.split(text)
    yield from (before for before in pieces[:-1:2] if not before.endswith(("=", " ", "/")))
    yield from filter(None, pieces[1::2])
    yield pieces[-1]


def _readings(text: str) -> Iterator[str]:
    """As it is written, and as the reader of a URL, a form, XML or JSON understands it."""
    yield from (text, unquote(text), unquote_plus(text), html.unescape(text))
    with suppress(ValueError):
        if isinstance(unescaped := read_json(f'"{text}"'), str):
            yield unescaped
