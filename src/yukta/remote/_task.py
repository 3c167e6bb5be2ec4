"""A worker's side of one attempt."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, nullcontext
from functools import partial
from time import perf_counter
from types import AsyncGeneratorType, GeneratorType
from typing import TYPE_CHECKING

import trio

from yukta.engine import holds, invoke, unroll
from yukta.model import Json
from yukta.plugin import DROP, Category, Configured

from ._context import RemoteContext
from ._frames import (
    Begin,
    Cancel,
    Ended,
    Enter,
    Errand,
    Fault,
    FrameTooLarge,
    Left,
    Reply,
    Request,
    Result,
    Withdraw,
    Yielded,
)
from ._stoppable import compute_on_thread

if TYPE_CHECKING:
    from ._executor import Executor

Work = Callable[[RemoteContext], Awaitable[Json]]


class _Pending:
    """A request that has yet to be answered."""

    def __init__(self) -> None:
        self.has_news = trio.Event()
        self.entry: Enter | None = None
        self.reply: Reply | None = None
        self.scope = trio.CancelScope()  # Of a step's work, which a reply cuts off.


class Task:
    """Unless the connection goes, it says `Ended` last, whatever happens."""

    def __init__(self, executor: "Executor", begin: Begin) -> None:
        self.executor = executor
        self.begin = begin
        self.is_careful = False
        self.is_killed = False
        self.cleanups: set[trio.CancelScope] = set()
        self._scope = trio.CancelScope()
        self._pending: dict[int, _Pending] = {}
        self._seconds: float | None = None
        self._undelivered = 0
        self._delivered = trio.lowlevel.ParkingLot()

    async def run(self) -> None:
        number, post = self.begin.number, self.executor.post
        try:
            with self._scope:
                outcome = await self._produce()
                return post(Ended(number, outcome, None, self.begin.state, self._seconds))
            post(Ended(number))
        except BaseException as error:
            if holds(error, trio.Cancelled):
                raise
            post(Ended(number, fault=Fault.of(error)))

    def hear(self, frame: Enter | Reply | Cancel) -> None:
        if isinstance(frame, Cancel):
            self.is_killed = self._scope.cancel_called
            for scope in self.cleanups if self.is_killed else [self._scope]:
                scope.cancel()
        elif pending := self._pending.get(frame.id):
            if isinstance(frame, Enter):
                pending.entry = frame
            else:
                pending.reply = frame
                pending.scope.cancel()
            pending.has_news.set()

    async def ask(self, within: int, errand: Errand, work: Work | None = None) -> Json:
        """What was yielded before goes first, or it would be held up for as long as this takes."""
        while self._undelivered:
            await self._delivered.park()
        return await self._exchange(within, errand, work)

    async def _produce(self) -> Result | None:
        await trio.lowlevel.checkpoint_if_cancelled()
        plugin, begin = await self.executor.plugin_for(self.begin), self.begin
        self.is_careful = plugin.type.careful
        context = RemoteContext(self, 0, begin.call_key)
        async with plugin.room(context) if plugin.room else nullcontext():
            return await self._call(plugin, (begin.message, plugin.options, context))

    async def _call(self, plugin: Configured, arguments: tuple[object, ...]) -> Result | None:
        if plugin.is_async or plugin.effect != "none":
            result = await invoke(plugin, arguments, self.executor.threads)
        else:
            compute = partial(self._time, partial(plugin.handler_of_messages, *arguments))
            threads = self.executor.threads
            result = compute() if self.begin.is_brief else await compute_on_thread(compute, threads)
        if plugin.type.category is Category.TERMINAL:
            return None
        if isinstance(result, GeneratorType | AsyncGeneratorType):
            await self._stream(plugin, result)
            return None
        return Result.of(result)

    def _time(self, compute: Callable[[], Json]) -> Json:
        began = perf_counter()
        result = compute()
        self._seconds = perf_counter() - began
        return result

    async def _stream(self, plugin: Configured, generator: Json) -> None:
        self._seconds = None
        await self._exchange(0, Yielded([]))
        if isinstance(generator, AsyncGeneratorType):
            generator = self._counted(generator)
        await unroll(plugin, generator, self._deliver, self.executor.threads)

    async def _counted(self, generator: AsyncGenerator[Json]) -> AsyncGenerator[Json]:
        async with aclosing(generator):
            async for result in generator:
                self._undelivered += 1
                yield result

    async def _deliver(self, results: list[Json]) -> None:
        await self._send([Result.of(result) for result in results if result is not DROP])
        self._undelivered = max(0, self._undelivered - len(results))
        self._delivered.unpark_all()

    async def _send(self, results: list[Result]) -> None:
        if not results:
            return await trio.lowlevel.checkpoint()
        try:
            await self._exchange(0, Yielded(results))
        except FrameTooLarge:
            if not (half := len(results) // 2):
                raise
            await self._send(results[:half])
            await self._send(results[half:])

    async def _exchange(
        self, within: int, what: Errand | Yielded, work: Work | None = None
    ) -> Json:
        executor, number = self.executor, self.begin.number
        request_id, pending, failure = next(executor.request_ids), _Pending(), None
        executor.post(Request(number, within, request_id, what))
        self._pending[request_id] = pending
        try:
            while pending.reply is None:
                await pending.has_news.wait()
                pending.has_news = trio.Event()
                if work and pending.entry and not pending.reply:
                    with pending.scope:
                        failure = await self._enter(pending.entry, work)
        finally:
            del self._pending[request_id]
            if pending.reply is None:
                executor.post(Withdraw(number, request_id))
        if failure is not None:
            raise failure  # As it was raised, since the plugin may catch a class of its own.
        return pending.reply.unwrap()

    async def _enter(self, entry: Enter, work: Work) -> Exception | None:
        post = self.executor.post
        try:
            value = await work(RemoteContext(self, entry.id, entry.call_key))
            post(Left(entry.number, entry.id, value))
        except Exception as error:
            post(Left(entry.number, entry.id, fault=Fault.of(error)))
            return error
        return None
