"""Requests and streams between servers, by topic. Each has a connection of its own."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from typing import TypeAlias

import msgspec
import trio
from msgspec import Struct

from yukta.model import (
    ErrorData,
    Invalid,
    Json,
    Problem,
    Refusal,
    Unavailable,
    encode_json,
    json_decoder,
)
from yukta.store import Server, Store

from ._channel import Channel, PeerLost
from ._network import Network, NotReached

Answerer: TypeAlias = Callable[[Json], Awaitable[Json]]
StreamHandler: TypeAlias = Callable[[Json, Channel], Awaitable[None]]

_PATIENCE_WITH_ALL = 2.0
_LAST_ANSWERS = 2.0

log = logging.getLogger("yukta.peers")


class _Opening(Struct, array_like=True):
    instance: str  # Of the server that is meant, whose port another may have by now.
    topic: str
    body: Json


class _Answer(Struct, array_like=True):
    value: Json = None
    refusal: ErrorData | None = None


_decode_opening = json_decoder(tuple[int, _Opening]).decode
_decode_answer = json_decoder(_Answer).decode


class Peers:
    """Other servers' requests go to `answerers` and their streams to `stream_handlers`.

    A server that has none for a topic yet, as during its boot, counts as not reached.
    """

    def __init__(self, store: Store, network: Network | None) -> None:
        self.members = store.members
        self.answerers: dict[str, Answerer] = {}
        self.stream_handlers: dict[str, StreamHandler] = {}
        self._store = store
        self._network = network
        self._answering: list[trio.Event] = []

    async def serve(self) -> None:
        """When it is cancelled, the requests in hand get a moment to be answered."""
        if (network := self._network) is None:
            return
        serving = trio.CancelScope(shield=True)

        async def serve() -> None:
            with serving:
                await network.serve(self._store, self._converse)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(serve)
            try:
                await trio.sleep_forever()
            finally:
                self.answerers.clear()
                with trio.move_on_after(_LAST_ANSWERS, shield=True):
                    for answered in list(self._answering):
                        await answered.wait()
                serving.cancel()

    async def ask(self, server: Server, topic: str, body: Json = None) -> Json:
        """Raises the other server's own refusal, `NotReached` or `PeerLost`."""
        async with self._connect(server, topic, body) as channel:
            return await _answer_on(channel)

    async def ask_all(
        self, topic: str, body: Json = None, servers: Iterable[Server] | None = None
    ) -> list[Json]:
        """The answers of those who give one soon. By default, all other servers are asked."""
        answers: list[Json] = []

        async def ask(server: Server) -> None:
            with trio.move_on_after(_PATIENCE_WITH_ALL), suppress(Unavailable):
                answers.append(await self.ask(server, topic, body))

        async with trio.open_nursery() as nursery:
            for server in self.members.others if servers is None else servers:
                nursery.start_soon(ask, server)
        return answers

    @asynccontextmanager
    async def stream(self, server: Server, topic: str, body: Json = None) -> AsyncIterator[Channel]:
        """The block begins once the other server has accepted. Raises as `ask` does."""
        async with self._connect(server, topic, body) as channel:
            await _answer_on(channel)
            yield channel

    @asynccontextmanager
    async def _connect(self, server: Server, topic: str, body: Json) -> AsyncIterator[Channel]:
        if self._network is None or server.address is None:
            raise NotReached(f"The server {server.name} takes no connections")
        stream = await self._network.connect(self._store, server.address)
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._close_when_gone, server.epoch, stream)
                channel = Channel(stream)
                opening = _Opening(server.instance, topic, body)
                await channel.send(encode_json([self.members.me.epoch, opening]))
                yield channel
                nursery.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            if len(group.exceptions) > 1:
                raise
            error = group.exceptions[0]
        else:
            return
        finally:
            await trio.aclose_forcefully(stream)
        raise error  # Out here, so that the group does not become its context.

    async def _close_when_gone(self, epoch: int, stream: trio.abc.Stream) -> None:
        """A frozen server would otherwise keep the connection for ever."""
        while self.members.find(epoch):
            await self.members.changed().wait()
        await trio.aclose_forcefully(stream)

    async def _converse(self, stream: trio.abc.Stream) -> None:
        channel = Channel(stream)
        try:
            async with trio.open_nursery() as nursery:
                sender, opening = _decode_opening(await channel.receive())
                nursery.start_soon(self._close_when_gone, sender, stream)
                await self._handle(opening, channel)
                nursery.cancel_scope.cancel()
        except* PeerLost:
            pass
        except* Exception:
            log.exception("A request from another server broke")

    async def _handle(self, opening: _Opening, channel: Channel) -> None:
        topic, is_for_me = opening.topic, opening.instance == self.members.me.instance
        if is_for_me and (handle := self.stream_handlers.get(topic)):
            await channel.send(encode_json(_Answer()))
            await handle(opening.body, channel)
            return
        self._answering.append(answered := trio.Event())
        try:
            answerer = self.answerers.get(topic) if is_for_me else None
            await channel.send(encode_json(await _answer(answerer, opening.body)))
        finally:
            self._answering.remove(answered)
            answered.set()


async def _answer(answerer: Answerer | None, body: Json) -> _Answer:
    try:
        if answerer is None:
            raise NotReached("The other server is starting or stopping")
        return _Answer(await answerer(body))
    except Refusal as refusal:
        problems = msgspec.to_builtins(getattr(refusal, "problems", []))
        return _Answer([getattr(refusal, "summary", ""), problems], ErrorData.of(refusal))


async def _answer_on(channel: Channel) -> Json:
    answer = _decode_answer(await channel.receive())
    if answer.refusal is None:
        return answer.value
    if isinstance(refusal := answer.refusal.error(), Invalid):
        raise Invalid(*msgspec.convert(answer.value, tuple[str, list[Problem]]))
    raise refusal
