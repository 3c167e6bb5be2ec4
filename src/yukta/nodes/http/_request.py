"""HTTP_REQUEST."""

import re
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import Literal, get_args
from urllib.parse import quote_plus, urlencode

import attrs
from msgspec import structs

from yukta.expressions import Fillable, MissingValue, Text
from yukta.model import (
    BadInput,
    CallFailed,
    InDoubt,
    Json,
    JsonObject,
    Message,
    as_text,
    encode_json,
    extend_path,
    quoted,
)
from yukta.plugin import (
    Context,
    Effect,
    Fallback,
    Many,
    OptionError,
    Output,
    Site,
    option,
    processor,
)

from .._common import (
    DEFAULT_MAX_BYTES,
    FailureMode,
    check_routing,
    checking,
    routed_port,
    routed_ports,
)
from ._errors import RETRY_ON_STATUS, check_statuses, retrying_on
from ._fetch import fetch
from ._messages import READING_METHODS, HttpCall, Reply, check_url, is_json, shown_url
from ._paging import Paging, Position

Method = Literal["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD"]

_METHODS = get_args(Method)
_LONGEST_TIMEOUT = 86_400
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONTROL_CHARACTER = re.compile(r"[\0-\x08\n-\x1f\x7f]")
_OPENS_AS_JSON = re.compile(r'\s*(?:\{\s*["}]|\[\s*(?:["{\[\]]|(?:\d|\$\{).*\]\s*$))', re.DOTALL)
_JSON_LINES = re.compile(r"[^;]*json", re.IGNORECASE)  # Such as x-ndjson, jsonl and json-seq.
_MARKUP = re.compile(r"[^;]*[/+](?:xml|html)\s*(?:;|$)", re.IGNORECASE)
_PLAIN_TEXT = "text/plain; charset=utf-8"
_FORM = "application/x-www-form-urlencoded"


@attrs.frozen(kw_only=True)
class RequestOptions:
    url: Text = option(doc="Where to call. Message data in it is percent-encoded")
    method: Method | Text = option("GET", doc="Only `GET` and `HEAD` are repeated after a crash")
    headers: dict[str, Text] = option(
        factory=dict, doc="A header that is one placeholder is left out if that finds nothing"
    )
    body: Text | Fillable | None = option(
        None,
        doc="An object is sent as JSON, or as a form if `Content-Type` says so. In text, values "
        "are [escaped](expressions.md#data-stays-data) for that type, which is JSON if the text "
        "opens like it",
    )
    timeout: float | Text = option(
        30, above=0, at_most=_LONGEST_TIMEOUT, doc="Seconds for the whole call"
    )
    max_bytes: int = option(DEFAULT_MAX_BYTES, above=0, doc="Largest response, once decompressed")
    encoding: str | None = option(
        None, doc="The response's encoding, such as `cp1252`; by default its charset, or else UTF-8"
    )
    redirect_as_get: bool = option(
        False, doc="Follow a write's 302 with a GET, as a browser does after a form"
    )
    retry_on_status: list[int] | None = option(None, doc=RETRY_ON_STATUS)
    concurrency: int = option(16, above=0, doc="Requests at once; results keep the input's order")
    failure_mode: FailureMode = option(
        "ERROR",
        doc="After the last retry, `CONTINUE` emits a response of any status, and status 0 when "
        "there was none that could be read",
    )
    route_by_status: bool = option(
        False, doc="With `CONTINUE`: emit on the port `success` for 2xx, and else on `failure`"
    )
    paginate: Paging | None = option(None, doc="Fetch page after page, and emit each item")

    def __attrs_post_init__(self) -> None:
        check_routing("routeByStatus", self.route_by_status, self.failure_mode)
        if self.paginate and self.failure_mode != "ERROR":
            raise OptionError("paginate", "needs failureMode ERROR; use engine.onError to go on")
        for name in self.headers:
            if not _HEADER_NAME.fullmatch(name):
                raise OptionError(extend_path("headers", name), "is not a header's name")
        check_url("url", self.url)
        check_statuses("retryOnStatus", self.retry_on_status)
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise OptionError("encoding", f"unknown encoding {quoted(self.encoding)}") from None
        for key, value, check in (
            ("method", self.method, _method),
            ("timeout", self.timeout, _seconds),
        ):
            if isinstance(value, Text) and value.is_constant:
                with checking(key):
                    check(value.source)

    def effect(self) -> Effect:
        return "repeatable" if self.method in READING_METHODS else "once"

    def idle_timeout(self) -> float:
        return 5 + (_LONGEST_TIMEOUT if isinstance(self.timeout, Text) else self.timeout)

    def ports(self) -> tuple[str, ...]:
        return routed_ports(self.route_by_status)


def _prepare(options: RequestOptions, site: Site) -> RequestOptions:
    if options.paginate:
        options.paginate.compile(site)
    return options


def _target(message: Message, options: RequestOptions, context: Context) -> str:
    url = options.url.fill_url(message, context)
    return f"{_method_for(message, options, context)} {shown_url(url)}"


@processor(
    "HTTP_REQUEST",
    options=RequestOptions,
    prepare=_prepare,
    effect=lambda options: "none" if options.paginate else options.effect(),  # Pages are steps.
    resumable=lambda options: options.paginate is not None,
    idle_timeout=RequestOptions.idle_timeout,
    ports=RequestOptions.ports,
    concurrency=lambda options: options.concurrency,
    target=_target,
    careful=True,
)
async def http_request(message: Message, options: RequestOptions, context: Context) -> Json:
    """Calls a URL, and emits `status`, `success`, `headers` and `body`, parsed if it is JSON.

    Each request has an `Idempotency-Key` that stays the same through retries and recovery.

    The body must be text. `headers['set-cookie']` is a list, and a cookie that a redirect sets is
    sent for the rest of that call. Only a 303 turns a write into a GET.

    With `paginate` it emits the [items of every page](composition.md#paging) instead.
    """
    if options.paginate:
        return _pages(message, options, options.paginate, context)
    return await _exchange(_call(message, options, context), options, context)


