"""Noticing that a file was cut, edited or replaced before all of it was read.

A file may grow while it is read, but the bytes that it had at first must stay. Only their digest
can show that: a file that was copied or restored has a new date, and is still the same.
"""

import os
from hashlib import sha256
from typing import Self

from trio.to_thread import run_sync

from yukta.model import BadInput, Json
from yukta.plugin import Context

from ._records import Lines, Stamp

_BYTES_PER_READ = 4 * 2**20


class Original:
    """What an open file held when its reading began. `fingerprint` is its size and its digest."""

    def __init__(self, lines: Lines, fingerprint: Json, context: Context) -> None:
        self.fingerprint = fingerprint
        self._lines, self._context = lines, context
        self._checked: Stamp | None = None

    @classmethod
    async def of(cls, lines: Lines, stored: Json, context: Context) -> Self:
        """The file as it is now, or as `stored` says that it was, if it still is."""
        original = cls(lines, stored, context)
        if stored is None:
            stamp = original._checked = lines.stamp
            original.fingerprint = [stamp.size, await original._digest(stamp.size)]
        await original.require_unchanged()
        return original

    async def require_unchanged(self, *, unless_growing: bool = False) -> None:
        """A file that keeps growing would be hashed again for every chunk, so that can wait."""
        stamp, (size, digest) = self._lines.stamp, self.fingerprint
        if stamp == self._checked or (unless_growing and stamp.size > size):
            return
        if stamp.size < size or await self._digest(size) != digest:
            how = f"it was cut from {size} bytes to {stamp.size}"
            raise BadInput(
                f"{self._lines.path} has changed since reading began: "
                f"{how if stamp.size < size else 'it was edited or replaced'}. "
                "Put the file back and retry, or restart the run to read it from the top"
            )
        self._checked = stamp

    async def _digest(self, size: int) -> str:
        digest = sha256()

        def add(offset: int) -> None:
            count = min(_BYTES_PER_READ, size - offset)
            digest.update(os.pread(self._lines.descriptor, count, offset))

        for offset in range(0, size, _BYTES_PER_READ):
            await run_sync(add, offset)
            self._context.heartbeat()
        return digest.hexdigest()[:32]
