"""`yukta logs` and `yukta result`."""

import click

from ._command import Command, wants_json
from ._output import show_json_line, show_line
from ._remote import connect_to_run, execution_argument, session_argument


@click.command(cls=Command)
@session_argument
@execution_argument
@click.option("--entries", is_flag=True, help="Print each entry as a line of JSON.")
def logs(session_id: str, execution_id: str, entries: bool) -> None:
    """Print a run's log so far, and follow it until the run ends.

    \b
    Example:
      yukta logs orders EXECUTION --entries | jq 'select(.level == "ERROR")'
    """
    client = connect_to_run(session_id, execution_id)
    if entries or wants_json():
        for entry in client.log(execution_id):
            show_json_line(entry)
    else:
        for line in client.log_lines(execution_id):
            show_line(line)


@click.command(cls=Command)
@session_argument
@execution_argument
@click.option("--node", "node_id", metavar="NODE", help="Only what reached this terminal.")
def result(session_id: str, execution_id: str, node_id: str | None) -> None:
    """Print a run's result events as lines of JSON, up to EXECUTION_END.

    \b
    Example:
      yukta result orders EXECUTION | jq 'select(.kind == "RESULT").payload'
    """
    for event in connect_to_run(session_id, execution_id).results(execution_id, node_id):
        show_json_line(event)
