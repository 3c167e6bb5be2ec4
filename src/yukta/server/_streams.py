"""Server-sent events. Each stretch of a trail is read and encoded once, for all who follow it."""

import re
from collections.abc import AsyncGenerator, Hashable
from contextlib import suppress
from typing import NamedTuple

import trio
from cachetools import TTLCache

from yukta.engine import Turns
from yukta.model import Refusal, encode_json
from yukta.service import Curfew, Trail

from ._pace import Pace

EVENT_STREAM = "text/event-stream"

_PING_INTERVAL = 15.0
_PIECE = 32 * 2**10  # Bytes in one write.
_CACHED = 16 * 2**20
_SHARED_FOR = 30.0  # Seconds. Most streams have one follower, and are never read again.
_ENTRY_SIZE = 400
_POSITION = re.compile(r"[0-9]{1,15}")
_LINE_BREAK = re.compile(rb"\r\n?|\n")


class _Parcel(NamedTuple):
    frames: bytes
    next_cursor: int
    complete: bool


class Streams:
    """A follower holds only its position and the parcel that it is writing."""

    def __init__(self, curfew: Curfew) -> None:
        self._curfew = curfew
        self._pace = Pace()
        self._reads = Turns()
        self._parcels = TTLCache[tuple[Hashable, int], _Parcel](
            _CACHED, _SHARED_FOR, getsizeof=lambda parcel: len(parcel.frames) + _ENTRY_SIZE
        )

    async def is_exhausted(self, trail: Trail[object], last_id: str) -> bool:
        """Whether this follower has had all that there will ever be."""
        position = _start_of(trail, last_id)
        while trail.has_ended:
            await self._pace.turn()
            parcel = await self._read(trail, position)
            if parcel.frames or parcel.complete or parcel.next_cursor <= position:
                return parcel.complete and not parcel.frames
            position = parcel.next_cursor
        return False

    async def frames(
        self, trail: Trail[object], last_id: str, signed_out: Curfew | None = None
    ) -> AsyncGenerator[bytes, None]:
        """The first is empty, and comes once the trail is held."""
        signed_out = signed_out or Curfew()
        parcel = _Parcel(b"", _start_of(trail, last_id), complete=False)
        ping_at = trio.current_time() + _PING_INTERVAL
        # A refusal ends the stream, and the follower is told of it when it comes back.
        with trail.held(), self._pace.metered(), suppress(Refusal):
            yield b""
            while not (parcel.complete or self._curfew.has_begun or signed_out.has_begun):
                if trio.current_time() >= ping_at:
                    yield b": ping\n\n"
                    ping_at = trio.current_time() + _PING_INTERVAL
                until_ping = max(0, ping_at - trio.current_time())
                with self._curfew.move_on_after(until_ping) as quiet, signed_out.move_on_after():
                    await trail.wait_for(parcel.next_cursor)
                if quiet.cancelled_caught or signed_out.has_begun:
                    continue
                await self._pace.turn()
                parcel = await self._gather(trail, parcel.next_cursor)
                for start in range(0, len(parcel.frames), _PIECE):
                    if start:
                        await self._pace.turn()
                    if signed_out.has_begun:
                        return
                    yield parcel.frames[start : start + _PIECE]

    async def _gather(self, trail: Trail[object], position: int) -> _Parcel:
        """One parcel and, while they are small, those that others have read after it."""
        last = self._parcels.get((trail.key, position)) or await self._read(trail, position)
        frames, size = [last.frames], len(last.frames)
        while size < _PIECE and not last.complete:
            if (following := self._parcels.get((trail.key, last.next_cursor))) is None:
                break
            last = following
            frames.append(last.frames)
            size += len(last.frames) + _ENTRY_SIZE
        return last._replace(frames=b"".join(frames))

    async def _read(self, trail: Trail[object], position: int) -> _Parcel:
        async with self._reads.take(key := (trail.key, position)):
            if parcel := self._parcels.get(key):
                return parcel
            stretch = await trail.read(position)
            frames = b"".join([_frame(at, item) for at, item in stretch.items])
            parcel = _Parcel(frames, stretch.next_cursor, stretch.complete)
            if (parcel.complete or parcel.next_cursor > position) and len(frames) < _CACHED // 2:
                self._parcels[key] = parcel
            return parcel


def _start_of(trail: Trail[object], last_id: str) -> int:
    return int(last_id) + 1 if trail.resumes and _POSITION.fullmatch(last_id) else trail.start


def _frame(position: int, item: object) -> bytes:
    data = (
        _LINE_BREAK.sub(b"\ndata: ", item.encode()) if isinstance(item, str) else encode_json(item)
    )
    return b"id: %d\ndata: %b\n\n" % (position, data)
