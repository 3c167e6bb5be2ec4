"""The application behind the gate."""

from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any

import trio
from quart import Response, request
from quart.wrappers.base import BaseRequestWebsocket
from quart_trio import QuartTrio
from quart_trio.asgi import TrioASGIHTTPConnection
from werkzeug.exceptions import HTTPException
from werkzeug.routing import MapAdapter

from yukta.graph import session_schema
from yukta.model import Json, encode_json
from yukta.service import Service

from ._envelope import JSON, Answer, explain, failure
from ._guard import HEALTH_PATH, Guard
from ._hooks import add_hooks
from ._openapi import openapi_document
from ._rest import add_rest
from .mcp import add_mcp
from .web import add_web


class _Handler(TrioASGIHTTPConnection):
    async def __call__(self, receive: Any, send: Any) -> None:
        """A POST to the API is finished even if its client leaves, so no task watches for that.

        That also saves about 8% of the CPU time of a REST start. It calls two private methods, so
        the versions of Quart and Quart-Trio are capped.
        """
        scope = self.scope
        is_api_post = scope["method"] == "POST" and scope["path"].startswith("/api/")
        if not is_api_post or scope["http_version"] != "1.1":
            await super().__call__(receive, send)
            return
        asked = self._create_request_from_scope(send)
        asked.body.set_result((await receive())["body"])  # The gate hands it over whole.
        await self._send_response(send, await self.app.handle_request(asked))


class LeanApp(QuartTrio):
    """Quart, less the work for each request that Yukta has no use for."""

    asgi_http_class = _Handler

    def create_url_adapter(self, request: BaseRequestWebsocket | None) -> MapAdapter | None:
        """Routes do not depend on the Host, and Quart fails on one that is no valid name."""
        if request is None:
            return None
        return self.url_map.bind(
            "localhost",
            url_scheme=request.scheme,
            default_method=request.method,
            path_info=request.path,
        )


def make_app(service: Service, guard: Guard) -> QuartTrio:
    app = LeanApp("yukta.server", static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = None  # The gate has seen to it.
    app.url_map.merge_slashes = False
    app.register_error_handler(HTTPException, _no_such_route)
    app.register_error_handler(Exception, _fault)
    add_rest(app, service)
    add_hooks(app, service)
    add_mcp(app, service)
    add_web(app, service, guard)

    async def health() -> Response:
        is_up = service.engine.store.outage is None and not service.following.is_cancelled
        body = encode_json({"status": "UP" if is_up else "DOWN"})
        return app.response_class(body, 200 if is_up else 503, content_type=JSON)

    registry = service.engine.catalogue.registry
    app.add_url_rule(HEALTH_PATH, "health", health)
    app.add_url_rule("/v3/api-docs", "openapi", _made_once(openapi_document))
    app.add_url_rule("/schema/session.json", "schema", _made_once(lambda: session_schema(registry)))
    return app


def _made_once(make: Callable[[], Json]) -> Callable[[], Awaitable[Answer]]:
    encoded = cache(lambda: encode_json(make()))

    async def view() -> Answer:
        return Answer(await trio.to_thread.run_sync(encoded), 200, {"content-type": JSON})

    return view


async def _no_such_route(error: HTTPException) -> Answer:
    allowed = getattr(error, "valid_methods", None)
    message = f"{request.method} is not allowed here" if allowed else error.name
    answer = failure(error.code or 500, message, request.path)
    if allowed:
        answer.headers["allow"] = ", ".join(sorted(allowed))
    return answer


async def _fault(error: Exception) -> Answer:
    return explain(error, request.path)
