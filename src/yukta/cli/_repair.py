"""The commands that repair a run, and the advice that names the right one."""

import shlex
import sys

import click

from yukta.client import CallCounts, Snapshot
from yukta.model import UNFINISHED, Json, Status

from ._command import Command, report
from ._doubts import HOW_TO_SETTLE, Settlements, doubt_options
from ._output import counted, say
from ._remote import (
    connect,
    execution_argument,
    id_argument,
    node_argument,
    nodes_of_run,
    report_run,
)

_latest_option = click.option("--latest", is_flag=True, help="Use the workflow as it is saved now.")
_dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Change nothing; count the calls that it keeps and repeats."
)


@click.command(cls=Command)
@execution_argument
@_latest_option
@doubt_options
@_dry_run_option
def retry(**given: Json) -> None:
    """Go on from wherever a run failed, as a new run.

    No call that succeeded is made again.

    \b
    Examples:
      yukta workflow executions retry EXECUTION --latest
      yukta workflow executions retry EXECUTION --doubts fail --result KEY='{"id": "ch_7"}'
    """
    _go_on("retry", "Execution retried", **given)


@click.command("retry", cls=Command)
@execution_argument
@node_argument
@_latest_option
@doubt_options
@_dry_run_option
def retry_node(**given: Json) -> None:
    """Go on from where one node failed, as a new run."""
    _go_on("retry", f"Node {given['node_id']} retried", **given)


@click.command(cls=Command)
@execution_argument
@doubt_options
@_dry_run_option
def recover(**given: Json) -> None:
    """Continue an aborted run as a new one.

    Its calls in doubt are made again, unless you settle them. 'yukta workflow status' lists them.
    """
    _go_on("recover", "Execution recovered", **given)


@click.command(cls=Command)
@execution_argument
@id_argument("node_id", nodes_of_run, metavar="[FROM_NODE]", required=False)
@_latest_option
@_dry_run_option
@click.option("-y", "--yes", is_flag=True, help="Do not ask before repeating calls.")
def restart(execution_id: str, node_id: str | None, latest: bool, dry_run: bool, yes: bool) -> None:
    """Run again, from the start or from a node, as a new run.

    This repeats calls that succeeded. It first says how many and, at a terminal, asks.
    """
    client = connect()
    calls = client.dry_run(execution_id, "restart", node_id=node_id, latest=latest)
    if dry_run:
        _report_counts("restart", execution_id, calls)
        return
    say(_in_words("restart", calls))
    can_ask = sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
    must_ask = (calls["repeated"] or calls["inDoubt"]) and can_ask and not yes
    if must_ask and not click.confirm("Restart it?", err=True):
        raise click.ClickException("The run was not restarted")
    run_id = client.restart(execution_id, node_id=node_id, latest=latest)
    report_run("Execution restarted with execution ID", run_id)


@click.command(cls=Command)
@execution_argument
@click.option("--reason", help="Kept with the run.")
def dismiss(execution_id: str, reason: str | None) -> None:
    """Mark an unresolved run as dealt with."""
    connect().dismiss(execution_id, reason)
    report_run("Execution dismissed", execution_id)


def next_steps(run: Snapshot) -> list[str]:
    """What to do about a run on a server that has ended, if anything."""

    def status_of(other: str) -> str:
        return f"yukta workflow status {shlex.quote(run['sessionId'])} {other}"

    def command(name: str) -> str:
        return f"yukta workflow executions {name} {run['executionId']}"

    status = run["status"]
    if newer := run.get("continuedBy"):
        return [f"It was continued: {status_of(newer)}"]
    if status in UNFINISHED or not run.get("unresolved"):
        return []
    if status == Status.SUCCESS:
        return [f"Once you have checked its calls in doubt: {command('dismiss')}"]
    if parent := run.get("parentExecutionId"):
        return [f"It is a child run, and is repaired with its parent: {status_of(parent)}"]
    return [
        f"To go on: {command('recover')}"
        if status == Status.ABORTED
        else f"To go on: {command('retry')} (with --latest after you fix the workflow)",
        *([HOW_TO_SETTLE] if run["inDoubt"] else []),
        f"To leave it as it is: {command('dismiss')}",
    ]


def _go_on(
    action: str,
    done: str,
    execution_id: str,
    settlements: Settlements,
    dry_run: bool,
    **arguments: Json,
) -> None:
    client = connect()
    arguments["doubts"] = settlements.as_doubts(client.snapshot(execution_id)["inDoubt"])
    if dry_run:
        _report_counts(action, execution_id, client.dry_run(execution_id, action, **arguments))
    else:
        repair = client.recover if action == "recover" else client.retry
        report_run(f"{done} with execution ID", repair(execution_id, **arguments))


def _report_counts(action: str, execution_id: str, calls: CallCounts) -> None:
    report(_in_words(action, calls), {"executionId": execution_id, "calls": calls})


def _in_words(action: str, calls: CallCounts) -> str:
    noun = "recovery" if action == "recover" else action
    return (
        f"A {noun} repeats {counted(calls['repeated'], 'call')} that succeeded and keeps "
        f"{calls['kept']:,}, with {calls['inDoubt']:,} in doubt."
    )
