"""A request is answered in JSON, is never a fault of the server, and leaves the engine running.

An input is `METHOD TARGET`, a line break and the body. `RUN` in it stands for a waiting run's id.
The server is in this process and has no socket. No node of it reaches outside, and the keys keep a
fuzzed workflow from being run: the one that starts runs does not reach the session that is applied.
"""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from queue import SimpleQueue
from threading import Thread
from typing import Any
from urllib.parse import unquote

import trio

from yukta.graph import Registry
from yukta.model import decode_json
from yukta.nodes import BUILT_IN
from yukta.schedules import scheduling
from yukta.server._app import make_app
from yukta.server._gate import Gate
from yukta.server._guard import Guard
from yukta.service import Service
from yukta.settings import load_settings
from yukta.telemetry import Meters, observed_engine

PAGES = ["rest.md", "mcp.md"]

_REQUESTS_PER_SERVER = 500
_PATIENCE = 0.2  # A stream, or a start that waits for its run, has no end of its own.
_HARMLESS = {"API_TRIGGER", "SPLITTER", "WAIT_FOR_SIGNAL", "CONSOLE_TERMINAL"}
_AUTHOR, _OPERATOR, _ADMIN = "author-" * 5, "operator-" * 4, "admin-" * 6
_SERVER_WIDE = ("/api/control/audit", "/api/sessions/validate", "/actuator/prometheus")
_SETTINGS = {
    "session.store-type": "in-memory",
    "api-keys": [
        {"name": "author", "key": _AUTHOR, "role": "ADMIN", "sessions": ["applied"]},
        {"name": "operator", "key": _OPERATOR, "role": "OPERATOR", "sessions": ["shop"]},
        {"name": "admin", "key": _ADMIN, "role": "ADMIN"},
    ],
}
_WORKFLOW = {
    "nodes": [
        {"nodeId": "in", "type": "API_TRIGGER"},
        {"nodeId": "ask", "type": "WAIT_FOR_SIGNAL", "config": {"signal": "go"}},
        {"nodeId": "out", "type": "CONSOLE_TERMINAL"},
    ],
    "edges": [{"source": "in", "target": "ask"}, {"source": "ask", "target": "out"}],
}


def check(data: bytes) -> None:
    requests, verdicts = _server_thread()
    requests.put(data)
    if (error := verdicts.get()) is not None:
        raise error


@cache
def _server_thread() -> tuple[SimpleQueue[bytes], SimpleQueue[BaseException | None]]:
    """The fuzzer wants to be the caller, so the event loop lives on a thread."""
    queues = SimpleQueue[bytes](), SimpleQueue[BaseException | None]()
    Thread(target=trio.run, args=(_answer_forever, *queues), daemon=True).start()
    return queues


async def _answer_forever(requests: SimpleQueue[bytes], verdicts: SimpleQueue[Any]) -> None:
    while True:
        try:
            async with open_server() as server:
                for _ in range(_REQUESTS_PER_SERVER):
                    await server.check(await trio.to_thread.run_sync(requests.get))
                    verdicts.put(None)
        except BaseException as error:
            verdicts.put(error)


@asynccontextmanager
async def open_server() -> AsyncIterator["Server"]:
    settings = load_settings(_SETTINGS, environ={})
    registry = Registry([each for each in BUILT_IN if each.name in _HARMLESS])
    async with (
        observed_engine(settings, registry) as supervision,
        scheduling(supervision.engine) as schedules,
        trio.open_nursery() as nursery,
    ):
        await supervision.engine.apply({"sessionId": "shop", "workflows": {"main": _WORKFLOW}})
        service = Service(supervision, Meters(supervision), schedules, nursery)
        guard = Guard(settings)
        server = Server(service, Gate(make_app(service, guard), guard, settings))
        logging.getLogger("yukta").addHandler(server.faults)
        try:
            yield server
        finally:
            logging.getLogger("yukta").removeHandler(server.faults)
        nursery.cancel_scope.cancel()


class _Faults(logging.Handler):
    """Keeps the exceptions that the server logs, which no client is shown."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.errors: list[BaseException] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and record.exc_info[1]:
            self.errors.append(record.exc_info[1])


class Server:
    def __init__(self, service: Service, app: Gate) -> None:
        self.faults = _Faults()
        self._engine = service.engine
        self._app = app
        self._run = ""

    async def check(self, data: bytes) -> None:
        if self._engine.live_run(self._run) is None:
            self._run = (await self._engine.start("shop", "main", {"n": 1})).id
        head, _, body = data.replace(b"RUN", self._run.encode()).partition(b"\n")
        start, *parts = await self._exchange(_scope(head), body) or [{}]
        if self.faults.errors:
            raise self.faults.errors.pop()
        assert start.get("status", 0) < 500
        assert self._engine.store.outage is None
        is_json = b"application/json" in dict(start.get("headers", ())).get(b"content-type", b"")
        if is_json and (answer := b"".join(part["body"] for part in parts)):
            decode_json(answer)

    async def _exchange(self, scope: dict[str, Any], body: bytes) -> list[Any]:
        unread = [{"type": "http.request", "body": body, "more_body": False}]
        sent = []

        async def receive() -> Any:
            return unread.pop() if unread else await trio.sleep_forever()

        async def send(event: Any) -> None:
            sent.append(event)
            if event["type"] == "http.response.body" and not event.get("more_body"):
                exchange.cancel()
            elif b"text/event-stream" in dict(event.get("headers", ())).get(b"content-type", b""):
                exchange.relative_deadline = 0.005

        with trio.move_on_after(_PATIENCE) as exchange:
            await self._app(scope, receive, send)
        return sent


def _scope(head: bytes) -> dict[str, Any]:
    """What the HTTP server makes of a request line. It lets only visible ASCII through."""
    method, _, target = head.partition(b" ")
    raw_path, _, query = bytes(each for each in target if 32 < each < 127).partition(b"?")
    path = unquote(raw_path.decode())
    headers = {
        "host": "localhost",
        "x-api-key": _key_for(path),
        "content-type": "application/json",
        "accept": "application/json",
    }
    return {
        "type": "http",
        "http_version": "1.1",
        "scheme": "http",
        "method": method.decode() if method in (b"GET", b"DELETE") else "POST",
        "path": path,
        "raw_path": raw_path,
        "query_string": query,
        "headers": [(name.encode(), value.encode()) for name, value in headers.items()],
        "client": ("127.0.0.1", 1),
    }


def _key_for(path: str) -> str:
    if path == "/api/sessions" or path.startswith("/api/sessions/applied"):
        return _AUTHOR
    return _ADMIN if path in _SERVER_WIDE else _OPERATOR