async def _pages(
    message: Message, options: RequestOptions, paging: Paging, context: Context
) -> AsyncIterator[Many]:
    async def fetch_page(position: Position, url: str, step: Context) -> Json:
        response = await _exchange(
            structs.replace(_call(message, options, step), url=url), options, step
        )
        return paging.read(response.payload, position.page + 1, url, step)

    method, first_url = (
        _method_for(message, options, context),
        options.url.fill_url(message, context),
    )
    position = Position(*context.cursor or ())
    while not position.is_at_end:
        if position.page == paging.max_pages:
            raise BadInput(f"There are more pages than paginate.maxPages ({position.page})")
        url = paging.url_of(position.pointer, first_url)
        page = await context.step(
            "page",
            partial(fetch_page, position, url),
            options.effect(),
            f"{method} {shown_url(url)}",
        )
        match page:
            case [list(items), pointer]:
                ready, position = paging.advance(position, items, pointer)
            case _:  # It was in doubt, and a person has said that it was done.
                raise BadInput("A page that is settled as done needs the result [items, next]")
        items = ready.pop(position.page, [])
        for number, earlier in ready.items():
            yield Many(earlier, metadata={"page": number})
        yield Many(items, metadata={"page": position.page}, cursor=list(position))


async def _exchange(call: HttpCall, options: RequestOptions, context: Context) -> Output:
    reply = None
    try:
        with retrying_on(options.retry_on_status):
            reply = await fetch(context, call)
            if not reply.is_success:
                raise reply.failure()
    except (CallFailed, InDoubt) as error:
        if options.failure_mode == "ERROR":
            raise
        unanswered = {"status": 0, "success": False, "headers": {}, "body": str(error)}
        raise Fallback(_output(_payload(reply) if reply else unanswered, options)) from error
    return _output(_payload(reply), options)


def _payload(reply: Reply) -> JsonObject:
    headers = {**reply.headers, "set-cookie": reply.cookies} if reply.cookies else reply.headers
    return {
        "status": reply.status,
        "success": reply.is_success,
        "headers": headers,
        "body": reply.body(),
    }


def _output(payload: JsonObject, options: RequestOptions) -> Output:
    port = routed_port(options.route_by_status, payload["success"])
    return Output(payload, port, {"status": payload["status"]})


def _call(message: Message, options: RequestOptions, context: Context) -> HttpCall:
    timeout = options.timeout
    headers = {"idempotency-key": context.call_key, **_headers(message, options, context)}
    body = None
    if options.body is not None:
        declared = headers.get("content-type")
        headers["content-type"], text = _body(options.body, declared, message, context)
        body = text.encode()
    return HttpCall(
        method=_method_for(message, options, context),
        url=options.url.fill_url(message, context),
        headers=headers,
        body=body,
        timeout=(
            _seconds(timeout.fill_text(message, context)) if isinstance(timeout, Text) else timeout
        ),
        max_bytes=options.max_bytes,
        encoding=options.encoding,
        redirect_as_get=options.redirect_as_get,
    )


def _method_for(message: Message, options: RequestOptions, context: Context) -> str:
    method = options.method
    return _method(method.fill_text(message, context)) if isinstance(method, Text) else method


def _method(text: str) -> str:
    if text.upper() not in _METHODS:
        raise BadInput(f"The method must be one of {', '.join(_METHODS)}, not {quoted(text)}")
    return text.upper()


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) <= _LONGEST_TIMEOUT:
            return float(text)
    raise BadInput(f"The timeout must be seconds, above 0 and within a day, not {quoted(text)}")


def _headers(message: Message, options: RequestOptions, context: Context) -> dict[str, str]:
    headers = {}
    for name, text in options.headers.items():
        try:
            value = text.fill_text(message, context).strip()
        except MissingValue:
            if text.is_single:
                continue
            raise
        if _CONTROL_CHARACTER.search(value):
            raise BadInput(f"The header {name} would hold a line break or a control character")
        headers[name.lower()] = value
    return headers


def _body(
    body: Text | Fillable, content_type: str | None, message: Message, context: Context
) -> tuple[str, str]:
    """The Content-Type, and the body with message data escaped as that type needs."""
    if content_type and content_type.lower().startswith(_FORM):
        return content_type, _form(body, message, context)
    if isinstance(body, Fillable):
        return content_type or "application/json", encode_json(body.fill(message, context)).decode()
    if is_json(content_type) if content_type else _OPENS_AS_JSON.match(body.source):
        return content_type or "application/json", body.fill_json_text(message, context)
    if content_type and not body.stands_alone:  # A lone placeholder is the whole document.
        if _JSON_LINES.match(content_type):
            return content_type, body.fill_json_text(message, context)
        if _MARKUP.match(content_type):
            return content_type, body.fill_markup(message, context)
    text = body.fill_text(message, context)
    is_document = body.is_single and _OPENS_AS_JSON.match(text)
    return content_type or ("application/json" if is_document else _PLAIN_TEXT), text


def _form(body: Text | Fillable, message: Message, context: Context) -> str:
    if isinstance(body, Text) and not body.is_single:
        return body.fill_text(message, context, escape=quote_plus)
    fields = body.fill(message, context)
    if not isinstance(fields, dict):
        return as_text(fields)
    lists = {key: value if isinstance(value, list) else [value] for key, value in fields.items()}
    return urlencode([(key, as_text(item)) for key, items in lists.items() for item in items])
