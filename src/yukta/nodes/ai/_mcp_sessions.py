"""MCP sessions: one for each server and set of credentials, kept while it is useful."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx2
import trio
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from .._common import DEFAULT_MAX_BYTES
from .._library_logs import allow_muting, library_logs_muted
from ._mcp import Server
from ._mcp_transport import Exchange, Transport, current_exchange

_IDLE_SECONDS = 300.0
_MOST_KEPT = 64

# The SDK logs replies that it cannot parse, unmasked. Each such failure also reaches the caller.
# "client" is the name that its session module logs under.
allow_muting("client", "mcp.client.client", "mcp.client.streamable_http")


class Session:
    """Once `ready`, it has a `client`, or else the `error` that its `handshake` ended in."""

    def __init__(self) -> None:
        self.ready = trio.Event()
        self.client: Client | None = None
        self.error: Exception = ConnectionError("the session was closed")
        self.handshake = Exchange()
        self.users = 0
        self.scope = trio.CancelScope()


class Sessions:
    """Each session has a task of its own, so it outlives the run that opened it."""

    def __init__(self, nursery: trio.Nursery, http: httpx2.AsyncClient) -> None:
        self._nursery = nursery
        self._http = http
        self._open: dict[Server, Session] = {}

    @asynccontextmanager
    async def borrow(self, server: Server) -> AsyncIterator[Session]:
        session = self._open.get(server)
        if session is None or session.scope.cancel_called:
            session = self._open[server] = Session()
            self._nursery.start_soon(self._keep_open, server, session)
        session.users += 1
        session.scope.deadline = math.inf
        try:
            await session.ready.wait()
            yield session
        finally:
            session.users -= 1
            if not session.users:
                is_kept = self._open.get(server) is session and len(self._open) <= _MOST_KEPT
                linger = _IDLE_SECONDS if is_kept and session.client else 0
                session.scope.deadline = trio.current_time() + linger

    def retire(self, server: Server, session: Session) -> None:
        """Let the calls that are using it finish, and give later ones a new session."""
        if self._open.get(server) is session:
            del self._open[server]

    async def _keep_open(self, server: Server, session: Session) -> None:
        current_exchange.set(session.handshake)
        try:
            with session.scope, library_logs_muted():
                async with self._connect(server) as session.client:
                    session.ready.set()
                    await trio.sleep_forever()
        except Exception as error:
            session.error = error
        finally:
            session.client = None
            session.ready.set()
            self.retire(server, session)

    def _connect(self, server: Server) -> Client:
        http = httpx2.AsyncClient(
            transport=Transport(self._http),
            headers=httpx2.Headers({"user-agent": "yukta", **dict(server.headers)}, "utf-8"),
            timeout=None,
        )
        transport = streamable_http_client(
            server.url,
            http_client=http,
            max_sse_event_size=DEFAULT_MAX_BYTES,
            keep_open_on_network_error=True,
        )
        # Checking a result would list the tools after the call, and could fail one that worked.
        return Client(transport, cache=None, validate_tool_results=False)
