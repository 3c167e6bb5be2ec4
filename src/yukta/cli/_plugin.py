"""`yukta plugin`."""

from collections.abc import Iterable

import click

from yukta.client import Client
from yukta.model import Json, JsonObject

from ._command import Group, wants_json
from ._output import printable, show_json
from ._remote import connect, id_argument, report_list
from ._tables import fields_of, show, table_of

_SHOWN = ("type", "category", "description", "outputPorts")


@click.group(cls=Group)
def plugin() -> None:
    """List the server's node types, and show the options of one.

    \b
    Example:
      yukta plugin get HTTP_REQUEST
    """


@plugin.command("list")
def list_types() -> None:
    """List the node types."""
    columns = {"TYPE": "type", "CATEGORY": "category"}
    report_list(connect().plugins(), columns, "There are no node types.")


def _type_names(client: Client, earlier: object) -> Iterable[str]:
    return (listed["type"] for listed in client.plugins())


@plugin.command()
@id_argument("type_name", _type_names, metavar="TYPE")
def get(type_name: str) -> None:
    """Show a node type and its options."""
    details = connect().plugin(type_name)
    if wants_json():
        show_json(details)
        return
    show(fields_of({name: details.get(name) for name in _SHOWN}))
    if usage := details.get("usagePattern"):
        click.echo(f"\n{printable(usage)}")
    if options := details["configSchema"]:
        headings = ["OPTION", "TYPE", "DEFAULT", "MEANING"]
        show("", table_of(headings, map(_option_row, options), whole=["OPTION"]))


def _option_row(option: JsonObject) -> list[Json]:
    default = "required" if option["required"] else option["defaultValue"]
    return [option["name"], option["options"] or option["type"], default, option["description"]]
