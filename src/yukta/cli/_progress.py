"""A run as a person watches it: each node's status and counts, redrawn in place."""

import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Self

import click
import trio
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from yukta.model import COMPLETED, Status

from ._doubts import describe_doubt
from ._output import counted, say
from ._tables import cell, status_cell, table_of

if TYPE_CHECKING:
    from yukta.client import Snapshot, Task

REDRAW_INTERVAL = 0.1

_COUNTS = {"IN": "received", "OUT": "emitted", "DROPPED": "dropped", "FAILED": "failed"}
_STEERING = ("paused", "stepping", "skipping", "breakpoint")
_LINES_BESIDE_THE_NODES = 5


class Progress:
    """Draws on standard error if that is a terminal, and otherwise does nothing."""

    def __init__(self) -> None:
        self.console = Console(stderr=True)
        self.is_shown = self._redraws = self.console.is_interactive
        self._lent = trio.Lock()
        self._live: Live | None = None
        self._latest: RenderableType | None = None

    def __enter__(self) -> Self:
        if self._redraws:
            self._live = Live(
                self._latest,
                console=self.console,
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start(refresh=self._latest is not None)
        return self

    def __exit__(self, *error: object) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def update(self, snapshot: "Snapshot") -> None:
        self._latest = _picture(snapshot, self.console.height - _LINES_BESIDE_THE_NODES)
        if self._live:
            self._live.update(self._latest, refresh=True)

    @asynccontextmanager
    async def hidden(self) -> AsyncIterator[None]:
        """Lend the terminal, to one at a time: a result must not land amid a question."""
        async with self._lent:
            self.__exit__()
            try:
                yield
            finally:
                self.__enter__()

    def give_way(self) -> None:
        """Draw nothing more until the end."""
        self.__exit__()
        self._redraws = False

    def leave(self, snapshot: "Snapshot") -> None:
        """Draw the run once more, to stay."""
        self.__exit__()
        if self.is_shown:
            self.update(snapshot)
            self.console.print(self._latest)


def nodes_of(tasks: Sequence["Task"]) -> Table:
    headings = ["NODE", "TYPE", "STATUS", *_COUNTS]
    rows = [
        [
            task["nodeId"],
            Text.assemble(cell(task["module"]), style="dim"),
            _steered_status(task),
            *(f"{task['metadata'].get(count, 0):,}" for count in _COUNTS.values()),
        ]
        for task in tasks
    ]
    return table_of(headings, rows, numbers=_COUNTS, whole=["STATUS"])


def require_success(snapshot: "Snapshot", advice: Sequence[str] = ()) -> None:
    """How a command that waited for a run ends."""
    if snapshot["status"] != Status.SUCCESS:
        raise click.ClickException("\n".join([failure_of(snapshot), *advice]))
    if failed := snapshot["failedMessages"]:
        say(f"The run went on past {counted(failed, 'failed message')}", label="warning")
    for doubt in snapshot["inDoubt"]:
        say("\n".join(describe_doubt(doubt)), label="warning")
    for line in advice:
        say(line)


def failure_of(snapshot: "Snapshot") -> str:
    """Why a run did not succeed, and what is unsure about it."""
    reason = snapshot.get("error")
    lines = [f"Run {snapshot['executionId']} ended {snapshot['status']}"]
    lines += [reason] if reason else []
    lines += [
        f"Node {task['nodeId']}: {error}"
        for task in snapshot["tasks"]
        if (error := task["metadata"].get("error")) and error not in (reason or "")
    ]
    lines += [line for doubt in snapshot["inDoubt"] for line in describe_doubt(doubt)]
    return "\n  ".join(lines)


def _picture(snapshot: "Snapshot", room: int) -> RenderableType:
    """Of more nodes than there is room for, it shows those that are busy or in trouble."""
    tasks = snapshot["tasks"]
    ranked = sorted(range(len(tasks)), key=lambda index: _dullness(tasks[index]["status"]))
    shown = [tasks[index] for index in sorted(ranked[: max(room, 1)])]
    more = [Text(f"and {len(tasks) - len(shown)} more nodes", "dim")] * (len(shown) < len(tasks))
    headline = Text("  ").join(
        [
            Text.assemble(cell(snapshot["workflowId"]), style="bold"),
            status_cell(snapshot["status"]),
            *([Text("PAUSED", "yellow")] if snapshot["controlState"] == "PAUSED" else []),
            Text(f"{_seconds_taken(snapshot):.1f} s"),
            Text.assemble(cell(snapshot["executionId"]), style="dim"),
        ]
    )
    return Group(headline, nodes_of(shown), *more)


def _dullness(status: str) -> tuple[bool, bool, bool]:
    return (
        status in COMPLETED,
        status in (Status.PENDING, Status.UPSTREAM_FAILED),
        status == Status.RUNNING,
    )


def _seconds_taken(snapshot: "Snapshot") -> float:
    start, end = (
        datetime.fromisoformat(moment).timestamp() if moment else time.time()
        for moment in (snapshot["startTime"], snapshot["endTime"])
    )
    return max(end - start, 0)


def _steered_status(task: "Task") -> Text:
    steering = "".join(f" {word}" for word in _STEERING if task["metadata"].get(word))
    return Text.assemble(status_cell(task["status"]), (steering, "yellow"))
