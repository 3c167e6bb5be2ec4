"""SUB_WORKFLOW."""

from contextlib import suppress

import attrs

from yukta.expressions import Fillable, MissingValue
from yukta.model import DEFAULT_PORT, CallFailed, InDoubt, JsonObject, Message, Outcome, Status
from yukta.plugin import Context, Output, option, processor

from .._common import as_object

_PORTS = {"SUCCESS": "success", "FAILED": "failure", "RETRY": "retry", "ESCALATE": "escalate"}


class ChildInDoubt(InDoubt, CallFailed):
    """A child run did not succeed, and has a call in doubt."""


@attrs.frozen(kw_only=True)
class SubWorkflowOptions:
    workflow_id: str = option(doc="The workflow to run, from the same session")
    payload: dict[str, Fillable] | None = option(
        None,
        doc="The child's start payload; by default, the incoming one. An entry whose placeholder "
        "finds nothing is left out",
    )
    timeout_seconds: float = option(
        300, above=0, doc="Limit for one child, not counting pauses and waits for a signal"
    )
    route_by_outcome: bool = option(
        False,
        doc="Send the result to the port `success`, `failure`, `retry` or `escalate`, as the "
        "child ended, instead of failing with it",
    )
    concurrency: int = option(1, above=0, doc="Children at once; results keep the input's order")


@processor(
    "SUB_WORKFLOW",
    options=SubWorkflowOptions,
    effect="none",
    concurrency=lambda options: options.concurrency,
    ports=lambda options: tuple(_PORTS.values()) if options.route_by_outcome else (DEFAULT_PORT,),
    careful=True,
)
async def sub_workflow(message: Message, options: SubWorkflowOptions, context: Context) -> Output:
    """Runs another workflow for each message, and emits its `executionId`, `status` and `results`.

    The child takes no slot of its own, and stops when this node does. A retry continues a child
    that failed, so none of its calls that succeeded is made again.
    """
    payload = _start_payload(message, options, context)
    child = await context.run_child(options.workflow_id, payload, options.timeout_seconds)
    if child.status is not Status.SUCCESS:
        if not options.route_by_outcome:
            because = f": {child.error}" if child.error else ""
            why = (
                f"Run {child.execution_id} of '{options.workflow_id}' ended {child.status}{because}"
            )
            # A policy must not bring back a run that a person has stopped.
            kind = ChildInDoubt if child.in_doubt else CallFailed
            raise kind(why, retryable=child.status is not Status.STOPPED)
        return Output(_summary(child) | {"results": [], "reason": child.error}, "failure")
    port = _PORTS.get(child.report.get("outcome", "SUCCESS"), "success")
    return Output(_summary(child), port if options.route_by_outcome else DEFAULT_PORT)


def _start_payload(message: Message, options: SubWorkflowOptions, context: Context) -> JsonObject:
    if options.payload is None:
        return as_object(message.payload)
    payload = {}
    for key, value in options.payload.items():
        with suppress(MissingValue):
            payload[key] = value.fill(message, context)
    return payload


def _summary(child: Outcome) -> JsonObject:
    return {
        "executionId": child.execution_id,
        "results": child.results,
        "status": child.status.value,
        **{key: child.report[key] for key in ("outcome", "reason") if child.report.get(key)},
    }
