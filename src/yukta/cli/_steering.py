"""`yukta workflow executions` and `yukta workflow node`."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from yukta.model import Json, StopMode, read_json

from ._command import Group
from ._remote import (
    connect,
    connect_to_run,
    execution_argument,
    node_argument,
    report_run,
    session_argument,
)
from ._repair import dismiss, recover, restart, retry, retry_node

mode_option = click.option(
    "--mode",
    type=click.Choice(list(map(str, StopMode)), case_sensitive=False),
    default="DRAIN",
    help="drain (the default) lets messages flow out; cancel lets nodes clean up; kill does not.",
)


@click.group(cls=Group)
def executions() -> None:
    """Stop, retry, recover, restart or dismiss one run."""


@executions.command("stop")
@execution_argument
@mode_option
@click.option("--reason", help="Kept with the run.")
def stop_run(execution_id: str, mode: str, reason: str | None) -> None:
    """Stop a run."""
    connect().stop(execution_id, StopMode(mode), reason)
    report_run("Execution stopped", execution_id)


for _repair in (retry, recover, restart, dismiss):
    executions.add_command(_repair)


@click.group(cls=Group)
def node() -> None:
    """Pause, step, skip, stop, retry or answer one node of a run.

    \b
    Examples:
      yukta workflow node breakpoint EXECUTION charge --field payload.id --equals 42
      yukta workflow node step next orders EXECUTION charge
      yukta workflow node signal EXECUTION review --name refund --decision approve
    """


def _node_of_a_run(command: Callable[..., None]) -> Any:
    return session_argument(execution_argument(node_argument(command)))


def _steer(
    action: str, done: str, session_id: str, execution_id: str, node_id: str, **arguments: Json
) -> None:
    client = connect_to_run(session_id, execution_id)
    run_id = client.node_command(execution_id, node_id, action, **arguments)
    report_run(f"Node {node_id} {done}", run_id)


@node.command()
@_node_of_a_run
def pause(**given: Json) -> None:
    """Hold a node before its next message."""
    _steer("pause", "paused", **given)


@node.command()
@_node_of_a_run
def resume(**given: Json) -> None:
    """Release a node from a pause, a breakpoint or step mode."""
    _steer("resume", "resumed", **given)


@node.command("stop")
@_node_of_a_run
@click.option("--immediate", is_flag=True, help="Do not let it finish what it has in hand.")
@click.option("--reason", help="Kept with the node.")
def stop_node(**given: Json) -> None:
    """Stop a node."""
    _steer("stop", "stopped", **given)


@node.command()
@_node_of_a_run
@click.option(
    "--skip",
    metavar="[true|false]",
    type=bool,
    is_flag=False,
    flag_value=True,
    default=True,
    help="--skip=false undoes it.",
)
def skip(**given: Json) -> None:
    """Pass a node's input through untouched."""
    _steer("skip", "skipped" if given["skip"] else "no longer skipped", **given)


@node.group()
def step() -> None:
    """Let messages through a node one by one."""


@step.command()
@_node_of_a_run
def enable(**given: Json) -> None:
    """Hold a node's input until it is stepped."""
    _steer("step/enable", "is in step mode", **given)


@step.command()
@_node_of_a_run
def disable(**given: Json) -> None:
    """Leave step mode."""
    _steer("step/disable", "left step mode", **given)


@step.command("next")
@_node_of_a_run
@click.option("--count", type=click.IntRange(1), default=1, metavar="N", help="How many.")
def step_next(**given: Json) -> None:
    """Let the next message through."""
    _steer("step", "stepped", **given)


node.add_command(retry_node)


@node.command("breakpoint")
@execution_argument
@node_argument
@click.option("--field", metavar="FIELD", help="payload, payload.a.b or metadata.key.")
@click.option("--equals", metavar="TEXT", help="The value to stop at.")
@click.option("--clear", is_flag=True, help="Remove the breakpoint.")
def set_breakpoint(
    execution_id: str, node_id: str, field: str | None, equals: str | None, clear: bool
) -> None:
    """Hold a node before the first message that matches."""
    if (field is None, equals is None) != (clear, clear):
        raise click.UsageError("Give both --field and --equals, or only --clear.")
    if clear:
        connect().clear_breakpoint(execution_id, node_id)
    else:
        connect().node_command(execution_id, node_id, "breakpoint", field=field, equals=equals)
    report_run(f"Breakpoint {'cleared' if clear else 'set'} on node {node_id}", execution_id)


@node.command()
@execution_argument
@node_argument
@click.option("--name", required=True, metavar="NAME", help="The signal that it waits for.")
@click.option("--decision", required=True, metavar="WORD", help="approve, reject, or its own word.")
@click.option("--data", help="Text, or a JSON object or list, to pass on with the decision.")
@click.option("--wait-id", metavar="ID", help="Which wait to answer. Default: the oldest.")
def signal(
    execution_id: str, node_id: str, name: str, decision: str, data: Json, wait_id: str | None
) -> None:
    """Answer a node that waits for a decision."""
    if data and data.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            data = read_json(data)
    connect().node_command(
        execution_id, node_id, "signal", name=name, decision=decision, data=data, waitId=wait_id
    )
    report_run(f"Signal {name} sent to node {node_id}", execution_id)
