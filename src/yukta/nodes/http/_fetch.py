"""How any node calls out over HTTP: `await fetch(context, HttpCall(...))`.

httpx2 takes a tenth of a second to import, so it stays behind `open_client` until the first call.
"""

import contextlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

import trio

from yukta.plugin import Context
from yukta.settings import Settings

from ._messages import HttpCall, Reply

if TYPE_CHECKING:
    from .client import Client


async def fetch(context: Context, call: HttpCall) -> Reply:
    """Make the call with the engine's one client.

    Raises `BadInput` for a malformed call, `InDoubt` for a write that may have had its effect, and
    `CallFailed` for any other call that got no readable response.
    """
    client = await context.shared(open_client)
    return await client.fetch(call)


@contextlib.asynccontextmanager
async def open_client(settings: Settings) -> AsyncIterator["Client"]:
    """The opener for `Context.shared`."""

    def build() -> "Client":
        from .client import Client

        return Client(settings.http.allowed_hosts)

    client = await trio.to_thread.run_sync(build)
    async with client.httpx:
        yield client
