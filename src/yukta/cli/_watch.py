"""`yukta controlbus watch`."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import Empty, Queue
from threading import Thread

import click
import msgspec
from cachetools import LRUCache

from yukta.client import Client, FeedEvent, Snapshot
from yukta.model import COMPLETED, UNFINISHED, JsonObject, Status, as_text, copy_json

from ._command import Command, wants_json
from ._output import counted, say, show_json_line, show_line
from ._progress import require_success
from ._remote import connect
from ._repair import next_steps

_LINES: dict[str, Callable[[JsonObject], str]] = {
    "NodeStatusChanged": lambda event: f"NODE {event['nodeId']} {event['status']}",
    "WorkflowStatusChanged": lambda event: f"WORKFLOW {event['status']}",
    "ControlOutcome": lambda e: f"CONTROL {e['command']} applied={as_text(e['applied'])}",
    "LogLine": lambda event: f"LOG {event.get('nodeId') or '-'}: {event['line']}",
}
_PROBLEM_LINES_PER_NODE = 20
_RUNS_REMEMBERED = 1000
_EVENTS_IN_HAND = 1000
_LULL = 0.25


@click.command(cls=Command)
@click.option("--execution", metavar="ID", help="Only the events of this run.")
@click.option(
    "--type",
    "event_type",
    metavar="TYPE",
    type=click.Choice(list(_LINES), case_sensitive=False),
    help=f"Only one of: {', '.join(_LINES)}.",
)
@click.option("--no-logs", is_flag=True, help="Leave out log lines.")
@click.option("--quiet", is_flag=True, help="Only what went wrong, and how runs end.")
@click.option("--until-done", is_flag=True, help="Exit at the run's end; fail unless it succeeds.")
def watch(
    execution: str | None, event_type: str | None, no_logs: bool, quiet: bool, until_done: bool
) -> None:
    """Print events as they happen."""
    if until_done and not execution:
        raise click.UsageError("--until-done needs --execution.")
    client = connect()
    if execution:
        client.snapshot(execution)  # The feed of a mistyped id would just be silent.
    wanted = ({event_type} if event_type else set(_LINES)) - ({"LogLine"} if no_logs else set())
    describe = _Problems().describe if quiet else _describe
    ending = execution if until_done else None
    for event in _until_done(client, ending) if ending else client.events(execution, event_type):
        if event["type"] == "EventsMissed":
            missed = counted(event["event"]["count"], "event")
            say(f"Missed {missed}: reading fell behind, or a server was lost", label="warning")
        if event["type"] not in wanted or (line := describe(event)) is None:
            continue
        if wants_json():
            show_json_line(event)
        else:
            show_line(line)
    if ending:
        snapshot = client.snapshot(ending)
        require_success(snapshot, next_steps(snapshot))


def _describe(event: FeedEvent) -> str | None:
    return _LINES[event["type"]](event["event"])


def _is_run_end(event: FeedEvent) -> bool:
    return event["type"] == "WorkflowStatusChanged" and event["event"]["status"] not in UNFINISHED


class _Problems:
    """Describes only the events that `--quiet` lets through."""

    def __init__(self) -> None:
        self._seen = LRUCache[str, defaultdict[str, set[str]]](_RUNS_REMEMBERED)

    def describe(self, event: FeedEvent) -> str | None:
        body = event["event"]
        match event["type"]:
            case "LogLine":
                return self._problem_line(body)
            case "NodeStatusChanged" if body["status"] not in UNFINISHED | COMPLETED:
                reason = body["metadata"].get("error")
            case "ControlOutcome" if not body["applied"]:
                reason = body.get("reason")
            case _:
                return _describe(event) if _is_run_end(event) else None
        return f"{_describe(event)}: {reason}" if reason else _describe(event)

    def _problem_line(self, body: JsonObject) -> str | None:
        if body["level"] not in ("WARN", "ERROR"):
            return None
        node_id = body.get("nodeId") or "-"
        seen = self._seen.setdefault(body["executionId"], defaultdict(set))[node_id]
        if body["line"] in seen or len(seen) >= _PROBLEM_LINES_PER_NODE:
            return None
        seen.add(body["line"])
        return f"{body['level']} {node_id}: {body['line']}"


def _until_done(client: Client, execution_id: str) -> Iterator[FeedEvent]:
    """The feed has no replay and may drop events, so in each lull the run itself is looked at."""
    arrivals = Queue[FeedEvent | Exception](_EVENTS_IN_HAND)

    def listen() -> None:
        try:
            for event in client.events(execution_id):
                arrivals.put(event)
        except Exception as error:
            arrivals.put(error)

    Thread(target=listen, daemon=True).start()
    ended_nodes = set()
    while True:
        with suppress(Empty):
            while not isinstance(event := arrivals.get(timeout=_LULL), Exception):
                yield event
                if _is_run_end(event):
                    return
                if event["event"].get("status", Status.RUNNING) not in UNFINISHED:
                    ended_nodes.add(event["event"]["nodeId"])
            raise event
        snapshot = client.snapshot(execution_id)
        if snapshot["status"] not in UNFINISHED and arrivals.empty():
            yield from _missed_ends(snapshot, ended_nodes)
            return


def _missed_ends(snapshot: Snapshot, told_of: set[str]) -> Iterator[FeedEvent]:
    """The events that would have told how the run ended, and which nodes did not succeed."""
    from yukta.supervisors import NodeStatusChanged, WorkflowStatusChanged  # Loads the engine.

    run = {**snapshot, "timestamp": snapshot["endTime"]}
    nodes = [
        msgspec.convert({**run, **task}, NodeStatusChanged)
        for task in snapshot["tasks"]
        if task["status"] not in COMPLETED and task["nodeId"] not in told_of
    ]
    for end in (*nodes, msgspec.convert(run, WorkflowStatusChanged)):
        yield {"type": end.type, "severity": end.severity.name, "event": copy_json(end)}
