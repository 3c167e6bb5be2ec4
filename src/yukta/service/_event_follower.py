"""The events of the other servers, as those come and go."""

import logging
from collections.abc import Callable
from typing import NamedTuple, NoReturn

import attrs
import msgspec
import trio

from yukta.model import Unavailable, json_decoder
from yukta.peers import Peers
from yukta.store import Server
from yukta.supervisors import EVENT_TYPES, FeedEvent

from ._event_sender import EVENTS, Batch

_CONNECT_PATIENCE = 1.5
_RETRY_PAUSE = 0.5

log = logging.getLogger("yukta.server")

_decode_batch = json_decoder(Batch).decode


class Gap(NamedTuple):
    """Events were missed here. How many a lost connection took is unknown, so that counts one."""

    missed: int


@attrs.define
class _Link:
    tried: trio.Event = attrs.Factory(trio.Event)
    is_down: bool = False


class EventFollower:
    """It has a connection to each other server while `run` runs."""

    def __init__(self, peers: Peers, add: Callable[[FeedEvent | Gap], None]) -> None:
        self._peers = peers
        self._add = add
        self._links: dict[int, _Link] = {}  # By epoch.

    async def run(self) -> NoReturn:
        members = self._peers.members
        followed: set[int] = set()
        async with trio.open_nursery() as nursery:
            while True:
                for server in self._servers():
                    if server.epoch not in followed:
                        nursery.start_soon(self._follow, server, self._link_to(server))
                followed = {server.epoch for server in self._servers()}
                self._links = {e: link for e, link in self._links.items() if e in followed}
                await members.changed().wait()

    async def connected(self) -> None:
        """From when this returns, every event is either added or told of as a gap."""
        links = [self._link_to(server) for server in self._servers()]
        was_down = any(link.is_down for link in links)
        with trio.move_on_after(_CONNECT_PATIENCE) as patience:
            for link in links:
                if not link.tried.is_set():
                    await link.tried.wait()
        if was_down or patience.cancelled_caught:
            self._add(Gap(1))

    def _servers(self) -> list[Server]:
        """One with no URL is still booting, or is an embedded engine, which sends no events."""
        return [server for server in self._peers.members.others if server.url is not None]

    def _link_to(self, server: Server) -> _Link:
        return self._links.setdefault(server.epoch, _Link())

    async def _follow(self, server: Server, link: _Link) -> None:
        members = self._peers.members
        while members.find(server.epoch):
            try:
                async with self._peers.stream(server, EVENTS, members.me.epoch) as channel:
                    while self._take(_decode_batch(await channel.receive()), link):
                        pass
                return
            except Unavailable as error:
                if not link.is_down:
                    log.warning("The event feed has lost the server %s. %s", server.name, error)
                    self._add(Gap(1))
                link.is_down = True
                link.tried.set()
            await trio.sleep(_RETRY_PAUSE)

    def _take(self, batch: Batch, link: _Link) -> bool:
        """Returns whether more will come."""
        link.is_down = False
        link.tried.set()
        for type_name, fields in batch.events:
            try:
                self._add(msgspec.convert(fields, EVENT_TYPES[type_name]))
            except (KeyError, msgspec.ValidationError):  # From a server of a newer version.
                self._add(Gap(1))
        if batch.missed:
            self._add(Gap(batch.missed))
        return not batch.is_last
