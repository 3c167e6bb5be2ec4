"""Calling a handler of any shape: plain or async, function or generator."""

import inspect
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import aclosing, closing
from functools import partial
from types import AsyncGeneratorType, GeneratorType
from typing import TypeAlias

import trio
from msgspec import structs

from yukta.engine.journal import BATCH_SIZE
from yukta.model import Json, copy_json
from yukta.plugin import Configured, Context, Effect, Many, Marker, Output, in_thread

TIME_SLICE = 0.002  # How long plugin code may run on the loop before others get a turn.
SEVERAL = (Many, GeneratorType, AsyncGeneratorType)

Deliver: TypeAlias = Callable[[list[Json]], Awaitable[None]]
_END = object()


@trio.lowlevel.disable_ki_protection  # So that Ctrl-C reaches a plugin that never awaits.
async def invoke(
    plugin: Configured, arguments: tuple[object, ...], threads: trio.CapacityLimiter
) -> Json:
    handler = plugin.handler_of_messages
    if plugin.is_async or plugin.effect == "none":
        result = handler(*arguments)
    else:
        result = await in_thread(partial(handler, *arguments), threads, abandon=True)
    return await result if hasattr(result, "__await__") else result


async def invoke_step(
    work: Callable[[Context], Json], context: Context, effect: Effect, threads: trio.CapacityLimiter
) -> Json:
    """As for a node: a plain `def` with an effect may block, so it runs on a thread."""
    if effect == "none" or inspect.iscoroutinefunction(work):
        result = work(context)
    else:
        # In a list, since a lambda may give a coroutine, which Trio refuses from a thread.
        [result] = await in_thread(lambda: [work(context)], threads, abandon=True)
    return await result if hasattr(result, "__await__") else result


async def unroll(
    plugin: Configured, several: Json, deliver: Deliver, threads: trio.CapacityLimiter
) -> None:
    """Hand over what a generator yields, in lists of whatever is ready together."""
    careful = plugin.type.careful
    if isinstance(several, Many):
        await deliver([several])
    elif isinstance(several, AsyncGeneratorType):
        await _unroll_async(several, deliver, careful)
    elif plugin.effect == "none":
        await _unroll_inline(several, deliver, careful)
    else:
        await _unroll_async(_on_thread(several, threads), deliver, careful)


async def _unroll_inline(generator: Generator[Json], deliver: Deliver, careful: bool) -> None:
    ready: list[Json] = []
    deadline = time.perf_counter() + TIME_SLICE
    with closing(generator):
        try:
            for result in generator:
                ready.append(result if careful else _detached(result))
                if _must_go(ready) or time.perf_counter() > deadline:
                    going, ready = ready, []
                    await deliver(going)
                    deadline = time.perf_counter() + TIME_SLICE
        except Exception:
            await deliver(ready)  # What came before the failure still counts.
            raise
    await deliver(ready)


async def _unroll_async(generator: AsyncGenerator[Json], deliver: Deliver, careful: bool) -> None:
    """No item waits for a full batch: another task delivers when the generator blocks."""
    ready: list[Json] = []
    lock = trio.StrictFIFOLock()
    failure: Exception | None = None

    @trio.lowlevel.enable_ki_protection
    async def flush() -> None:
        async with lock:
            going = ready.copy()
            ready.clear()
            await deliver(going)

    async with trio.open_nursery() as flushers, aclosing(generator):
        try:
            async for result in generator:
                ready.append(result if careful else _detached(result))
                if _must_go(ready) or lock.locked():
                    await flush()
                elif len(ready) == 1:
                    flushers.start_soon(flush)
        except Exception as error:
            failure = error  # Raised once what came before it has been delivered.
    if failure is not None:
        raise failure


async def _on_thread(
    generator: Generator[Json], threads: trio.CapacityLimiter
) -> AsyncGenerator[Json]:
    advance = partial(next, generator, _END)
    while (result := await in_thread(advance, threads, abandon=True)) is not _END:
        yield result


def _detached(result: Json) -> Json:
    """A generator may go on to change what it has yielded, before that is delivered."""
    if isinstance(result, Many | Marker):
        return result
    if isinstance(result, Output):
        return structs.replace(
            result, payload=_detached(result.payload), metadata=copy_json(result.metadata)
        )
    return copy_json(result)


def _must_go(ready: list[Json]) -> bool:
    """A `Many` is a batch already, and its cursor must be recorded before the generator goes on."""
    return len(ready) >= BATCH_SIZE or isinstance(ready[-1], Many)
