"""`yukta controlbus`."""

import click

from ._command import Group
from ._remote import connect, report_list, report_record
from ._watch import watch

_NODE_IDS = {"NODE ID": ""}
_NONE_YET = "No node has sent a heartbeat."


@click.group(cls=Group)
def controlbus() -> None:
    """Watch what happens on the server, and talk to running nodes.

    \b
    Example:
      yukta controlbus watch --execution EXECUTION --quiet --until-done
    """


controlbus.add_command(watch)


@controlbus.command()
@click.argument("workflow")
def nodes(workflow: str) -> None:
    """List a workflow's nodes that have sent a heartbeat."""
    report_list(connect().beating_nodes(workflow), _NODE_IDS, _NONE_YET)


@controlbus.command("all-nodes")
def all_nodes() -> None:
    """List all nodes that have sent a heartbeat."""
    report_list(connect().beating_nodes(), _NODE_IDS, _NONE_YET)


@controlbus.command()
@click.argument("workflow")
@click.argument("node")
def heartbeat(workflow: str, node: str) -> None:
    """Show a node's last heartbeat."""
    report_record(connect().heartbeat(workflow, node))


@controlbus.command()
@click.argument("workflow")
@click.argument("node")
@click.argument("source", metavar="JSON|FILE", type=click.Path(readable=False, allow_dash=True))
def command(workflow: str, node: str, source: str) -> None:
    """Send a node a command of its own kind, and show its reply."""
    from ._documents import Input  # It brings the whole validator with it.

    report_record(connect().tell(workflow, node, Input.given(source).value))
