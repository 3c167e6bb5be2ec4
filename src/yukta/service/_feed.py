"""The event feed for outside readers. However many, they cost the runs one subscription."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice

import trio

from yukta.supervisors import EventFeed, FeedEvent, Subscription

_KEPT = 4096


class RecentEvents:
    """The newest events, by position. A reader who falls further behind misses some."""

    def __init__(self, feed: EventFeed, nursery: trio.Nursery) -> None:
        self.end = 0
        self._feed = feed
        self._nursery = nursery
        self._events = deque[FeedEvent](maxlen=_KEPT)
        self._grown = trio.lowlevel.ParkingLot()
        self._readers = 0
        self._listening = ExitStack()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Events are gathered only while someone is inside this block."""
        if not self._readers:
            self._subscription = self._listening.enter_context(self._feed.subscribe())
            scope = trio.CancelScope()
            self._listening.callback(scope.cancel)
            self._nursery.start_soon(self._gather, self._subscription, scope)
        self._readers += 1
        try:
            yield
        finally:
            self._readers -= 1
            if not self._readers:
                self._listening.close()
                self._events.clear()

    async def wait_for(self, position: int) -> None:
        while self.end <= position:
            await self._grown.park()

    def read(self, position: int, limit: int) -> list[tuple[int, FeedEvent]]:
        first = self.end - len(self._events)
        self._subscription.dropped += max(0, first - position)
        start = max(first, position)
        return list(enumerate(islice(self._events, start - first, start - first + limit), start))

    async def _gather(self, subscription: Subscription, scope: trio.CancelScope) -> None:
        with scope:
            async for event in subscription:
                self._events.append(event)
                self.end += 1
                if self._grown:
                    self._grown.unpark_all()
