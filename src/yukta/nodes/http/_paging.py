"""HTTP_REQUEST's `paginate`: what a page holds, and where the next one is."""

import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import SplitResult, quote, unquote_plus, urljoin, urlsplit

import attrs

from yukta.expressions import MASK, Expression
from yukta.model import BadInput, Json, JsonObject, as_text, digest, quoted
from yukta.plugin import Context, Site, option

from .._common import compile_each

_NAMES = ("body", "headers", "status", "links", "page", "payload", "start")
_QUOTED = r'"(?:\\.|[^"\\])*+"'
_LINK = re.compile(rf'<([^<>]*)>((?:{_QUOTED}|[^"<])*+)')
_PARAMETER = re.compile(rf";\s*+([^\s=;,]++)\s*+=\s*+({_QUOTED}|[^\s;,]*)")
_DEFAULT_PORTS = {"http": 80, "https": 443}
# A list that comes round again does so at its start or near its end, so only those are remembered.
_FIRST_PAGES, _LATEST_PAGES = 2, 14
# Some APIs answer every page past the end with the last one. This many repeats are taken for that.
_REPEATS_AT_END = 10


class Position(NamedTuple):
    """How far the paging has got. It is stored as the call's cursor."""

    page: int = 0  # Pages fetched.
    pointer: str | None = None  # To the next one.
    fetched: Sequence[list[str]] = ()  # For earlier pages, digests of their pointer and content.
    latest: str | None = None  # A digest of the latest page's items.
    repeats: int = 0  # Pages in a row that repeated the one before. Their items have not left.
    repeated: Sequence[Json] = ()  # The items of each of those.

    @property
    def is_at_end(self) -> bool:
        return self.page > 0 and self.pointer is None


@attrs.define(kw_only=True)
class Paging:
    items: str = option(doc="An expression that gives the page's list, such as `body.items`")
    next: str = option(
        doc="An expression that gives the next value of `param` or, without that, a URL of the "
        "same origin. Null or empty text ends the paging"
    )
    param: str | None = option(None, doc="The query parameter that chooses the page")
    scroll: bool = option(
        False, doc="The server keeps the position, so the same `next` gives a new page each time"
    )
    max_pages: int = option(1000, above=0, doc="If there are more pages, the message fails")
    _compiled: dict[str, Expression] = attrs.field(init=False, repr=False)

    def compile(self, site: Site) -> None:
        sources = {"items": self.items, "next": self.next}
        self._compiled = compile_each("paginate", sources, site, _NAMES)

    def read(self, response: JsonObject, page: int, url: str, context: Context) -> list[Json]:
        """The items of the page at `url`, and a pointer to the next page if there is one."""
        links = _links(response["headers"].get("link", ""))
        root = response | {"links": links, "page": page, "payload": response}
        root["start"] = context.start
        items, pointer = (each.evaluate_on(root, context) for each in self._compiled.values())
        if not isinstance(items, list | None):
            raise BadInput(f"paginate.items gave {quoted(items)} on page {page}, not a list")
        if pointer is False or pointer in (None, "", [], {}):
            return [items or [], None]
        if pointer is True or isinstance(pointer, list | dict):
            raise BadInput(f"paginate.next gave {quoted(pointer)}, not text or a number")
        return [items or [], as_text(pointer) if self.param else _within_origin(url, pointer)]

    def advance(
        self, position: Position, items: list[Json], pointer: str | None
    ) -> tuple[dict[int, list[Json]], Position]:
        """The items to emit now, by page, and where the page just fetched leaves the paging.

        A pointer that comes twice does not prove the end, as a scroll's never changes. A page that
        comes twice does. The same items under a new pointer may be either the end or more data, so
        they wait until another page follows.
        """
        page, fetched = position.page + 1, position.fetched
        address, content, latest = (
            digest(as_text(each))[:16] for each in ([position.pointer], [items, pointer], items)
        )
        if any(content == earlier for _, earlier in fetched):
            return {}, Position(page)
        if items and not self.scroll and any(address == earlier for earlier, _ in fetched):
            raise BadInput(
                f"paginate.next gave {quoted(position.pointer)} twice, and it led to other items "
                f"on page {page}. Make it null on the last page, or set paginate.scroll if those "
                "items are new"
            )
        fetched = [*fetched, [address, content]]
        del fetched[_FIRST_PAGES:-_LATEST_PAGES]
        if items and latest == position.latest and pointer is not None and not self.scroll:
            if position.repeats + 1 == _REPEATS_AT_END:
                return {}, Position(page)
            return {}, Position(page, pointer, fetched, latest, position.repeats + 1, items)
        waiting = {held: list(position.repeated) for held in range(page - position.repeats, page)}
        return waiting | {page: items}, Position(page, pointer, fetched, latest)

    def url_of(self, pointer: str | None, first_url: str) -> str:
        """Scheme and host are always the first page's, since the headers may hold credentials."""
        if pointer is None:
            return first_url
        first = urlsplit(first_url)
        given = {_name_of(pair): pair for pair in first.query.split("&")}
        if self.param:
            kept = [
                pair for pair in first.query.split("&") if pair and _name_of(pair) != self.param
            ]
            chosen = f"{quote(self.param)}={quote(pointer, safe='')}"
            return first._replace(query="&".join([*kept, chosen])).geturl()
        # A secret that the server echoed in its link was masked when the page was recorded.
        path, _, query = pointer.partition("?")
        pairs = [
            given.get(_name_of(pair), pair) if MASK in pair else pair for pair in query.split("&")
        ]
        return first._replace(
            path=first.path if MASK in path else path, query="&".join(pairs)
        ).geturl()


def _within_origin(url: str, link: Json) -> str:
    """The path and query of a link on the page at `url`."""
    if not isinstance(link, str) or not re.search(r"[/?]", link):
        raise BadInput(f"paginate.next gave {quoted(link)}, not a URL; set paginate.param for it")
    try:
        target = urlsplit(urljoin(url, link))
        is_within = _origin(target) == _origin(urlsplit(url))
    except ValueError as error:
        raise BadInput(f"paginate.next gave a malformed URL: {error}") from error
    if not is_within:
        other = f"{target.scheme}://{target.netloc.rpartition('@')[2]}"
        raise BadInput(f"paginate.next leads to another origin, {other}")
    return f"{target.path}?{target.query}"


def _origin(url: SplitResult) -> tuple[str, str | None, int | None]:
    return url.scheme, url.hostname, url.port or _DEFAULT_PORTS.get(url.scheme)


def _name_of(pair: str) -> str:
    return unquote_plus(pair.partition("=")[0])


def _links(header: str) -> dict[str, str]:
    """The first URL of each relation in a Link header. Of several `rel`, the first counts."""
    links: dict[str, str] = {}
    for url, parameters in _LINK.findall(header):
        given = (value for name, value in _PARAMETER.findall(parameters) if name.lower() == "rel")
        for relation in next(given, "").strip("\"'").lower().split():
            links.setdefault(relation, url.strip())
    return links
