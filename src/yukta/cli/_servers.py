"""`yukta servers`."""

import click

from ._command import Command
from ._remote import connect, report_list

_COLUMNS = {
    "EPOCH": "epoch",
    "NAME": "name",
    "URL": "url",
    "PEER ADDRESS": "address",
    "STARTED": "startedAt",
    "LEASE UNTIL": "leaseUntil",
}


@click.command(cls=Command)
def servers() -> None:
    """List the server processes that share the store, oldest first.

    \b
    Example:
      yukta servers --url http://localhost:9000
    """
    report_list(connect().servers(), _COLUMNS, "There are no servers.")
