"""A run's journal: named feeds that only grow at the end and are only trimmed at the start.

A feed is a sequence of lines, each standing for one or more positions. It may also carry a state,
which is saved in the same row as its newest lines, so the two always agree. What the lines and
states mean is the engine's business.
"""

import math
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection
from operator import attrgetter
from typing import NamedTuple

import attrs
import trio
from msgspec import Raw
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Executable,
    and_,
    bindparam,
    case,
    delete,
    func,
    select,
)

from yukta.model import BadInput, encode_json

from ._database import Database
from ._schema import journal, runs

# SQLite's driver binds a bytearray as it is, but looks for an adapter for bytes and for None.
_NEWLINE = bytearray(b"\n")
_NO_STATE = bytearray()
_ROW_SIZE = 128 * 2**10
_LONGEST_LINE = 256 * 2**20  # Well below what a row of either database can hold.
_ROW_OVERHEAD = 150
_ROWS_PER_READ = 32
_ALL = 2**53
_SMALL_JOURNAL = 16 * 2**10
_size_of = attrgetter("size")
_SIZE = func.length(journal.c.body) + func.length(journal.c.state) + _ROW_OVERHEAD


def _pages_query() -> Executable:
    at, count = journal.c.position, journal.c["count"]
    position, wanted = (
        bindparam("position", type_=BigInteger),
        bindparam("wanted", type_=BigInteger),
    )
    rows = and_(journal.c.run_id == bindparam("run_id"), journal.c.feed == bindparam("feed"))
    holder = select(func.max(at)).where(rows, at <= position).scalar_subquery()
    first = select(func.min(at)).where(rows).scalar_subquery()
    end = case((first > position, first), else_=position) + wanted
    return (
        select(at, count, journal.c.body)
        .where(rows, at >= func.coalesce(holder, 0), at <= end, at + count > position, count > 0)
        .order_by(at)
        .limit(_ROWS_PER_READ)
    )


_PAGES = _pages_query()  # Building it takes longer than running it.
_ENDS = select(
    runs.c.id,
    select(journal.c.position + journal.c["count"])
    .where(journal.c.run_id == runs.c.id, journal.c.feed == bindparam("feed"))
    .order_by(journal.c.position.desc())
    .limit(1)
    .scalar_subquery(),
).where(runs.c.id.in_(bindparam("ids", expanding=True)), runs.c.ended_at.is_(None))


class Page(NamedTuple):
    """The lines of one row, which cover `length` positions from `position`."""

    position: int
    length: int
    body: bytes


@attrs.define(eq=False)
class Feed:
    """One sequence within a journal. What is appended gathers in an open row until the commit."""

    _database: Database
    _run_id: str
    name: str
    start: int = 0  # The first position that was stored when the journal was loaded.
    end: int = 0
    size: int = 0
    state: object = None  # Each new row carries it, as JSON.
    _lines: list[bytes] | None = None  # Of the open row, if there is one.
    _row_start: int = 0
    _full_at: int = 0  # The feed's size at which the open row is closed.
    _overhead: int = _ROW_OVERHEAD
    _grown: trio.Event | None = None
    _preloaded: list[Page] | None = None

    @property
    def stored_state(self) -> Raw | None:
        """The state that was loaded from the store, or `None` once another has been saved."""
        return self.state if isinstance(self.state, Raw) else None

    def append(self, line: bytes, length: int = 1) -> None:
        size = len(line)
        if size > _LONGEST_LINE:
            raise _too_large(size)
        (self._lines or self._open_row()).append(line)
        self._database.pending.size += size
        self.end += length
        self.size += size
        if self.size > self._full_at:
            self.close_row()
        if self._grown is not None:
            self._grown.set()
            self._grown = None

    def save(self, state: object) -> None:
        """Store this as JSON, as it stands when the commit is sealed, however often it is saved.

        A row that fills up takes the state as it is just then, so save after every append.
        With no new lines it gets an empty row, which the next replaces.
        """
        self.state = state
        if self._lines is None:
            self._open_row()

    def skip_to(self, position: int) -> None:
        """Leave a gap, as trimming would have."""
        if position != self.end:
            self.close_row()
            self.end = position

    def _open_row(self) -> list[bytes]:
        if self._lines is None:
            self._database.change(self._overhead).before_seal.append(self.close_row)
            self._lines, self._row_start, self._preloaded = [], self.end, None
            self.size += self._overhead
            self._full_at = self.size + _ROW_SIZE
        return self._lines

    def close_row(self) -> None:
        if self._lines is None:
            return
        state = _NO_STATE
        if self.state is not None:
            state = bytearray(encode_json(self.state))
            self._overhead = _ROW_OVERHEAD + len(state)
        start, body = self._row_start, _NEWLINE.join(self._lines)
        if self._lines or state:
            row = (self._run_id, self.name, start, self.end - start, body, state)
            self._database.pending.rows.append(row)
        self._lines = None

    def trim(self, keep: int, needed_from: Callable[[], float] | None = None) -> None:
        """Once well over `keep` bytes, drop the oldest rows, but none that is still needed."""
        if self.size <= keep + keep // 4 or not keep:
            return
        self.size = keep
        newer = func.sum(_SIZE).over(order_by=journal.c.position.desc()) - _SIZE
        rows = select(journal.c.position, newer.label("newer")).where(self._rows).subquery()
        cut = select(func.max(rows.c.position)).where(rows.c.newer > keep).scalar_subquery()
        floor = min(self.end - 1, needed_from()) if needed_from else self.end - 1
        passed = journal.c.position + journal.c["count"] <= floor
        self._database.submit(delete(journal).where(self._rows, journal.c.position <= cut, passed))

    async def read(self, position: int, wanted: int = _ALL) -> list[Page]:
        """The next few committed pages, from the one that holds or follows `position`."""
        if self._preloaded is not None:
            return [page for page in self._preloaded if page.position + page.length > position]
        given = {"run_id": self._run_id, "feed": self.name, "position": position, "wanted": wanted}
        return [Page(*row) for row in await self._database.fetch(_PAGES, given)]

    async def first_kept(self) -> int:
        """Above 0 if the feed has been trimmed."""
        rows = await self._database.fetch(select(func.min(journal.c.position)).where(self._rows))
        return rows[0][0] or 0

    def pages(
        self, start: int, end: float = math.inf, *, wanted: int = _ALL
    ) -> AsyncIterator[Page]:
        """Every committed page that overlaps the range, fetched `wanted` positions at a time."""
        return _Pages(self, start, end, wanted)

    def grown(self) -> trio.Event:
        """Set at the next append."""
        if self._grown is None:
            self._grown = trio.Event()
        return self._grown

    @property
    def _rows(self) -> ColumnElement[bool]:
        return and_(journal.c.run_id == self._run_id, journal.c.feed == self.name)


