"""Following one run, by positions that outlast a restart, or the events of all runs."""

from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from typing import Any, Generic, TypeVar

import attrs

from yukta.engine import LogEntry, ResultEvent, Snapshot
from yukta.model import UNFINISHED, Invalid, NotFound, Problem, choose
from yukta.supervisors import EVENT_TYPES, FeedEvent, Severity

from ._access import Role
from ._event_follower import Gap
from ._operation import Reach, View, operation
from ._service import Invocation

Item = TypeVar("Item")

_ITEMS_AT_ONCE = 2000
_RECENT_SNAPSHOTS = 100


@attrs.frozen
class EventPage(Generic[Item]):
    """Items with their positions. Once read it stays true, so followers can share it."""

    items: Sequence[tuple[int, Item]]
    next_cursor: int
    complete: bool


@attrs.frozen
class EventSource(Generic[Item]):
    """A sequence to follow. Sources with the same key hold the same items."""

    key: Hashable
    start: int
    wait_for: Callable[[int], Awaitable[None]]  # Until there is something to read at a position.
    read: Callable[[int], Awaitable[EventPage[Item]]]
    held: Callable[[], AbstractAsyncContextManager[None]] = nullcontext  # Around all following.
    resumes: bool = True
    has_ended: bool = False  # Nothing more will be added.


class FeedItem(View, frozen=True, kw_only=True):
    """Something that happened in a run. The fields of `event` depend on the `type`."""

    type: str
    severity: str
    event: Any


@operation(Role.VIEWER, Reach.RUN)
async def follow_status(
    call: Invocation,
    *,
    execution_id: str,
    session_id: str | None = None,
    include_history: bool = True,
) -> EventSource[Snapshot]:
    """Follow a run's snapshots, from the last 100 or, without history, from the latest."""
    history = call.engine.history

    async def read(position: int) -> EventPage[Snapshot]:
        changes = await history.changes(execution_id, position)
        return EventPage(changes.snapshots, changes.next_cursor, changes.complete)

    first = await history.changes(execution_id, -_RECENT_SNAPSHOTS if include_history else -1, 1)
    start = first.snapshots[0][0] if first.snapshots else first.next_cursor
    more, has_ended = (
        partial(history.more_events, execution_id),
        await _has_ended(call, execution_id),
    )
    return EventSource(("status", execution_id), start, more, read, has_ended=has_ended)


@operation(Role.VIEWER, Reach.RUN)
async def follow_log_entries(
    call: Invocation, *, execution_id: str, session_id: str | None = None
) -> EventSource[LogEntry]:
    """Follow a run's log."""
    history = call.engine.history

    async def read(position: int) -> EventPage[LogEntry]:
        log = await history.log(execution_id, position, _ITEMS_AT_ONCE)
        return EventPage(
            [(entry.position, entry) for entry in log.entries], log.next_cursor, log.complete
        )

    more, has_ended = (
        partial(history.more_events, execution_id),
        await _has_ended(call, execution_id),
    )
    return EventSource(("entries", execution_id), 0, more, read, has_ended=has_ended)


@operation(Role.VIEWER, Reach.RUN)
async def follow_log(
    call: Invocation, *, execution_id: str, session_id: str | None = None
) -> EventSource[str]:
    """Follow a run's log as lines of text."""
    entries = await follow_log_entries(call, execution_id=execution_id)

    async def read(position: int) -> EventPage[str]:
        page = await entries.read(position)
        lines = [(at, str(entry)) for at, entry in page.items]
        return EventPage(lines, page.next_cursor, page.complete)

    return EventSource(
        ("log", execution_id), 0, entries.wait_for, read, has_ended=entries.has_ended
    )


@operation(Role.VIEWER, Reach.RUN)
async def follow_results(
    call: Invocation,
    *,
    execution_id: str,
    session_id: str | None = None,
    node_id: str | None = None,
) -> EventSource[ResultEvent]:
    """Follow what reaches a run's terminals, or one of them."""
    history = call.engine.history

    async def read(position: int) -> EventPage[ResultEvent]:
        results = await history.results(execution_id, position, _ITEMS_AT_ONCE)
        events = [
            (event.sequence, event)
            for event in results.events
            if node_id is None or event.node_id in (None, node_id)
        ]
        return EventPage(events, results.next_cursor, results.complete)

    run = await history.snapshot(execution_id)
    if node_id not in (None, *(task.node_id for task in run.tasks)):
        raise NotFound(f"Node not found: {node_id}")
    more, has_ended = partial(history.more_results, execution_id), run.status not in UNFINISHED
    return EventSource(("results", execution_id, node_id), 0, more, read, has_ended=has_ended)


@operation(Role.VIEWER, Reach.SERVER)
async def follow_events(
    call: Invocation,
    *,
    execution_id: str | None = None,
    type: str | None = None,
    severity: str = "INFO",
) -> EventSource[FeedItem]:
    """Follow all runs from now on. `severity` is the least wanted: INFO, WARN or ERROR.

    An item of the type `EventsMissed` tells of a gap: the reader fell behind, or a server was lost.
    """
    recent = call.service.events
    kind = None if type is None else _chosen("type", type, EVENT_TYPES)
    least = _chosen("severity", severity, Severity.__members__)

    def is_wanted(event: FeedEvent) -> bool:
        return (
            execution_id in (None, event.execution_id)
            and (kind is None or isinstance(event, kind))
            and event.severity >= least
        )

    async def read(position: int) -> EventPage[FeedItem]:
        events = recent.read(position, _ITEMS_AT_ONCE)
        items = [(at, _item(e)) for at, e in events if isinstance(e, Gap) or is_wanted(e)]
        return EventPage(items, events[-1][0] + 1 if events else recent.end, complete=False)

    key = ("feed", execution_id, kind, least)
    return EventSource(key, recent.end, recent.wait_for, read, recent.reading, resumes=False)


def _item(event: FeedEvent | Gap) -> FeedItem:
    if isinstance(event, Gap):
        return FeedItem(type="EventsMissed", severity="WARN", event={"count": event.missed})
    return FeedItem(type=event.type, severity=event.severity.name, event=event)


async def _has_ended(call: Invocation, execution_id: str) -> bool:
    return (await call.engine.history.row(execution_id)).status not in UNFINISHED


def _chosen(name: str, word: str, choices: Mapping[str, Item]) -> Item:
    try:
        return choose(word, choices)
    except ValueError as error:
        raise Invalid("Validation failed", [Problem(name, str(error))]) from None
