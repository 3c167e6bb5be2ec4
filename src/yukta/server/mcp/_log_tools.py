"""Searching a run's log."""

import re
from collections import deque
from typing import Annotated

import trio
from msgspec import Meta

from yukta import service
from yukta.engine import Log
from yukta.expressions import ParseError, compile_regex
from yukta.model import Invalid, iso_time, now
from yukta.service import Invocation, View

from ._tool import AfterCursor, ExecutionId, SessionId, tool

MOST_LINES = 5000
_MOST_CHARACTERS = 4 * 2**20
_LONGEST_PATTERN = 200


class LogLines(View, frozen=True, kw_only=True):
    """`totalLines` counts all the matching lines after the cursor, returned or not."""

    execution_id: str
    total_lines: int
    returned_lines: int
    lines: list[str]
    next_cursor: int


@tool(service.get_log)
async def get_execution_logs(
    call: Invocation,
    *,
    session_id: SessionId,
    execution_id: ExecutionId,
    tail_lines: Annotated[int, Meta(ge=0, description="Keep only the last N matching lines")]
    | None = None,
    filter_pattern: Annotated[str, Meta(description="An RE2 pattern that a line must contain")]
    | None = None,
    after_cursor: AfterCursor = 0,
) -> LogLines:
    """Read a run's log, at most 5000 lines a call. Pass `nextCursor` back for what follows."""
    pattern = _compiled(filter_pattern) if filter_pattern else None
    return await read_log(call, session_id, execution_id, after_cursor, pattern, tail_lines)


async def read_log(
    call: Invocation,
    session_id: str,
    execution_id: str,
    after: int = 0,
    pattern: re.Pattern[str] | None = None,
    tail: int | None = None,
) -> LogLines:
    """Up to the moment of asking, since a live run may log as fast as this reads."""
    selection, asked_at = _Selection(pattern, tail), iso_time(now())
    while True:
        log = await service.get_log(
            call, session_id=session_id, execution_id=execution_id, after_cursor=after
        )
        await trio.to_thread.run_sync(selection.add, log)
        after = log.next_cursor
        if log.complete or not log.entries or log.entries[-1].timestamp > asked_at:
            break
    return LogLines(
        execution_id=execution_id,
        total_lines=selection.total,
        returned_lines=len(selection.lines),
        lines=list(selection.lines),
        next_cursor=after if selection.cut_at is None else selection.cut_at,
    )


class _Selection:
    """The first matching lines that fit in an answer or, with `tail`, the last."""

    def __init__(self, pattern: re.Pattern[str] | None, tail: int | None) -> None:
        self.lines = deque[str]()
        self.total = 0
        self.cut_at: int | None = None  # The first match for which there was no room.
        self._pattern = pattern
        self._tail = tail
        self._most = min(tail or MOST_LINES, MOST_LINES)
        self._characters = 0

    def add(self, page: Log) -> None:
        for entry in page.entries:
            line = str(entry)
            if self._pattern is None or self._pattern.search(line):
                self.total += 1
                if self.cut_at is None:
                    self._keep(line, entry.position)

    def _keep(self, line: str, position: int) -> None:
        self.lines.append(line)
        self._characters += len(line)
        while len(self.lines) > self._most or self._characters > _MOST_CHARACTERS:
            self._characters -= len(self.lines.popleft() if self._tail else self.lines.pop())
            self.cut_at = None if self._tail else position


def _compiled(pattern: str) -> re.Pattern[str]:
    if len(pattern) > _LONGEST_PATTERN:
        raise Invalid(f"Regex pattern too long (max {_LONGEST_PATTERN} characters).")
    try:
        return compile_regex(pattern, groups=False)
    except ParseError as error:
        raise Invalid(f"Invalid regex pattern: {error}") from error
