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
    Message,
    as_text,
    encode_json,
    extend_path,
    quoted,
)
from yukta.plugin import Context, Effect, Many, OptionError, Output, Site, option, processor

from .._common import (
    DEFAULT_MAX_BYTES,
    FailureMode,
    check_routing,
    checking,
    routed_port,
    routed_ports,
)
from ._call import Call, NoReply, check_url, fetch, is_json
from ._paging import Paging

Method = Literal["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD"]

_METHODS = get_args(Method)
_READING_METHODS = ("GET", "HEAD")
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
    concurrency: int = option(16, above=0, doc="Requests at once; results keep the input's order")
    failure_mode: FailureMode = option(
        "ERROR",
        doc="`CONTINUE` emits a response of any status, and status 0 when there was no response",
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
        for key, value, check in (
            ("method", self.method, _method),
            ("timeout", self.timeout, _seconds),
        ):
            if isinstance(value, Text) and value.is_constant:
                with checking(key):
                    check(value.source)

    def effect(self) -> Effect:
        return "repeatable" if self.method in _READING_METHODS else "once"

    def idle_timeout(self) -> float:
        return 5 + (_LONGEST_TIMEOUT if isinstance(self.timeout, Text) else self.timeout)

    def ports(self) -> tuple[str, ...]:
        return routed_ports(self.route_by_status)


def _prepare(options: RequestOptions, site: Site) -> RequestOptions:
    if options.paginate:
        options.paginate.compile(site)
    return options


@processor(
    "HTTP_REQUEST",
    options=RequestOptions,
    prepare=_prepare,
    effect=lambda options: "none" if options.paginate else options.effect(),  # Pages are steps.
    resumable=lambda options: options.paginate is not None,
    idle_timeout=RequestOptions.idle_timeout,
    ports=RequestOptions.ports,
    concurrency=lambda options: options.concurrency,
    careful=True,
)
async def http_request(message: Message, options: RequestOptions, context: Context) -> Json:
    """Calls a URL, and emits `status`, `success`, `headers` and `body`, parsed if it is JSON.

    Each request has an `Idempotency-Key` that stays the same through retries and recovery.

    With `paginate` it emits the [items of every page](composition.md#paging) instead.
    """
    if options.paginate:
        return _pages(message, options, options.paginate, context)
    return await _exchange(_call(message, options, context), options, context)


async def _pages(
    message: Message, options: RequestOptions, paging: Paging, context: Context
) -> AsyncIterator[Many]:
    async def fetch_page(page: int, pointer: str | None, step: Context) -> Json:
        first = _call(message, options, step)
        call = structs.replace(first, url=paging.url_of(pointer, first.url))
        response = await _exchange(call, options, step)
        return paging.read(response.payload, page, call.url, step)

    page, pointer = context.cursor or (0, None)
    while not page or pointer is not None:
        if page == paging.max_pages:
            raise BadInput(f"There are more pages than paginate.maxPages ({page})")
        page += 1
        items, pointer = await context.step(
            "page", partial(fetch_page, page, pointer), options.effect()
        )
        yield Many(items, metadata={"page": page}, cursor=[page, pointer])


async def _exchange(call: Call, options: RequestOptions, context: Context) -> Output:
    try:
        reply = await fetch(context, call)
    except CallFailed as error:
        in_doubt = isinstance(error, NoReply) and error.sent and call.method not in _READING_METHODS
        if options.failure_mode == "ERROR":
            if in_doubt:
                raise InDoubt(str(error)) from error
            raise
        if in_doubt:
            context.report_doubt(str(error))
        return _output(0, False, {}, str(error), options)
    if not reply.is_success and options.failure_mode == "ERROR":
        raise reply.failure()
    return _output(reply.status, reply.is_success, reply.headers, reply.body(), options)


def _output(
    status: int, success: bool, headers: dict[str, str], body: Json, options: RequestOptions
) -> Output:
    payload = {"status": status, "success": success, "headers": headers, "body": body}
    return Output(payload, routed_port(options.route_by_status, success), {"status": status})


def _call(message: Message, options: RequestOptions, context: Context) -> Call:
    method, timeout = options.method, options.timeout
    headers = {"idempotency-key": context.call_key, **_headers(message, options, context)}
    body = None
    if options.body is not None:
        declared = headers.get("content-type")
        headers["content-type"], text = _body(options.body, declared, message, context)
        body = text.encode()
    return Call(
        method=_method(method.fill_text(message, context)) if isinstance(method, Text) else method,
        url=options.url.fill_url(message, context),
        headers=headers,
        body=body,
        timeout=(
            _seconds(timeout.fill_text(message, context)) if isinstance(timeout, Text) else timeout
        ),
        max_bytes=options.max_bytes,
    )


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
