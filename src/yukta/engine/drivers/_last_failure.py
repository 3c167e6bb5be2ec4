"""What becomes of a message after its last attempt has failed: `engine.onError` and `onDoubt`."""

from yukta.engine.journal import AttemptFailed, Columns, Verdict
from yukta.engine.node import LiveNode, routes_as_doubt, spend_budget
from yukta.graph import OnError
from yukta.model import ERROR_PORT, Failure, Fatal, Message, Status, iso_time
from yukta.plugin import Output


def reason_to_fail(node: LiveNode, failure: AttemptFailed) -> str | None:
    """Why the node must end, or `None` if the message is to be set aside."""
    policy = node.vertex.policy
    if Fatal.__name__ in failure.kinds:
        node.run.fail(node.id, Verdict(Status.FAILURE, failure.text))
        return failure.text
    if policy.on_error is OnError.FAIL and not routes_as_doubt(policy, failure):
        return failure.text
    budget = policy.failure_budget
    if budget and not spend_budget(budget, node.state.failures, failure.time):
        return (
            f"More than {budget.max_failures} messages failed within {budget.window_ms:g} ms "
            f"(engine.failureBudget). The last: {failure.text}"
        )
    return None


def set_aside(node: LiveNode, message: Message, failure: AttemptFailed) -> Columns:
    """Count and log it. Returns what leaves by the error port: the message, or nothing."""
    node.state.failed += 1
    is_doubt = routes_as_doubt(node.vertex.policy, failure)
    if node.vertex.policy.on_error is OnError.CONTINUE and not is_doubt:
        node.state.dropped += 1
        node.log("WARN", f"Dropped message {message.id}: {failure.text}")
        return Columns.of([])
    node.log("WARN", f"Routed message {message.id} to the error port: {failure.text}")
    dead_letter = Output(
        port=ERROR_PORT,
        failure=Failure(node.id, "IN_DOUBT" if is_doubt else "PROCESSING_FAILED", failure.text),
        metadata={
            "failure.attempts": failure.attempt,
            "failure.exception": failure.kinds[0],
            "failure.time": iso_time(failure.time),
            **({} if failure.status is None else {"failure.status": failure.status}),
        },
    )
    return Columns.of([node.factory.transformed(message, dead_letter)])
