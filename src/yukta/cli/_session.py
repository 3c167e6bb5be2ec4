"""`yukta session` and `yukta approvals`."""

import click

from yukta.model import Invalid

from ._command import Command, Group, report
from ._output import say, show_json
from ._remote import (
    connect,
    report_list,
    report_record,
    run_filters,
    session_argument,
    workflow_argument,
)


@click.group(cls=Group)
def session() -> None:
    """List, read and apply sessions: the workflows of one team or project.

    \b
    Examples:
      yukta session apply orders.yaml
      yukta session workflow get orders import
    """


@session.command("list")
def list_sessions() -> None:
    """List the ids of all sessions."""
    advice = "There are no sessions. Add one with 'yukta session apply FILE'."
    report_list(connect().sessions(), {"SESSION ID": ""}, advice)


@session.command()
@session_argument
def get(session_id: str) -> None:
    """Show a session and the ids of its workflows."""
    report_record(connect().session(session_id))


@session.command()
def summaries() -> None:
    """Print a summary of each session, as JSON."""
    show_json(connect().session_summaries())


@session.command()
@click.argument("source", metavar="JSON|FILE", type=click.Path(readable=False, allow_dash=True))
def apply(source: str) -> None:
    """Save a session in place of any with its id.

    Workflows that it no longer has are removed. A lone workflow becomes a session that is named
    after its file.
    """
    from ._documents import Input  # It brings the whole validator with it.

    document = Input.given(source)
    if document.is_unnamed_workflow:  # All of those would share a session, and replace each other.
        raise Invalid("A lone workflow needs a file to name its session. Or put it in a session.")
    try:
        applied = connect().apply(document.session)
    except Invalid as error:
        raise document.refusal(error.problems) if error.problems else error from None
    line = f"Session applied: {document.session['sessionId']}"
    if removed := applied["removedWorkflows"]:
        line += f" (removed {', '.join(removed)})"
    report(line, applied)
    for warning in applied["warnings"]:
        say(warning, label="warning")


@session.group()
def workflow() -> None:
    """Print a workflow's definition, graph or runs, as JSON."""


@workflow.command("get")
@session_argument
@workflow_argument
def definition(session_id: str, workflow_id: str) -> None:
    """Print the definition."""
    show_json(connect().workflow(session_id, workflow_id))


@workflow.command()
@session_argument
@workflow_argument
def graph(session_id: str, workflow_id: str) -> None:
    """Print the nodes with their ports, the edges, and an order to run them in."""
    show_json(connect().graph(session_id, workflow_id))


@workflow.command()
@session_argument
@workflow_argument
@run_filters
def executions(session_id: str, workflow_id: str, unresolved: bool, parent: str | None) -> None:
    """Print the runs, newest first."""
    runs = connect().workflow_runs(
        session_id, workflow_id, unresolved=unresolved or None, parent_execution_id=parent
    )
    show_json(list(runs))


@click.command(cls=Command)
@session_argument
def approvals(session_id: str) -> None:
    """List what waits for a decision in a session, oldest first.

    \b
    Examples:
      yukta approvals orders
      yukta workflow node signal EXECUTION NODE --name NAME --decision approve
    """
    columns = {
        "EXECUTION ID": "executionId",
        "WORKFLOW": "workflowId",
        "NODE": "nodeId",
        "SIGNAL": "name",
        "EXPIRES": "expiresAt",
        "WAIT ID": "waitId",
        "PAYLOAD": "payload",
    }
    nothing = f"Nothing in {session_id} is waiting for a decision."
    report_list(connect().approvals(session_id), columns, nothing)
