"""Hypercorn's connection, made to cost less for each request.

Hypercorn starts and cancels a task for each request, to close the connection once it has been idle.
Moving one deadline instead saves about 12% of the CPU time of a REST start. That takes overriding
private methods, so Hypercorn's version is capped, and tests/server/test_connection.py pins them.
"""

import math
from contextlib import suppress
from typing import Any

import trio
from hypercorn.events import Closed, Event, RawData, Updated
from hypercorn.trio.tcp_server import TCPServer

_KEEP_ALIVE = 75.0  # Longer than clients keep theirs, so that they are the ones who close.


class Connection(TCPServer):
    """It has one idle clock, and makes no empty writes."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._idle = trio.move_on_at(trio.current_time() + _KEEP_ALIVE)

    async def protocol_send(self, event: Event) -> None:
        if isinstance(event, Updated):
            patience = 0 if self.context.terminated.is_set() else _KEEP_ALIVE
            self._idle.deadline = trio.current_time() + patience if event.idle else math.inf
        elif not isinstance(event, RawData) or event.data:
            await super().protocol_send(event)

    async def _idle_timeout(self) -> None:
        with self._idle:
            await self.context.terminated.wait()
            if self._idle.deadline == math.inf:
                await trio.sleep_forever()
        with trio.CancelScope(shield=True):
            await self._initiate_server_close()

    async def _read_data(self) -> None:
        with suppress(trio.ClosedResourceError, trio.BrokenResourceError):
            while data := await self.stream.receive_some():
                await self.protocol.handle(RawData(bytes(data)))
                # Hypercorn takes the preface of HTTP/2 for a request that is still being answered.
                is_idle = getattr(self.protocol.protocol, "idle", False)
                if is_idle and self._idle.deadline == math.inf:
                    await self.protocol_send(Updated(idle=True))
            await self.protocol.handle(RawData(b""))
        await self.protocol.handle(Closed())
        await self.idle_task.stop()  # Or what the client has closed is held for the idle time.
