"""The event feed for outside readers. However many, they cost each server one subscription."""

from collections import deque
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from itertools import islice

import trio

from yukta.model import Json
from yukta.supervisors import FeedEvent, Subscription, Supervision

from ._event_follower import EventFollower, Gap
from ._event_sender import JOINED_THE_FEED

_KEPT = 4096


class RecentEvents:
    """The newest events of all servers, by position. A reader who falls behind misses some."""

    def __init__(self, supervision: Supervision, nursery: trio.Nursery) -> None:
        self.end = 0
        self._feed = supervision.feed
        self._peers = supervision.engine.peers
        self._nursery = nursery
        self._events = deque[FeedEvent | Gap](maxlen=_KEPT)
        self._grown = trio.lowlevel.ParkingLot()
        self._readers = 0
        self._listening = ExitStack()
        self._peers.answerers[JOINED_THE_FEED] = self._welcome

    @asynccontextmanager
    async def reading(self) -> AsyncIterator[None]:
        """Events are gathered only while someone is inside this block."""
        if not self._readers:
            self._subscription = self._listening.enter_context(self._feed.subscribe())
            self._follower = EventFollower(self._peers, self._add)
            scope = trio.CancelScope()
            self._listening.callback(scope.cancel)
            self._nursery.start_soon(self._gather, self._subscription, self._follower, scope)
        self._readers += 1
        try:
            await self._follower.connected()
            yield
        finally:
            self._readers -= 1
            if not self._readers:
                self._listening.close()
                self._events.clear()

    async def wait_for(self, position: int) -> None:
        while self.end <= position:
            await self._grown.park()

    def read(self, position: int, limit: int) -> list[tuple[int, FeedEvent | Gap]]:
        """What is no longer kept comes first, as a gap."""
        first = self.end - len(self._events)
        start = max(first, position)
        found = list(enumerate(islice(self._events, start - first, start - first + limit), start))
        if position < first:
            self._subscription.dropped += first - position
            found.insert(0, (first - 1, Gap(first - position)))
        return found

    async def _welcome(self, _: Json) -> None:
        if self._readers:
            await self._follower.connected()

    async def _gather(
        self, subscription: Subscription, follower: EventFollower, scope: trio.CancelScope
    ) -> None:
        with scope:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(follower.run)
                async for event in subscription:
                    self._add(event)

    def _add(self, event: FeedEvent | Gap) -> None:
        self._events.append(event)
        self.end += 1
        if self._grown:
            self._grown.unpark_all()
