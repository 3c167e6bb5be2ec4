"""`yukta workflow`."""

import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice

import click

from yukta.client import Client, Snapshot, Unreachable
from yukta.model import UNFINISHED, Status, StopMode

from ._command import Group, report, wants_json
from ._doubts import describe_doubt
from ._output import counted, say, show_json, show_json_line, show_line
from ._payload import payload_options, read_payload
from ._progress import Progress, nodes_of, require_success
from ._remote import (
    connect,
    connect_to_run,
    execution_argument,
    id_argument,
    report_list,
    report_record,
    report_run,
    run_filters,
    session_argument,
    workflow_argument,
)
from ._repair import next_steps
from ._steering import executions, mode_option, node
from ._tables import fields_of, show

_POLL_INTERVAL = 0.2


@click.group(cls=Group)
def workflow() -> None:
    """Start, watch and steer runs, and go back to earlier versions of a workflow.

    \b
    Examples:
      yukta workflow start greetings greet --payload '{"name": "Ada"}' --wait
      yukta workflow history greetings --unresolved
      yukta workflow status greetings EXECUTION --watch
    """


@workflow.command()
@session_argument
@workflow_argument
@payload_options
@click.option("--wait", is_flag=True, help="Print the results, and fail unless the run succeeds.")
@click.option("--idempotency-key", metavar="KEY", help="The same key again starts no second run.")
def start(
    session_id: str,
    workflow_id: str,
    payload: str | None,
    payload_file: str | None,
    wait: bool,
    idempotency_key: str | None,
) -> None:
    """Start a run."""
    start_payload = read_payload(payload, payload_file)
    client = connect()
    run_id = client.start(session_id, workflow_id, start_payload, idempotency_key=idempotency_key)
    if not (wait and wants_json()):
        report_run("Workflow started with execution ID", run_id)
    if not wait:
        return
    snapshot = _watch(client, run_id)
    if wants_json():
        show_json(client.wait(run_id))
    else:
        for event in client.results(run_id):
            if event["kind"] == "RESULT":
                show_json_line(event["payload"])
    require_success(snapshot, next_steps(snapshot))


def _watch(client: Client, execution_id: str) -> Snapshot:
    """The run at its end, having drawn it meanwhile if there is a terminal."""
    try:
        with Progress() as progress:
            for snapshot in client.statuses(execution_id):
                # The stream tells of statuses, and outlasts a restart. Counts have to be asked for.
                with suppress(Unreachable):
                    while progress.is_shown and snapshot["status"] in UNFINISHED:
                        progress.update(snapshot)
                        time.sleep(_POLL_INTERVAL)
                        snapshot = client.snapshot(execution_id)
                if snapshot["status"] not in UNFINISHED:
                    break
            progress.leave(snapshot)
    except KeyboardInterrupt:
        say(f"The run goes on. To stop it: yukta workflow executions stop {execution_id}")
        raise
    return snapshot


@workflow.command()
@session_argument
@execution_argument
@click.option("--watch", is_flag=True, help="Follow it to its end, and fail unless it succeeds.")
def status(session_id: str, execution_id: str, watch: bool) -> None:
    """Show a run and each of its nodes."""
    client = connect()
    snapshot = client.snapshot(execution_id, session_id)
    if watch:
        snapshot = _watch(client, execution_id)
    if wants_json():
        show_json(snapshot)
    elif not (watch and sys.stdout.isatty() and sys.stderr.isatty()):
        fields = {
            name: value
            for name, value in snapshot.items()
            if value and name not in ("tasks", "inDoubt")
        }
        show(fields_of(fields), "", nodes_of(snapshot["tasks"]))
        for doubt in snapshot["inDoubt"]:
            for line in ("", *describe_doubt(doubt)):
                show_line(line)
    if watch:
        require_success(snapshot, next_steps(snapshot))
    elif not wants_json():
        for line in next_steps(snapshot):
            say(line)


