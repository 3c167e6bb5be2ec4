"""This server's place among those that share a store. All that it knows of them, it polls for.

A server that has made no commit for the length of the lease is removed by whichever other notices
first. That is timed on the observer's own clock, so the machines' clocks need not agree. A removal
is always safe, since the fence then stops the removed server's commits.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from ipaddress import ip_address
from typing import Any, NoReturn, Protocol

import trio
from msgspec import Struct
from sqlalchemy import Connection, func, select, update
from sqlalchemy.exc import DBAPIError

from yukta.model import Unavailable, now
from yukta.settings import Settings

from . import _servers
from ._database import Database
from ._fence import Fence
from ._identity import Uptime, is_restored, note_uptime
from ._locks import Locks
from ._ownership import NOBODY, AbortReason, earliest_wake
from ._schema import notices, servers
from ._servers import Server

_POLLS_SKIPPED_ALONE = 4
_SUSPECT_AFTER = 0.2  # As a share of the lease. An idle server commits twice as often.

log = logging.getLogger("yukta.store")


class Endpoint(Protocol):
    """Where this server listens to the others."""

    address: str

    async def probe(self, address: str) -> bool | None:
        """Whether anything listens there, or `None` if there is no answer either way."""


class _Watch(Struct):
    """What has been seen of another server."""

    last_commit: int
    silence: float = 0
    was_reached: bool | None = None  # `None` until it has been probed.


class Membership:
    """`listeners` are told of other servers' notices by topic, and may take no lock."""

    me: Server
    uptime: Uptime

    def __init__(self, database: Database, locks: Locks, settings: Settings) -> None:
        self.others: list[Server] = []
        self.has_left = False
        self.listeners = defaultdict[str, list[Callable[[str], Awaitable[None]]]](list)
        self.next_wake = math.inf  # Of a run that this server could claim, as of the last look.
        self.on_look: Callable[[], None] = lambda: None
        self._database = database
        self._locks = locks
        self.lease = settings.server.lease
        self._abort_reason = AbortReason.MANUAL if settings.recovery.mode == "manual" else None
        self._endpoint: Endpoint | None = None
        self._watches: dict[int, _Watch] = {}
        self._looked, self._changed = trio.Event(), trio.Event()

    def find(self, epoch: int | None) -> Server | None:
        return next((server for server in self.others if server.epoch == epoch), None)

    def is_beside_me(self, server: Server) -> bool:
        """Whether it serves the same port as this process."""
        return server.url is not None and (server.host, server.url) == (self.me.host, self.me.url)

    def changed(self) -> trio.Event:
        """Set when a server next joins, becomes ready or goes."""
        return self._changed

    async def next_look(self) -> None:
        await self._looked.wait()
        self._database.require_available()

    async def join(self, endpoint: Endpoint | None) -> None:
        """Get a row and a fence. With no others there, the server is ready too."""
        database, time = self._database, now()
        backend, self._endpoint = database.backend, endpoint

        def work(connection: Connection) -> None:
            backend.exclude_others(connection)
            if not backend.is_shared or is_restored(connection):  # Then no row is a live server's.
                for gone in _servers.all_servers(connection):
                    _servers.remove(connection, gone.epoch, reason=None)
            self.others = _servers.all_servers(connection)
            self.me = _servers.join(connection, endpoint.address if endpoint else None, time)
            if not self.others:
                self.uptime = self._become_ready(time, connection)

        try:
            await database.maintain(partial(backend.commit, 0, work))
        except DBAPIError as error:
            raise Unavailable(f"Cannot write to the store: {error.orig}") from error
        self.me = self.me._replace(is_ready=not self.others)
        self._locks.epoch = self.me.epoch
        if self.others:
            self._locks.expect_others()
        if backend.is_shared:
            database.fence = Fence(backend, self.me.epoch, self.me.instance, self.lease)

    async def become_ready(self) -> None:
        """Wait until each of the others has either made room for this server or been removed."""
        if not self.me.is_ready:
            while not self._have_seen(self.me.last_notice):
                await self._looked.wait()
            decision = self._database.decide(partial(self._become_ready, now()))
            await self._database.barrier()
            self.uptime, self.me = decision.result, self.me._replace(is_ready=True)

    def set_url(self, url: str) -> None:
        self._update_me(url=url)

    def time_up(self) -> float:
        """A clock in seconds that all servers share, and that stops while none is up."""
        return now() - self.uptime.downtime

    def note_uptime(self, unless_within: float = 0) -> None:
        """After a crash, the downtime counts from the last note."""
        if abs((time := now()) - self.uptime.last_noted) >= unless_within:
            self.uptime = self.uptime._replace(last_noted=time)
            self._database.decide(partial(note_uptime, time=time))

    def leave(self) -> None:
        """Give up every run and lock, in the last commit."""
        self.has_left = True
        if self.me.is_ready:
            self.note_uptime()
        self._database.decide_last(partial(_servers.remove, epoch=self.me.epoch, reason=None))

    async def announce(self, topic: str, subject: str = "") -> None:
        """Add a notice to the pending commit, and wait until every server has acted on it."""
        if not self.others:
            await self._database.confirm()
            return
        add = partial(_servers.add_notice, sender=self.me.epoch, topic=topic, subject=subject)
        notice = await self._database.decided(add)
        while not self._have_seen(notice):
            await self.next_look()

    async def watch_forever(self) -> NoReturn:
        poll, last_look = self._database.backend.poll, None
        query = select(
            servers,
            select(func.max(notices.c.id)).scalar_subquery(),
            *map(earliest_wake, (NOBODY, self.me.epoch)),
        ).order_by(servers.c.epoch)
        while True:
            try:
                rows = await self._database.fetch(query)
                # An outage, or a freeze of this server, must not count against the others.
                passed = 0 if last_look is None else trio.current_time() - last_look
                last_look = trio.current_time()
                if rows:
                    self._follow([Server(*row[:-3]) for row in rows], rows[0][-2:])
                    await self._act_on_notices(rows[0][-3] or 0)
                    await self._remove_the_silent(min(passed, poll + self.lease / 10))
            except Unavailable:
                last_look, self._watches = None, {}
            self._looked.set()
            self._looked = trio.Event()
            await trio.sleep(poll if self.others else poll * _POLLS_SKIPPED_ALONE)

    def _follow(self, found: list[Server], wake_times: tuple[float | None, ...]) -> None:
        others = [server for server in found if server.epoch != self.me.epoch]
        if _roster(others) != _roster(self.others):
            self._changed.set()
            self._changed = trio.Event()
        self.others = others
        self.me = self.me._replace(
            renewed_at=next((s for s in found if s not in others), self.me).renewed_at
        )
        if others:
            self._locks.expect_others()
        else:
            self._locks.is_alone = True
        self.next_wake = min((time for time in wake_times if time is not None), default=math.inf)
        self.on_look()

    async def _act_on_notices(self, newest: int) -> None:
        if newest > self.me.last_notice:
            unseen = notices.c.id.between(self.me.last_notice + 1, newest)
            query = select(notices).where(unseen, notices.c.sender != self.me.epoch)
            for notice in await self._database.fetch(query.order_by(notices.c.id)):
                for listener in self.listeners[notice.topic]:
                    await listener(notice.subject)
            self._update_me(last_notice=newest)

    async def _remove_the_silent(self, passed: float) -> None:
        earlier, self._watches = self._watches, {}
        is_held_up = trio.current_time() - self._database.last_write > _SUSPECT_AFTER * self.lease
        if is_held_up:  # What holds up this server's commits may hold up theirs.
            passed = 0
        if is_held_up or any(watch.silence >= self.lease for watch in earlier.values()):
            with suppress(DBAPIError):
                await self._database.read(self._database.backend.end_stalled_commits)
        for server in self.others:
            watch = earlier.get(server.epoch) or _Watch(server.last_commit)
            watch.silence = watch.silence + passed if watch.last_commit == server.last_commit else 0
            watch.last_commit, self._watches[server.epoch] = server.last_commit, watch
            if watch.silence >= self.lease:
                self._remove(server, "was silent for the length of server.lease")
            elif await self._has_exited(server, watch):
                self._remove(server, "has exited")

    async def _has_exited(self, server: Server, watch: _Watch) -> bool:
        """A refused connection shows it, unless a firewall may be what refuses."""
        me = self.me
        if me.address and (server.host, server.address) == (me.host, me.address):
            return server.epoch < me.epoch  # This server has taken its port.
        is_suspect = watch.silence > _SUSPECT_AFTER * self.lease
        if not (self._endpoint and server.address and (is_suspect or watch.was_reached is None)):
            return False
        is_here = server.host == self.me.host
        if not is_here and _is_loopback(server.address):
            return False
        listens = await self._endpoint.probe(server.address)
        watch.was_reached = bool(watch.was_reached or listens)
        return listens is False and (is_here or watch.was_reached)

    def _remove(self, server: Server, why: str) -> None:
        def report(was_removed: bool) -> None:
            if was_removed:
                log.warning("The server %s %s, so its runs are taken over", server.name, why)

        reason, last_commit = self._abort_reason, server.last_commit
        self._database.decide(
            partial(_servers.remove, epoch=server.epoch, reason=reason, last_commit=last_commit),
            report,
        )

    def _become_ready(self, time: float, connection: Connection) -> Uptime:
        return _servers.become_ready(connection, self.me.epoch, time, self._abort_reason)

    def _have_seen(self, notice: int) -> bool:
        return all(server.last_notice >= notice for server in self.others)

    def _update_me(self, **values: Any) -> None:
        self.me = self.me._replace(**values)
        self._database.submit(
            update(servers).where(servers.c.epoch == self.me.epoch).values(values)
        )


def _roster(found: list[Server]) -> list[tuple[int, bool, str | None]]:
    return [(server.epoch, server.is_ready, server.url) for server in found]


def _is_loopback(address: str) -> bool:
    try:
        return ip_address(address.rpartition(":")[0]).is_loopback
    except ValueError:
        return address.startswith("localhost:")