def _too_large(size: int) -> BadInput:
    return BadInput(
        f"A value of {size >> 20} MB cannot be stored; the limit is {_LONGEST_LINE >> 20} MB"
    )


class _Pages(AsyncIterator[Page]):
    """A class, not a generator, so that a reader may stop halfway with nothing to close."""

    def __init__(self, feed: Feed, start: int, end: float, wanted: int) -> None:
        self._wanted = wanted
        self._feed, self._position, self._end = feed, start, end
        self._unread: list[Page] = []

    async def __anext__(self) -> Page:
        if self._position < self._end:
            if self._unread:
                await trio.lowlevel.checkpoint()
            else:
                self._unread = (await self._feed.read(self._position, self._wanted))[::-1]
            if self._unread and (page := self._unread.pop()).position < self._end:
                self._position = page.position + page.length
                return page
        raise StopAsyncIteration


class Journal(dict[str, Feed]):
    """A run's feeds by name. Asking for a new name starts an empty feed."""

    __slots__ = ("_database", "_run_id")

    def __init__(self, database: Database, run_id: str) -> None:
        self._database = database
        self._run_id = run_id

    def __missing__(self, name: str) -> Feed:
        feed = self[name] = Feed(self._database, self._run_id, name)
        return feed

    def discard(self, name: str) -> None:
        """Delete a feed, if there is one."""
        if (feed := self.pop(name, None)) is not None:
            self._database.submit(delete(journal).where(feed._rows))

    def wake_readers(self) -> None:
        """Set every feed's `grown`, when it will grow no further in this process."""
        for feed in self.values():
            if feed._grown is not None:
                feed._grown.set()

    def drop_states(self) -> None:
        """Stop writing the feeds' states, when the run will never be resumed from them."""
        for feed in self.values():
            feed.state = None

    @property
    def size(self) -> int:
        return sum(map(_size_of, self.values()))


def _extents_query() -> Executable:
    extent = (
        select(
            journal.c.run_id,
            journal.c.feed,
            func.min(journal.c.position).label("first"),
            func.max(journal.c.position).label("last"),
            func.sum(_SIZE).label("size"),
        )
        .where(_OF_RUNS)
        .group_by(journal.c.run_id, journal.c.feed)
        .subquery()
    )
    is_last = and_(
        journal.c.run_id == extent.c.run_id,
        journal.c.feed == extent.c.feed,
        journal.c.position == extent.c.last,
    )
    return select(extent, journal.c["count"], journal.c.state).join_from(extent, journal, is_last)


_OF_RUNS = journal.c.run_id.in_(bindparam("ids", expanding=True))
_EXTENTS = _extents_query()
_WHOLE = (
    select(*journal.primary_key, journal.c["count"], journal.c.body)
    .where(_OF_RUNS, journal.c["count"] > 0)
    .order_by(*journal.primary_key)
)


async def load_journals(database: Database, run_ids: Collection[str]) -> dict[str, Journal]:
    """Where each feed of these runs starts and ends, and its state.

    Small journals are read whole in one more query, since many runs may be woken at once.
    """
    journals = {run_id: Journal(database, run_id) for run_id in run_ids}
    extents = await database.fetch(_EXTENTS, {"ids": [*run_ids]})
    for run_id, name, first, last, size, count, state in extents:
        feed = journals[run_id][name]
        feed.start, feed.end, feed.size = first, last + count, int(size)
        feed.state = Raw(state) if state else None
    small = [run_id for run_id, each in journals.items() if each.size < _SMALL_JOURNAL]
    pages: defaultdict[Feed, list[Page]] = defaultdict(list)
    for run_id, name, *page in await database.fetch(_WHOLE, {"ids": small}) if small else ():
        pages[journals[run_id][name]].append(Page(*page))
    for feed, its_pages in pages.items():
        feed._preloaded = its_pages
    return journals


async def feed_ends(database: Database, run_ids: Collection[str], name: str) -> dict[str, float]:
    """Where that feed ends, for each of these runs that is unfinished."""
    return {
        run_id: end or 0
        for run_id, end in await database.fetch(_ENDS, {"ids": [*run_ids], "feed": name})
    }
