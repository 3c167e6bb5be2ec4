"""A worker's side of one attempt: calling the handler, and sending back what it gives."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, nullcontext
from functools import partial
from time import perf_counter
from types import AsyncGeneratorType, GeneratorType

import trio

from yukta.engine import contains, invoke, unroll
from yukta.model import Json
from yukta.plugin import DROP, Category, Configured, in_thread

from ._channel import AttemptChannel
from ._context import RemoteContext, WorkerResources
from ._frames import AttemptEnded, Fault, FrameTooLarge, Result


class WorkerAttempt:
    """Its last frame is always `AttemptEnded`, unless the connection is lost."""

    def __init__(self, channel: AttemptChannel, resources: WorkerResources) -> None:
        self._channel = channel
        self._resources = resources
        self._seconds: float | None = None

    async def run(self) -> None:
        begin, send = self._channel.begin, self._channel.server.send
        try:
            with self._channel.handler_scope:
                outcome = await self._produce()
                return send(AttemptEnded(begin.number, outcome, None, begin.state, self._seconds))
            send(AttemptEnded(begin.number))
        except BaseException as error:
            if contains(error, trio.Cancelled):
                raise
            send(AttemptEnded(begin.number, fault=Fault.of(error)))

    async def _produce(self) -> Result | None:
        await trio.lowlevel.checkpoint_if_cancelled()
        begin = self._channel.begin
        plugin = await self._channel.server.plugin_for(begin)
        context = RemoteContext(self._channel, self._resources, plugin.type.careful)
        async with plugin.room(context) if plugin.room else nullcontext():
            return await self._call(plugin, (begin.message, plugin.options, context))

    async def _call(self, plugin: Configured, arguments: tuple[object, ...]) -> Result | None:
        threads = self._resources.threads
        if plugin.is_async or plugin.effect != "none":
            result = await invoke(plugin, arguments, threads)
        else:
            compute = partial(self._time, partial(plugin.handler_of_messages, *arguments))
            is_short = self._channel.begin.is_short
            result = compute() if is_short else await in_thread(compute, threads, abandon=True)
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
        await self._channel.send_output([])
        if isinstance(generator, AsyncGeneratorType):
            generator = self._counted(generator)
        await unroll(plugin, generator, self._deliver, self._resources.threads)

    async def _counted(self, generator: AsyncGenerator[Json]) -> AsyncGenerator[Json]:
        async with aclosing(generator):
            async for result in generator:
                self._channel.count_yielded()
                yield result

    async def _deliver(self, results: list[Json]) -> None:
        await self._send([Result.of(result) for result in results if result is not DROP])
        self._channel.count_delivered(len(results))

    async def _send(self, results: list[Result]) -> None:
        if not results:
            return await trio.lowlevel.checkpoint()
        try:
            await self._channel.send_output(results)
        except FrameTooLarge:
            if not (half := len(results) // 2):
                raise
            await self._send(results[:half])
            await self._send(results[half:])
