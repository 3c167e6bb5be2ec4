"""From a request to an operation, and from what it returns to a response."""

from collections import defaultdict
from collections.abc import Iterable
from string import punctuation
from typing import Any, cast
from urllib.parse import quote

from quart import Quart, Request, Response, request

from yukta.model import Invalid, encode_json
from yukta.service import (
    Caller,
    EventSource,
    Finished,
    Invocation,
    Paged,
    Repaired,
    Service,
    Tagged,
    Unidentified,
)
from yukta.telemetry import CONTENT_TYPE

from ._envelope import JSON, explain, success
from ._gate import CALLER
from ._route import Route
from ._routes import BARE, ROUTES, STARTS
from ._streams import EVENT_STREAM, Streams

_SAFE_IN_A_HEADER = punctuation.replace("%", "")


def routes_by_endpoint(routes: Iterable[Route] = ROUTES) -> dict[tuple[str, str], list[Route]]:
    """By method and path. A second route is the stream that may be asked for instead."""
    endpoints = defaultdict(list)
    for route in routes:
        endpoints[route.method, route.path].append(route)
    return endpoints


def add_rest(app: Quart, service: Service) -> None:
    streams = Streams(service.following)
    for (method, path), routes in routes_by_endpoint().items():
        rule = path.replace("{", "<").replace("}", ">")
        view = _Endpoint(app, service, streams, routes).answer
        app.add_url_rule(rule, f"{method} {path}", view, methods=[method])


class _Endpoint:
    def __init__(self, app: Quart, service: Service, streams: Streams, routes: list[Route]) -> None:
        self._response = app.response_class
        self._service = service
        self._streams = streams
        self._routes = routes

    async def answer(self, **from_path: str) -> Response:
        asked: Request = cast(Any, request)._get_current_object()  # The proxy is slow.
        route = self._routes[0]
        if len(self._routes) > 1 and EVENT_STREAM in asked.headers.get("accept", ""):
            route = self._routes[1]
        try:
            if not isinstance(caller := asked.scope.get(CALLER), Caller):
                raise Unidentified("A key is needed")
            route.operation.admit(caller, from_path.get("sessionId"))
            arguments = await route.arguments(asked, from_path)
            result = await route.operation(Invocation(self._service, caller), **arguments)
            if isinstance(result, EventSource):
                return await self._stream(result, asked, caller)
            return self._whole(route, result)
        except Exception as error:
            if isinstance(error, Invalid) and "document" in route.places and error.problems:
                error.summary = "Validation failed"
            return self._response(*explain(error, asked.path))

    def _whole(self, route: Route, result: object) -> Response:
        if isinstance(result, bytes):
            return self._response(result, content_type=CONTENT_TYPE)
        if route.operation in BARE:
            return self._response(encode_json(result), content_type=JSON)
        status, message, headers = 200, route.message, {}
        if isinstance(result, Finished):
            message = "Workflow ended"
        elif isinstance(result, Repaired) and result.calls is not None:
            message = "Dry run: nothing was changed"
        elif route.operation in STARTS:
            status = 202
        elif isinstance(result, Tagged):
            result, headers["etag"] = result.value, result.etag
        elif isinstance(result, Paged):
            if result.next_cursor is not None:
                headers["x-next-cursor"] = quote(result.next_cursor, _SAFE_IN_A_HEADER)
            result = result.items
        return self._response(success(status, message, result), status, headers, content_type=JSON)

    async def _stream(
        self, source: EventSource[object], asked: Request, caller: Caller
    ) -> Response:
        headers = {"cache-control": "no-store", "x-accel-buffering": "no"}
        last_id = asked.headers.get("last-event-id", "")
        if await self._streams.is_exhausted(source, last_id):
            # After any 200, a browser connects again.
            return self._response(b"", 204, headers, content_type=EVENT_STREAM)
        body: Any = b""
        if asked.method != "HEAD":
            body = self._streams.frames(source, last_id, caller.signed_out)
            await anext(body)  # Whoever sees the headers misses nothing that happens after them.
        response = self._response(body, 200, headers, content_type=EVENT_STREAM)
        response.timeout = None
        return response
