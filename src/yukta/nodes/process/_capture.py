"""The output of a process: kept up to a limit, and logged as it comes."""

import codecs
import math

import trio

from yukta.plugin import Context

_LINES_PER_CHECKPOINT = 128


class Capture:
    """One stream. What is past a limit is read and thrown away, so the process never stalls."""

    def __init__(self, name: str, max_lines: int, max_bytes: int, context: Context) -> None:
        self.is_truncated = False
        self._name, self._context = name, context
        self._max_lines, self._max_bytes = max_lines or math.inf, max_bytes or math.inf
        self._kept = bytearray()
        self._lines = 0
        self._line_start = 0

    @property
    def shown(self) -> str:
        """For people to read."""
        return _shown(self._kept)

    def text(self, was_stopped: bool) -> str:
        """Raises `UnicodeDecodeError`, but not for a last character that we cut in two."""
        is_whole = not (was_stopped or self.is_truncated)
        return codecs.getincrementaldecoder("utf-8")().decode(self._kept, final=is_whole)

    async def read(self, stream: trio.abc.ReceiveStream) -> None:
        try:
            async for chunk in stream:
                self._context.heartbeat()
                if not self.is_truncated:
                    await self._take(chunk)
        finally:
            if self._line_start < len(self._kept):
                self._log_line(len(self._kept))

    async def _take(self, chunk: bytes | bytearray) -> None:
        kept, searched = self._kept, len(self._kept)
        kept += chunk
        if len(kept) > self._max_bytes:
            self._cut(int(self._max_bytes), "maxOutputBytes")
        while self._lines < self._max_lines and (end := kept.find(b"\n", searched) + 1):
            self._log_line(searched := end)
            if self._lines % _LINES_PER_CHECKPOINT == 0:
                await trio.lowlevel.checkpoint()
        if self._lines == self._max_lines and len(kept) > self._line_start:
            self._cut(self._line_start, "maxOutputLines")
        elif self.is_truncated and self._lines:
            del kept[self._line_start :]  # Half a line may hold half a secret, which has no mask.

    def _cut(self, size: int, limit: str) -> None:
        del self._kept[size:]
        self.is_truncated = True
        self._context.log(f"The rest of {self._name.lower()} is past {limit}, and lost", "WARN")

    def _log_line(self, end: int) -> None:
        line = _shown(self._kept[self._line_start : end]).rstrip("\r\n")
        self._context.log(line, stream=self._name)
        self._lines += 1
        self._line_start = end


def _shown(output: bytearray) -> str:
    return output.decode(errors="backslashreplace")
