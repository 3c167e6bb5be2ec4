"""Whole messages over a stream."""

import trio

from yukta.model import Unavailable

_HEADER = 4
_LARGEST = 2**28


class PeerLost(Unavailable):
    """The connection to another server ended. What was sent may or may not have arrived."""


class Channel:
    """One task may send while another receives. Both raise `PeerLost`."""

    def __init__(self, stream: trio.abc.Stream) -> None:
        self._stream = stream
        self._unread = bytearray()

    async def send(self, message: bytes) -> None:
        try:
            await self._stream.send_all(len(message).to_bytes(_HEADER) + message)
        except (trio.BrokenResourceError, trio.ClosedResourceError) as error:
            raise _lost() from error

    async def receive(self) -> bytes:
        await self._read_until(_HEADER)
        if (end := _HEADER + int.from_bytes(self._unread[:_HEADER])) > _LARGEST:
            raise _lost()
        await self._read_until(end)
        message = bytes(self._unread[_HEADER:end])
        del self._unread[:end]
        return message

    async def _read_until(self, size: int) -> None:
        while len(self._unread) < size:
            try:
                data = await self._stream.receive_some()
            except (trio.BrokenResourceError, trio.ClosedResourceError) as error:
                raise _lost() from error
            if not data:
                raise _lost()
            self._unread += data


def _lost() -> PeerLost:
    return PeerLost("The connection to another server was lost, so its answer is unknown")
