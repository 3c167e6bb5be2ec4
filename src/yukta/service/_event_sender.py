"""This server's events, sent to each other server that has readers of the feed."""

from contextlib import ExitStack

import trio
from msgspec import Struct

from yukta.model import Json, encode_json
from yukta.peers import Channel
from yukta.supervisors import FeedEvent, Subscription, Supervision

from ._wait_scope import WaitScope

EVENTS = "events"
JOINED_THE_FEED = "joined the feed"

_MOST_IN_A_BATCH = 500
_LAST_EVENTS_PATIENCE = 1.0


class Batch(Struct, array_like=True):
    """The first of a stream is sent at once, and says that nothing after it will be left out."""

    events: list[tuple[str, Json]]  # Each with its type.
    missed: int
    is_last: bool


class EventSender:
    """Make it before recovery: it keeps the events of the boot for servers that are there first."""

    def __init__(self, supervision: Supervision) -> None:
        self._feed = supervision.feed
        self._peers = supervision.engine.peers
        self._since_boot = {each.epoch: self._subscribe() for each in self._peers.members.others}
        self._closing = WaitScope()
        self._streams: set[trio.Event] = set()  # Each is set when its stream has ended.
        self._peers.stream_handlers[EVENTS] = self._send

    async def introduce(self) -> None:
        """Wait until the servers that have readers follow this one. They must know its URL."""
        await self._peers.ask_all(JOINED_THE_FEED)
        while self._since_boot:
            self._since_boot.popitem()[1][0].close()

    async def close(self) -> None:
        """Send the last events, and say that they are the last."""
        with trio.move_on_after(_LAST_EVENTS_PATIENCE):
            if self._streams:
                await self._feed.flush()
            self._closing.cancel()
            for ended in list(self._streams):
                await ended.wait()

    def _subscribe(self) -> tuple[ExitStack, Subscription]:
        held = ExitStack()
        return held, held.enter_context(self._feed.subscribe())

    async def _send(self, follower: int, channel: Channel) -> None:
        kept = self._since_boot.pop(follower, None)
        held, subscription = kept or self._subscribe()
        self._streams.add(ended := trio.Event())
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(channel.receive)  # It raises when the follower hangs up.
                await self._send_batches(subscription, channel)
                nursery.cancel_scope.cancel()
        finally:
            self._streams.remove(ended)
            ended.set()
            held.close()

    async def _send_batches(self, subscription: Subscription, channel: Channel) -> None:
        events: list[FeedEvent] = []
        told = 0
        while True:
            while subscription.unread and len(events) < _MOST_IN_A_BATCH:
                events.append(await anext(subscription))
            missed, told = subscription.dropped - told, subscription.dropped
            is_last = self._closing.is_cancelled and not subscription.unread
            await channel.send(encode_json(Batch([(e.type, e) for e in events], missed, is_last)))
            if is_last:
                return
            events.clear()
            with self._closing.move_on_after():
                events.append(await anext(subscription))
