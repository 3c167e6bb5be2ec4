"""What every request passes first. Those behind it get a caller, and a body of bounded size."""

import re
from contextlib import suppress
from typing import Any

import trio
from hypercorn.typing import ASGIFramework, ASGIReceiveCallable, ASGISendCallable

from yukta.model import Refusal, new_id
from yukta.settings import Settings
from yukta.telemetry import request_id

from ._envelope import Answer, explain
from ._guard import Guard

CALLER = "yukta.caller"  # In the ASGI scope: a `Caller`, or `None` on a path that needs no key.

_CLIENTS_ID = re.compile(rb"[A-Za-z0-9-]{1,64}")
_BODY_PATIENCE = 60.0
_LINGER = 5.0


class TooLarge(Refusal):
    """The body is over the limit."""

    status = 413


class TooSlow(Refusal):
    """The body did not arrive."""

    status = 408


class Gate:
    """An ASGI application around another."""

    def __init__(
        self,
        app: ASGIFramework,
        guard: Guard,
        settings: Settings,
        websockets: ASGIFramework | None = None,
    ) -> None:
        self._app = app
        self._websockets = websockets or _refuse_websocket
        self._guard = guard
        self._max_body = settings.limits.max_body

    async def __call__(
        self, scope: Any, receive: ASGIReceiveCallable, send: ASGISendCallable
    ) -> None:
        if scope["type"] != "http":
            await self._websockets(scope, receive, send)
            return
        headers = dict(scope["headers"])
        exchange = _Exchange(headers, receive, send)
        try:
            scope[CALLER] = await self._guard.admit(scope, headers)
            await exchange.read_body(int(headers.get(b"content-length", 0)), self._max_body)
            await self._app(scope, exchange.receive, exchange.send)
        except Exception as error:
            if exchange.has_answered:
                raise
            await exchange.refuse(explain(error, scope["path"]))


async def _refuse_websocket(
    scope: Any, receive: ASGIReceiveCallable, send: ASGISendCallable
) -> None:
    await send({"type": "websocket.close", "code": 1008, "reason": None})


class _Exchange:
    """One request's two channels."""

    def __init__(
        self, headers: dict[bytes, bytes], receive: ASGIReceiveCallable, send: ASGISendCallable
    ) -> None:
        own_id = _clients_id(headers, b"x-request-id") or new_id().encode()
        request_id.set(own_id.decode())
        self.has_answered = False
        self._common_headers = (
            (b"x-request-id", own_id),
            (b"x-correlation-id", _clients_id(headers, b"x-correlation-id") or own_id),
            (b"x-content-type-options", b"nosniff"),
        )
        self._receive = receive
        self._send = send
        self._body: bytearray | None = None
        self._has_more = True

    async def read_body(self, declared: int, limit: int) -> None:
        body = bytearray()
        with trio.move_on_after(_BODY_PATIENCE) as patience:
            while self._has_more and max(declared, len(body)) <= limit:
                body += await self._next_chunk()
        if patience.cancelled_caught:
            raise TooSlow(f"The body did not arrive within {_BODY_PATIENCE:.0f} s")
        if max(declared, len(body)) > limit:
            raise TooLarge(f"The body is larger than {limit} bytes (yukta.limits.max-body)")
        self._body = body

    async def receive(self) -> Any:
        if self._body is None:
            return await self._receive()
        body, self._body = bytes(self._body), None
        return {"type": "http.request", "body": body, "more_body": False}

    async def send(self, event: Any) -> None:
        if event["type"] == "http.response.start":
            self.has_answered = True
            event["headers"] = [*event.get("headers", ()), *self._common_headers]
        await self._send(event)

    async def refuse(self, answer: Answer) -> None:
        """Read on for a while, since closing on unread data would lose the client our answer."""
        fields = {**answer.headers, "content-length": str(len(answer.body))}
        headers = [(name.encode(), value.encode()) for name, value in fields.items()]
        await self.send(
            {"type": "http.response.start", "status": answer.status, "headers": headers}
        )
        await self.send({"type": "http.response.body", "body": answer.body, "more_body": True})
        async with trio.open_nursery() as nursery:
            with trio.move_on_after(_LINGER), suppress(TooSlow):
                while self._has_more:
                    await self._next_chunk()
            nursery.start_soon(self._discard_the_rest)  # Or the server could not hand over its end.
            await self.send({"type": "http.response.body", "body": b"", "more_body": False})
            nursery.cancel_scope.cancel()

    async def _discard_the_rest(self) -> None:
        while True:
            await self._receive()

    async def _next_chunk(self) -> bytes:
        event = await self._receive()
        if event["type"] != "http.request":
            self._has_more = False
            raise TooSlow("The connection closed before the body was whole")
        self._has_more = event["more_body"]
        return event["body"]


def _clients_id(headers: dict[bytes, bytes], name: bytes) -> bytes | None:
    value = headers.get(name)
    return value if value and _CLIENTS_ID.fullmatch(value) else None