@workflow.command("status-stream")
@session_argument
@execution_argument
@click.option("--include-history", is_flag=True, help="Begin with the recent snapshots.")
def status_stream(session_id: str, execution_id: str, include_history: bool) -> None:
    """Print a snapshot at each change, as lines of JSON."""
    client = connect_to_run(session_id, execution_id)
    for snapshot in client.statuses(execution_id, include_history=include_history):
        show_json_line(snapshot)


@workflow.command()
@session_argument
@click.option("--workflow", "workflow_id", metavar="ID", help="Only the runs of this workflow.")
@click.option(
    "--status",
    metavar="STATUS",
    type=click.Choice(list(map(str, Status)), case_sensitive=False),
    help="Only the runs with this status.",
)
@run_filters
@click.option("--limit", type=click.IntRange(1), default=500, show_default=True, metavar="N")
def history(
    session_id: str,
    workflow_id: str | None,
    status: str | None,
    unresolved: bool,
    parent: str | None,
    limit: int,
) -> None:
    """List a session's runs, newest first."""
    runs = connect().history(
        session_id,
        workflow_id=workflow_id,
        status=status,
        unresolved=unresolved or None,
        parent_execution_id=parent,
    )
    columns = {
        "EXECUTION ID": "executionId",
        "WORKFLOW": "workflowId",
        "STATUS": "status",
        "STARTED": "startTime",
        "ENDED": "endTime",
        "OUTCOME": "outcome",
    }
    report_list(islice(runs, limit), columns, f"{session_id} has no such runs.")
    if next(runs, None):
        say(f"There are more than these {counted(limit, 'run')}; raise --limit to see them.")


@workflow.command()
@session_argument
@execution_argument
def pause(session_id: str, execution_id: str) -> None:
    """Hold a run before each node's next message."""
    client = connect_to_run(session_id, execution_id)
    report_run("Execution paused", client.command(execution_id, "pause"))


@workflow.command()
@session_argument
@execution_argument
def resume(session_id: str, execution_id: str) -> None:
    """Let a paused run go on."""
    client = connect_to_run(session_id, execution_id)
    report_run("Execution resumed", client.command(execution_id, "resume"))


@workflow.command()
@session_argument
@workflow_argument
@mode_option
def stop(session_id: str, workflow_id: str, mode: str) -> None:
    """Stop all active runs of a workflow."""
    stopped = connect().stop_all(session_id, workflow_id, StopMode(mode))
    report(f"Executions stopped: {', '.join(stopped['executionIds']) or 'none'}", stopped)


workflow.add_command(executions)
workflow.add_command(node)


@workflow.command()
@session_argument
@workflow_argument
def versions(session_id: str, workflow_id: str) -> None:
    """List a workflow's saved versions, newest first."""
    columns = {"VERSION ID": "id", "SAVED": "savedAt", "NOTE": "note"}
    report_list(connect().versions(session_id, workflow_id), columns, "There are no versions.")


def _version_ids(client: Client, earlier: Mapping[str, str]) -> list[str]:
    return [saved["id"] for saved in client.versions(earlier["session_id"], earlier["workflow_id"])]


@workflow.command()
@session_argument
@workflow_argument
@id_argument("older", _version_ids, metavar="FROM")
@id_argument("newer", _version_ids, metavar="[TO]", required=False)
def diff(session_id: str, workflow_id: str, older: str, newer: str | None) -> None:
    """Compare a version with another, or with the current one."""
    report_record(connect().diff(session_id, workflow_id, older, newer))


@workflow.command()
@session_argument
@workflow_argument
@id_argument("version", _version_ids)
def rollback(session_id: str, workflow_id: str, version: str) -> None:
    """Save an earlier version as the newest."""
    restored = connect().roll_back(session_id, workflow_id, version)
    report(f"Workflow {workflow_id} rolled back to version: {version}", restored)
