"""Stands by a local run: prints its results, draws it, asks its questions, and stops it."""

import os
import stat
import sys
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import TYPE_CHECKING

import click
import trio

from yukta import commands
from yukta.engine import Engine, Execution
from yukta.model import Refusal, StopMode, to_builtins

from ._output import json_lines, say
from ._progress import REDRAW_INTERVAL, Progress, failure_of, require_success
from ._questions import Questions

if TYPE_CHECKING:
    from yukta.client import Snapshot

_RESULTS_AT_ONCE = 2000
_PATIENCE_WITH_THE_READER = 1.0
_KILLED_BY_SIGNAL = 128


class Attendant:
    """Results are read from the store at the reader's pace, so memory stays flat."""

    def __init__(self, engine: Engine, execution: Execution) -> None:
        self._engine = engine
        self._id = execution.id
        self._progress = Progress()
        self._signal: int | None = None

    async def see_through(self, signals: AsyncIterator[int]) -> None:
        """Returns only if the run succeeded and all its results were printed."""
        with self._progress:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._obey, signals, nursery.cancel_scope)
                nursery.start_soon(Questions(self._engine, self._progress).ask)
                if self._progress.is_shown:
                    nursery.start_soon(self._draw)
                await self._print_results()
                nursery.cancel_scope.cancel()
            snapshot = await self._snapshot()
            self._progress.leave(snapshot)
        if self._signal:
            say(failure_of(snapshot), label="error")
            raise click.exceptions.Exit(_KILLED_BY_SIGNAL + self._signal)
        require_success(snapshot)

    async def _obey(self, signals: AsyncIterator[int], attending: trio.CancelScope) -> None:
        """The first signal lets nodes clean up. A second one waits for nothing."""
        self._signal = await anext(signals)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._stop, "Interrupted", attending)
            await anext(signals)
            attending.cancel()

    async def _stop(self, reason: str, attending: trio.CancelScope | None = None) -> None:
        await self._steer(commands.StopWorkflow(StopMode.CANCEL, reason))
        await self._engine.execution(self._id).wait(limit=0)
        if attending:
            attending.deadline = trio.current_time() + _PATIENCE_WITH_THE_READER

    async def _steer(self, command: commands.Command) -> None:
        with suppress(Refusal):  # The run has just ended.
            await self._engine.command(self._id, command)

    async def _snapshot(self) -> "Snapshot":
        snapshot: Snapshot = to_builtins(await self._engine.snapshot(self._id))
        return snapshot

    async def _draw(self) -> None:
        while True:
            await trio.sleep(REDRAW_INTERVAL)
            self._progress.update(await self._snapshot())

    async def _print_results(self) -> None:
        cursor, is_complete = 0, False
        while not is_complete:
            page = await self._engine.history.results(self._id, cursor, _RESULTS_AT_ONCE, wait=True)
            if page.events and page.events[0].sequence > cursor:
                await self._stop("Its results were not read in time")
                raise click.ClickException(
                    f"Results {cursor} to {page.events[0].sequence - 1} were removed before they "
                    "could be printed. Keep more of them with --retention.max-results=SIZE."
                )
            cursor, is_complete = page.next_cursor, page.complete
            if lines := json_lines(e.payload for e in page.events if e.kind == "RESULT"):
                try:
                    await self._print(lines)
                except* BrokenPipeError:
                    is_complete = True
                    await self._stop("Standard output was closed")

    async def _print(self, lines: bytes) -> None:
        """A reader that stalls, such as a pager, pauses the run until it reads again."""
        if sys.stdout.isatty():
            async with self._progress.hidden():
                await _write_out(lines)
            return
        if stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode):
            self._progress.give_way()  # Redrawing would erase what a reader such as jq prints.
        written = trio.Event()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._pause_unless, written)
            await _write_out(lines)
            written.set()

    async def _pause_unless(self, written: trio.Event) -> None:
        with trio.move_on_after(_PATIENCE_WITH_THE_READER):
            await written.wait()
        if not written.is_set():
            await self._steer(commands.PauseWorkflow())
            await written.wait()
            await self._steer(commands.ResumeWorkflow())


async def _write_out(data: bytes) -> None:
    def write() -> None:
        # Past Python's buffer, whose lock an abandoned thread would hold at exit.
        left = memoryview(data)
        while left:
            left = left[os.write(sys.stdout.fileno(), left) :]

    await trio.to_thread.run_sync(write, abandon_on_cancel=True)
