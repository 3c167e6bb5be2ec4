"""Where an expression's data comes from: the message, the start payload, variables, functions."""

import uuid
from collections.abc import Callable, Mapping

from yukta.model import Json, JsonObject, Message, iso_time, now

from ._errors import Fault
from ._scope import Scope

# The fields that are read often, as the attributes that compiled code reads for itself.
DIRECT_FIELDS = {"payload": "message.payload", "metadata": "message.envelope.metadata"}
MESSAGE_FIELDS: dict[str, Callable[[Message], Json]] = {
    "payload": lambda message: message.payload,
    "metadata": lambda message: message.metadata,
    "id": lambda message: message.id,
    "traceId": lambda message: message.trace_id,
    "timestamp": lambda message: message.timestamp,
    "correlationId": lambda message: message.correlation_id,
    "sequenceNumber": lambda message: message.sequence_number,
    "sequenceSize": lambda message: message.sequence_size,
    "sourceNodeId": lambda message: message.source_node_id,
    "sourcePort": lambda message: message.source_port,
    "messageHistory": lambda message: message.history,
    "failureReason": lambda message: message.failure.reason if message.failure else None,
    "exceptionDetail": lambda message: message.failure.detail if message.failure else None,
    "origDest": lambda message: message.failure.node if message.failure else None,
    # Nothing sets these, but a workflow may read them.
    **dict.fromkeys(("priority", "retryCount"), lambda _: 0),
    **dict.fromkeys(("expiration", "replyTo", "formatIndicator"), lambda _: None),
}
MESSAGE_NAMES = (*MESSAGE_FIELDS, "start")
LOOP_VARIABLES = ("iterationCount", "elapsedTimeMs")
FUNCTIONS: dict[str, Callable[[], str]] = {
    "now": lambda: iso_time(now()),
    "uuid": lambda: str(uuid.uuid4()),
}


def whole_message(message: Message) -> JsonObject:
    return {name: read(message) for name, read in MESSAGE_FIELDS.items()}


def start_payload(scope: Scope | None) -> JsonObject:
    if scope is None:
        raise Fault("there is no start payload here")
    return scope.start


def loop_variable(variables: Mapping[str, Json] | None, name: str) -> Json:
    if variables is None or name not in variables:
        raise Fault(f"#{name} is set only in the condition of a loop")
    return variables[name]
