"""Hypercorn's connection, made to cost less for each request."""

import math
from contextlib import suppress
from typing import Any

import trio
from hypercorn.events import Closed, Event, RawData, Updated
from hypercorn.trio.tcp_server import TCPServer

_KEEP_ALIVE = 75.0  # Longer than clients keep theirs, so that they are the ones who close.
_SUCCESS = b"HTTP/1.1 2"


class Connection(TCPServer):
    """It has one idle clock, not a task for each request, and answers in one write, not three."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._idle = trio.move_on_at(trio.current_time() + _KEEP_ALIVE)
        self._head = b""

    async def protocol_send(self, event: Event) -> None:
        if isinstance(event, Updated):
            patience = 0 if self.context.terminated.is_set() else _KEEP_ALIVE
            self._idle.deadline = trio.current_time() + patience if event.idle else math.inf
        elif not isinstance(event, RawData):
            await super().protocol_send(event)
        elif not self._head and event.data.startswith(_SUCCESS) and b"content-length" in event.data:
            self._head = event.data  # Its body, if only an empty one, comes next.
        elif data := self._head + event.data:
            self._head = b""
            await super().protocol_send(RawData(data))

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
