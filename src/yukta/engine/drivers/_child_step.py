"""`context.run_child`: which child a step is to go on with, and the note of how that ended.

A child that did not succeed is never started anew. Whatever asks for it again continues it.
"""

from functools import partial
from operator import setitem

import msgspec
from msgspec import structs

from yukta.engine.journal import ChildFailed, ChildStarted, StepDone
from yukta.engine.node import Abandoned, ChildRequest, may_retry, timed_out, timeout_text
from yukta.model import (
    InDoubt,
    JsonObject,
    Outcome,
    Status,
    copy_json,
    derived_id,
    digest,
    encode_json,
    without_reserved_keys,
)

from ._step import Step


async def run_child(step: Step, workflow_id: str, payload: JsonObject, timeout: float) -> Outcome:
    call, node, note = step.call, step.call.node, step.note
    if isinstance(note, StepDone):
        return msgspec.convert(copy_json(note.value), Outcome)
    if isinstance(note, ChildFailed) and (note.is_closed or note.attempt == call.attempt):
        return _replay(note)

    asked_for = digest(encode_json([workflow_id, without_reserved_keys(payload)]).decode())
    with step.activity.waiting():
        earlier = note if isinstance(note, ChildStarted) else await _child_to_retry(step, asked_for)
        origin = derived_id(f"{step.key}/{call.attempt}")
        on_end = partial(setitem, call.calls_of_children, step.name)
        request = ChildRequest(
            workflow_id, payload, asked_for, origin, timeout, earlier, step.write, on_end
        )
        outcome, is_timed_out = await node.run.run_child(node.id, request)
    is_stopped = outcome.status in (Status.STOPPED, Status.CANCELLED) and not is_timed_out
    if is_stopped and node.abandons_waits:
        raise Abandoned
    calls = call.calls_of_children.pop(step.name)
    if outcome.status is Status.SUCCESS and not is_timed_out:
        call.calls_made += calls
        call.failed_below += outcome.failed_messages
        step.write_value(StepDone(outcome, calls, outcome.failed_messages))
        return outcome

    child_id, started = outcome.execution_id, step.note
    assert isinstance(started, ChildStarted)
    why = timeout_text(f"time for child run {child_id}", timeout, "the node's timeoutSeconds")
    failure = ChildFailed(
        child_id, started.request, call.attempt, outcome, calls, why if is_timed_out else None
    )
    step.write(failure)
    call.doubts += outcome.in_doubt
    return _replay(failure)


async def _child_to_retry(step: Step, asked_for: str) -> ChildStarted | None:
    """One that failed in this step, or in an earlier step that asked for the same."""
    call, earlier = step.call, None
    if isinstance(failure := step.note, ChildFailed):
        # A policy that would repeat a doubt of the node's own repeats those of its child.
        repeats = failure.attempt > 0 and may_retry(call.node.vertex.policy, InDoubt())
        earlier = ChildStarted(failure.execution_id, repeats, failure.request, retry=True)
    else:
        for name, note in call.node.ledger.steps(call.input_id):
            if isinstance(note, ChildFailed) and note.request == asked_for and note.is_open:
                call.write(name, structs.replace(note, is_open=False, calls=0))
                call.steps.count_as_visited(name)
                earlier = ChildStarted(note.execution_id, request=asked_for, retry=True)
                break
    if earlier is not None:
        step.write(earlier)
    await call.steps.begin(step.name, acts=earlier is None)
    await call.wait_while_paused()
    return earlier


def _replay(note: ChildFailed) -> Outcome:
    if note.timeout is not None:
        raise timed_out(note.timeout, note.outcome.in_doubt)
    return msgspec.convert(copy_json(note.outcome), Outcome)
