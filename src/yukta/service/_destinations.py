"""Where a node sends a credential, as far as its config says.

Node types do not declare this, so it is told from the names and values of their options. Taking
too much for an address only makes someone write a credential again, so the rules lean that way.
"""

import re
from collections.abc import Iterator
from typing import TypeAlias
from urllib.parse import parse_qsl

from yukta.graph import CONTENT, PAIRS, URL, at
from yukta.model import Json, JsonObject, Steps, as_text

Addresses: TypeAlias = frozenset[tuple[Steps, str]]

_URL_NAME = re.compile(r"(url|uri|endpoint)s?$", re.IGNORECASE)
_HOST_NAME = re.compile(
    r"(host(name|addr)?|server|address|domain|broker|proxy|dsn)(e?s)?$"
    r"|^(pg|.*[-_])?port$|^(provider|backend|targetPluginId)$",
    re.IGNORECASE,
)
_NOT_ADDRESSES = (PAIRS | CONTENT) - {"env", "environment", "command"}
_BEFORE_THE_PATH = r"(?:\$\{[^{}]*\}|[^/?#{])*"  # A placeholder may hold `/` or `?`.
_ORIGIN = re.compile(rf"(?:{_BEFORE_THE_PATH}://)?{_BEFORE_THE_PATH}(?=[/?#]|$)")
_PASSWORD = re.compile(r"(://[^:@]*):.*@")
_URL_IN_TEXT = re.compile(rf"""\b{URL.pattern}[^\s"']*""")


def destination_of(config: JsonObject, steps: Steps) -> frozenset[str]:
    """Of the credential at `steps`. An object in a list that has addresses stands by itself."""
    own = at(config, steps)
    found = {origin(own)} if isinstance(own, str) and URL.match(own) else set()
    option = next((n for n, step in enumerate(steps) if step in PAIRS | CONTENT), len(steps))
    items = [steps[: n + 1] for n, step in enumerate(steps[:option]) if isinstance(step, int)]
    for scope in [*reversed(items), ()]:
        if isinstance(value := at(config, scope), dict) and (addresses := origins_in(value)):
            found.update(f"{place} {address}" for place, address in addresses)
            break
    return frozenset(found)


def origins_in(value: Json) -> Addresses:
    """Like `addresses_in`, with each URL cut to its scheme, user, host and port."""
    return frozenset(
        (place, origin(text) if is_url else text) for place, text, is_url in _addresses(value, ())
    )


def addresses_in(value: Json) -> Addresses:
    """Each with the names that lead to it. Objects in lists are left out."""
    return frozenset((place, text) for place, text, _ in _addresses(value, ()))


def origin(url: str) -> str:
    """A database's URL may also name its host in the query."""
    start = _ORIGIN.match(url)
    if start is None:
        return url
    query = [] if url.startswith("http") else parse_qsl(url.partition("?")[2])
    hosts = [f"{name}={value}" for name, value in query if _HOST_NAME.search(name)]
    return " ".join([_PASSWORD.sub(r"\1@", start[0]), *hosts])


def _addresses(value: Json, place: Steps) -> Iterator[tuple[Steps, str, bool]]:
    name = str(place[-1]) if place else ""
    if isinstance(value, dict):
        for key, item in value.items():
            if key not in _NOT_ADDRESSES:
                yield from _addresses(item, (*place, key))
            elif key == "headers" and isinstance(item, dict):
                hosts = [item[header] for header in item if header.lower() == "host"]
                yield from _addresses(hosts, (*place, "host"))
    elif name == "command" and value:
        words = list(map(as_text, value if isinstance(value, list) else [value]))
        yield place, words[0].partition(" ")[0], False
        for url in _URL_IN_TEXT.findall(" ".join(words)):
            yield place, url, True
    elif isinstance(value, list):
        for item in value:
            if not isinstance(item, dict):
                yield from _addresses(item, place)
    elif value is not None:
        text = as_text(value)
        if _URL_NAME.search(name) or _URL_IN_TEXT.fullmatch(text):
            yield place, text, True
        elif _HOST_NAME.search(name):
            yield place, text, False
