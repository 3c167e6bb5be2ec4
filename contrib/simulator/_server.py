"""The real engine from one boot to its outage, and the disk and the network as it sees them."""

import math
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from typing import NamedTuple

import trio
import trio.testing
from sqlalchemy import Connection

import yukta
from yukta.engine import running_engine
from yukta.graph import Registry
from yukta.peers import NotReached
from yukta.settings import Settings
from yukta.store import Backend, Store

from ._determinism import thaw
from ._disk import the_disk
from ._scenario import COMMIT, Outage, Scenario

current_life = ContextVar["Life"]("current_life")


class Receipt(NamedTuple):
    """The engine has been given a reply, which it can store with this commit at the earliest."""

    life: "Life"
    commit: int

    @property
    def was_stored(self) -> bool:
        return self.life.last_commit >= self.commit


class Life(Backend):
    """`lives` are those of all servers, by address. `reach` is told of each commit."""

    poll = 1.0

    def __init__(
        self, scenario: Scenario, lives: Mapping[str, "Life"], reach: Callable[[str], None]
    ) -> None:
        self.engine = the_disk().backend.engine
        self.is_shared = scenario.servers > 1
        self.address = f"server{len(lives)}:1"
        self.server: yukta.Engine | None = None
        self.is_serving = False
        self.is_over = False
        self.last_commit = 0
        self.outages: list[Outage] = []
        self.has_crashed = False
        self.is_interrupted = False  # The next call of a plugin is to meet a Ctrl-C.
        self.frozen_until = -math.inf
        self._scenario, self._lives, self._reach = scenario, lives, reach
        self._whole, self._serving = trio.CancelScope(), trio.CancelScope()
        self._callers, self._backlog = trio.open_memory_channel[trio.abc.Stream](math.inf)

    @property
    def is_frozen(self) -> bool:
        return trio.current_time() < self.frozen_until

    @property
    def is_unheard(self) -> bool:
        """Whether errors are to be expected of it, since it has crashed or may have been fenced."""
        return self.has_crashed or self.frozen_until > 0

    def receipt(self) -> Receipt:
        assert self.server is not None
        return Receipt(self, self.server.store.pending.number)

    def enter(self) -> None:
        """From now on the current task, and those that it starts, are this server's."""
        current_life.set(self)
        thaw.set(self.wait_for_thaw)

    async def live(self, settings: Settings, registry: Registry) -> None:
        def meet(engine: yukta.Engine) -> None:
            self.server = engine

        self.enter()
        network = self if self.is_shared else None
        try:
            with self._whole:
                async with running_engine(
                    settings, registry, backend=self, network=network, before_recovery=meet
                ):
                    with self._serving:
                        self.is_serving = not self._serving.cancel_called
                        await trio.sleep_forever()
        except BaseException as error:
            unheard = (KeyboardInterrupt, yukta.Refusal) if self.is_unheard else KeyboardInterrupt
            if BaseExceptionGroup("", [error]).split(unheard)[1] or not self.outages:
                raise
        finally:
            self.is_serving, self.is_over = False, True
            while self._backlog.statistics().current_buffer_used:
                with trio.CancelScope(shield=True):
                    await self._backlog.receive_nowait().aclose()

    def strike(self, outage: Outage) -> None:
        self.outages.append(outage)
        self.has_crashed |= outage.kind == "crash"
        if outage.kind == "interrupt":
            self.is_interrupted = True
        elif outage.kind == "freeze":
            self.frozen_until = max(self.frozen_until, trio.current_time() + outage.seconds)
        elif outage.kind == "shutdown" and self.is_serving:
            self.shut_down()
        else:
            self.is_serving = False
            self._whole.cancel()

    def shut_down(self) -> None:
        self.is_serving = False
        self._serving.cancel()

    async def wait_for_thaw(self) -> None:
        while self.is_frozen:  # noqa: ASYNC110 (a second freeze may prolong the first)
            await trio.sleep_until(self.frozen_until)

    # The store's backend

    def open(self) -> None:
        pass

    def close(self) -> None:
        pass

    def commit(self, number: int, write: Callable[[Connection], None]) -> None:
        self._reach(COMMIT)
        if self.has_crashed:
            raise yukta.Unavailable("The server has crashed")
        the_disk().commit(write)
        self.last_commit = number

    def used_bytes(self) -> int:
        return 0

    def reclaim(self) -> bool:
        return False

    # The network

    async def probe(self, address: str) -> bool | None:
        other = self._lives[address]
        if other.has_crashed:
            return None if self._scenario.machines_vanish else False
        return not other.is_over

    async def connect(self, store: Store, address: str) -> trio.abc.Stream:
        await self.wait_for_thaw()
        if self.has_crashed or not await self.probe(address):
            raise NotReached(f"Nothing listens at {address}")
        near, far = trio.testing.memory_stream_pair()
        self._lives[address]._callers.send_nowait(far)
        return near

    async def serve(
        self, store: Store, handler: Callable[[trio.abc.Stream], Awaitable[None]]
    ) -> None:
        async def converse(stream: trio.abc.Stream) -> None:
            async with stream:
                await self.wait_for_thaw()
                if not self.has_crashed:
                    await handler(stream)

        async with trio.open_nursery() as nursery:
            async for stream in self._backlog:
                nursery.start_soon(converse, stream)
