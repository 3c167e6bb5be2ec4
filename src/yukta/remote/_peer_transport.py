"""The connection over which one server lends its workers to another."""

from yukta.peers import Channel, PeerLost

from ._frames import PROTOCOL, Disconnected

LENDING_TOPIC = f"workers/lend/{PROTOCOL}"


class PeerTransport:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    async def send(self, message: bytes) -> None:
        try:
            await self._channel.send(message)
        except PeerLost:
            raise Disconnected("the connection closed") from None

    async def receive(self) -> bytes:
        try:
            return await self._channel.receive()
        except PeerLost:
            raise Disconnected("the connection closed") from None
