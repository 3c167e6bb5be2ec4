"""What the commands that call a server share: the client, ids as arguments, and answers."""

import shlex
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any, TypeAlias

import click

from yukta.client import Client
from yukta.model import Invalid, Json, YuktaError
from yukta.settings import parse_duration

from ._command import flags, report, wants_json
from ._output import say, show_json
from ._tables import fields_of, show, show_rows, status_cell

Offers: TypeAlias = Callable[[Client, Mapping[str, str]], Iterable[str]]

_COMPLETION_TIMEOUT = 2.0
_RUNS_OFFERED = 50


def connect() -> Client:
    """A client for the rest of this command."""
    given = flags()
    try:
        timeout = parse_duration(given.timeout + "s" * given.timeout[-1:].isdigit())
        client = Client(given.url, given.token, timeout=timeout)
    except Invalid as error:
        raise click.UsageError(str(error)) from error
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--timeout") from error
    return click.get_current_context().with_resource(client)


def connect_to_run(session_id: str, execution_id: str) -> Client:
    """As `connect`, once the run is known to be of that session."""
    client = connect()
    client.snapshot(execution_id, session_id)
    return client


def report_run(what: str, execution_id: str) -> None:
    report(f"{what}: {execution_id}", {"executionId": execution_id})


def report_record(record: Mapping[str, Json]) -> None:
    if wants_json():
        show_json(record)
    else:
        show(fields_of(record))


def report_list(items: Iterable[Json], columns: Mapping[str, str], if_empty: str) -> None:
    """`columns` maps headings to fields. A list of ids has one heading, and no field."""
    listed = list(items)
    if wants_json():
        show_json(listed)
    elif listed:
        show_rows(
            list(columns), [[_field(item, name) for name in columns.values()] for item in listed]
        )
    else:
        say(if_empty)


def _field(item: Json, name: str) -> Json:
    value = item.get(name) if name else item
    return status_cell(value) if name == "status" else value


def id_argument(name: str, offers: Offers, **details: Any) -> Callable[..., Any]:
    """An argument that the shell completes with what the server has."""

    def complete(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
        given = flags(context)
        try:
            with Client(given.url, given.token, timeout=_COMPLETION_TIMEOUT) as client:
                ids = list(offers(client, context.params))
        except YuktaError:
            return []
        # A shell puts a completion on the command line as it is.
        return [text for text in ids if text.startswith(typed) and shlex.quote(text) == text]

    metavar = name.removesuffix("_id").upper()
    return click.argument(name, shell_complete=complete, **{"metavar": metavar, **details})


def run_filters(command: Callable[..., None]) -> Callable[..., None]:
    unresolved = click.option(
        "--unresolved", is_flag=True, help="Only the runs that still need a repair or a dismissal."
    )
    parent = click.option("--parent", metavar="EXECUTION", help="Only the children of this run.")
    return unresolved(parent(command))


def _runs(client: Client, earlier: Mapping[str, str]) -> Iterable[str]:
    session_id = earlier.get("session_id")
    runs = client.history(session_id) if session_id else client.newest_runs()
    return (run["executionId"] for run in islice(runs, _RUNS_OFFERED))


def nodes_of_run(client: Client, earlier: Mapping[str, str]) -> Iterable[str]:
    return (task["nodeId"] for task in client.snapshot(earlier["execution_id"])["tasks"])


session_argument = id_argument("session_id", lambda client, _: client.sessions())
workflow_argument = id_argument(
    "workflow_id", lambda client, earlier: client.session(earlier["session_id"])["workflowIds"]
)
execution_argument = id_argument("execution_id", _runs)
node_argument = id_argument("node_id", nodes_of_run)
