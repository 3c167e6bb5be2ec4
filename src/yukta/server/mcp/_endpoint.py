"""Where MCP requests come in. The SDK is slow to import, so the first request loads it."""

from typing import TYPE_CHECKING, Any

import trio
from quart import request
from quart_trio import QuartTrio

from yukta.service import Invocation, Service

from .._envelope import Answer
from .._gate import CALLER
from .._guard import MCP_PATHS

if TYPE_CHECKING:
    from ._protocol import Protocol


def add_mcp(app: QuartTrio, service: Service) -> None:
    """Stateless: each POST stands alone, and is answered with one JSON document."""
    protocol: Protocol | None = None
    loading = trio.Lock()

    async def view() -> Answer:
        nonlocal protocol
        async with loading:
            protocol = protocol or await trio.to_thread.run_sync(_load)
        scope: Any = request.scope
        return await protocol.answer(Invocation(service, scope[CALLER]), scope, await request.data)

    for path in MCP_PATHS:
        app.add_url_rule(path, "mcp", view, methods=["POST"])


def _load() -> "Protocol":
    from ._protocol import Protocol

    return Protocol()
