"""Server-sent events. Each page of a source is read and encoded once, for all who follow it."""

import re
from collections.abc import AsyncGenerator, Hashable
from contextlib import AsyncExitStack, suppress
from typing import NamedTuple

import trio
from cachetools import TTLCache

from yukta.model import Refusal, encode_json
from yukta.plugin import KeyedLock
from yukta.service import EventSource, WaitScope

from ._pace import Pace

EVENT_STREAM = "text/event-stream"

_PING_INTERVAL = 15.0
_PIECE = 32 * 2**10  # Bytes in one write.
_CACHED = 16 * 2**20
_SHARED_FOR = 30.0  # Seconds. Most streams have one follower, and are never read again.
_ENTRY_SIZE = 400
_POSITION = re.compile(r"[0-9]{1,15}")
_LINE_BREAK = re.compile(rb"\r\n?|\n")


class _Chunk(NamedTuple):
    frames: bytes
    next_cursor: int
    complete: bool


class Streams:
    """A follower holds only its position and the chunk that it is writing."""

    def __init__(self, shutdown: WaitScope) -> None:
        self._shutdown = shutdown
        self._pace = Pace()
        self._reads = KeyedLock()
        self._chunks = TTLCache[tuple[Hashable, int], _Chunk](
            _CACHED, _SHARED_FOR, getsizeof=lambda chunk: len(chunk.frames) + _ENTRY_SIZE
        )

    async def is_exhausted(self, source: EventSource[object], last_id: str) -> bool:
        """Whether this follower has had all that there will ever be."""
        position = _start_of(source, last_id)
        while source.has_ended:
            await self._pace.turn()
            chunk = await self._read(source, position)
            if chunk.frames or chunk.complete or chunk.next_cursor <= position:
                return chunk.complete and not chunk.frames
            position = chunk.next_cursor
        return False

    async def frames(
        self, source: EventSource[object], last_id: str, signed_out: WaitScope | None = None
    ) -> AsyncGenerator[bytes, None]:
        """The first is empty, and comes once the source is held."""
        signed_out = signed_out or WaitScope()
        chunk = _Chunk(b"", _start_of(source, last_id), complete=False)
        ping_at = trio.current_time() + _PING_INTERVAL
        async with AsyncExitStack() as held:
            await held.enter_async_context(source.held())
            held.enter_context(self._pace.metered())
            # A refusal ends the stream, and the follower is told of it when it comes back.
            held.enter_context(suppress(Refusal))
            yield b""
            while not (chunk.complete or self._shutdown.is_cancelled or signed_out.is_cancelled):
                if trio.current_time() >= ping_at:
                    yield b": ping\n\n"
                    ping_at = trio.current_time() + _PING_INTERVAL
                until_ping = max(0, ping_at - trio.current_time())
                with self._shutdown.move_on_after(until_ping) as quiet, signed_out.move_on_after():
                    await source.wait_for(chunk.next_cursor)
                if quiet.cancelled_caught or signed_out.is_cancelled:
                    continue
                await self._pace.turn()
                chunk = await self._gather(source, chunk.next_cursor)
                for start in range(0, len(chunk.frames), _PIECE):
                    if start:
                        await self._pace.turn()
                    if signed_out.is_cancelled:
                        return
                    yield chunk.frames[start : start + _PIECE]

    async def _gather(self, source: EventSource[object], position: int) -> _Chunk:
        """One chunk and, while they are small, those that others have read after it."""
        last = self._chunks.get((source.key, position)) or await self._read(source, position)
        frames, size = [last.frames], len(last.frames)
        while size < _PIECE and not last.complete:
            if (following := self._chunks.get((source.key, last.next_cursor))) is None:
                break
            last = following
            frames.append(last.frames)
            size += len(last.frames) + _ENTRY_SIZE
        return last._replace(frames=b"".join(frames))

    async def _read(self, source: EventSource[object], position: int) -> _Chunk:
        async with self._reads.take(key := (source.key, position)):
            if chunk := self._chunks.get(key):
                return chunk
            page = await source.read(position)
            frames = b"".join([_frame(at, item) for at, item in page.items])
            chunk = _Chunk(frames, page.next_cursor, page.complete)
            if (chunk.complete or chunk.next_cursor > position) and len(frames) < _CACHED // 2:
                self._chunks[key] = chunk
            return chunk


def _start_of(source: EventSource[object], last_id: str) -> int:
    return int(last_id) + 1 if source.resumes and _POSITION.fullmatch(last_id) else source.start


def _frame(position: int, item: object) -> bytes:
    data = (
        _LINE_BREAK.sub(b"\ndata: ", item.encode()) if isinstance(item, str) else encode_json(item)
    )
    return b"id: %d\ndata: %b\n\n" % (position, data)
