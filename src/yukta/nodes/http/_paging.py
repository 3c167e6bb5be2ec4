"""HTTP_REQUEST's `paginate`: what a page holds, and where the next one is."""

import re
from urllib.parse import SplitResult, quote, unquote_plus, urljoin, urlsplit

import attrs

from yukta.expressions import MASK, Expression
from yukta.model import BadInput, Json, JsonObject, as_text, quoted
from yukta.plugin import Context, Site, option

from .._common import compile_each

_NAMES = ("body", "headers", "status", "links", "page", "payload", "start")
_LINK = re.compile(r"""<([^<>]*)>[^<]*?;\s*rel\s*=\s*(?:"([^"]*)"|([^\s;,]+))""", re.IGNORECASE)
_DEFAULT_PORTS = {"http": 80, "https": 443}


@attrs.define(kw_only=True)
class Paging:
    items: str = option(doc="An expression that gives the page's list, such as `body.items`")
    next: str = option(
        doc="An expression that gives the next value of `param` or, without that, a URL of the "
        "same origin. Null or empty text ends the paging"
    )
    param: str | None = option(None, doc="The query parameter that chooses the page")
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
    """The URLs of a Link header, by relation."""
    return {
        relation.lower(): url
        for url, several, one in _LINK.findall(header)
        for relation in (several or one).split()
    }
