"""The protocol between a server and a worker. A transport's message holds one frame on each line.

worker               server
Hello          ─▶
               ◀─    Welcome
               ◀─    BeginAttempt     under a number that the attempt's other frames quote
Notify         ─▶                     a log line, a heartbeat...
Request        ─▶                     a secret, a sleep, a step, a stream's output...
               ◀─    BeginStep        only for a step, once its intent is stored
StepEnded      ─▶                     that step's value or error
               ◀─    Reply            to the request
AttemptEnded   ─▶

A server that lends its workers to another passes an attempt's frames on, between these:

lender               borrower
Offer          ─▶                     what its workers can run, whenever that changes
               ◀─    AcquireSlot      under the number that the attempt is to have
SlotGranted    ─▶                     in its turn, and again after each ResumeSlot
               ◀─    SuspendSlot, ResumeSlot
SlotLost       ─▶                     with its worker
               ◀─    ReleaseSlot      also of one that has not been granted
Draining       ─▶                     it is shutting down
"""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct, structs

from yukta.engine import unwrap_group
from yukta.model import (
    BadInput,
    ErrorData,
    Json,
    JsonObject,
    Message,
    Node,
    YuktaError,
    copy_json,
    encode_json,
    json_decoder,
)
from yukta.plugin import Effect, Entry, Fallback, LogLevel, Many, Marker, Output, Question

PROTOCOL: Literal[2] = 2
MAX_MESSAGE_BYTES = 32 * 2**20
WORKER_PATH = "/api/workers/connect"

_Name: TypeAlias = Annotated[str, Meta(max_length=256)]
_Names: TypeAlias = Annotated[frozenset[_Name], Meta(max_length=1024)]
_Seconds: TypeAlias = float | None  # JSON writes infinity as null.


class Disconnected(YuktaError):
    """The other end has gone, has let its lease run out, or has broken the protocol."""


class _Tagged(Struct, frozen=True, array_like=True, tag=True):
    pass


class Result(Struct, frozen=True, array_like=True, omit_defaults=True):
    """What a handler returned or yielded, in a form that tells a marker from a payload."""

    payload: Json = None
    marker: Marker | None = None
    output: Output | None = None  # Without its payload, which is in the other fields.
    many: Many | None = None

    @classmethod
    def of(cls, result: Json) -> "Result":
        """Values are checked here, since a frame would turn NaN into null."""
        if isinstance(result, Many):
            payloads, metadata = copy_json(result.payloads), copy_json(result.metadata)
            return cls(many=structs.replace(result, payloads=payloads, metadata=metadata))
        if isinstance(result, Output):
            rest = structs.replace(result, payload=None, metadata=copy_json(result.metadata))
            return structs.replace(cls.of(result.payload), output=rest)
        return cls(marker=result) if isinstance(result, Marker) else cls(copy_json(result))

    def unpacked(self) -> Json:
        payload = self.many or self.marker or self.payload
        return payload if self.output is None else structs.replace(self.output, payload=payload)


class Fault(Struct, frozen=True):
    """An exception as data, so that it can be raised again on the other machine."""

    data: ErrorData
    fallback: Result | None = None

    @classmethod
    def of(cls, error: BaseException) -> "Fault":
        if isinstance(error := unwrap_group(error), Fallback):
            return cls(ErrorData.of(error.__cause__ or error), Result.of(error.output))
        return cls(ErrorData.of(error))

    def error(self) -> Exception:
        if self.fallback is None:
            return self.data.error()
        fallback = Fallback(self.fallback.unpacked())
        fallback.__cause__ = self.data.error()
        return fallback


class Definition(Struct, frozen=True):
    """What a worker needs to configure a node for itself."""

    node: Node
    wired: list[str]  # The ports of the edges that leave it.
    modules: list[str]  # The modules from which the server loaded its node types.


# Notifications, which get no reply


class Log(_Tagged, frozen=True):
    text: str
    level: LogLevel
    stream: str


class Report(_Tagged, frozen=True):
    metadata: JsonObject


class ReportDoubt(_Tagged, frozen=True):
    reason: str


class Conceal(_Tagged, frozen=True):
    value: str


class Count(_Tagged, frozen=True):
    meter: str
    amount: float
    labels: dict[str, str]


class Heartbeat(_Tagged, frozen=True):
    pass


class Waiting(_Tagged, frozen=True):
    begins: bool


# Queries, which the server answers at once


class GetDefinition(_Tagged, frozen=True):
    pass


class GetStartPayload(_Tagged, frozen=True):
    pass


class GetSecret(_Tagged, frozen=True):
    name: str


class Tally(_Tagged, frozen=True):
    name: str
    added: dict[str, int | float]


# Requests that the server records under a name, and that may take long


class Recorded(_Tagged, frozen=True):
    name: str


class Step(Recorded, frozen=True):
    effect: Effect
    target: str | None


class RunProcessor(Step, frozen=True):
    """A step that calls another node type, as in a round of a loop."""

    type_name: str
    idle_timeout: _Seconds
    message: Message


class CompareAndSwap(Recorded, frozen=True):
    """Read an entry, and replace it if it is as expected."""

    entry: Entry
    expected: Json
    new: Json


class Sleep(Recorded, frozen=True):
    seconds: _Seconds


class WaitForSignal(Recorded, frozen=True):
    question: Question
    timeout: _Seconds
    subject: Json


class RunChild(Recorded, frozen=True):
    workflow_id: str
    payload: JsonObject
    timeout: _Seconds


class Yielded(_Tagged, frozen=True):
    """Answered once the results have left the node. A stream opens with one that is empty."""

    results: list[Result]


Notification: TypeAlias = Log | Report | ReportDoubt | Conceal | Count | Heartbeat | Waiting
Query: TypeAlias = GetDefinition | GetStartPayload | GetSecret | Tally
RecordedRequest: TypeAlias = Step | RunProcessor | CompareAndSwap | Sleep | WaitForSignal | RunChild


# Frames about the connection


class Hello(_Tagged, frozen=True):
    protocol: Literal[2]
    worker_id: _Name
    instance: _Name  # Tells a worker that reconnects from another one with the same id.
    pools: _Names
    types: _Names  # The node types that it runs; empty means all.
    capacity: Annotated[int, Meta(ge=1, le=100_000)]


class Welcome(_Tagged, frozen=True):
    lease: Annotated[float, Meta(gt=0)]
    settings: JsonObject  # The sections of the server's settings that workers share.


class RenewLease(_Tagged, frozen=True):
    pass


class Draining(_Tagged, frozen=True):
    pass


# Frames about one attempt. `within` is the request id of the sending step, or 0 for the handler.


class AttemptFrame(_Tagged, frozen=True):
    number: int


class BeginAttempt(AttemptFrame, frozen=True):
    definition: str  # The digest of the node's `Definition`.
    execution_id: str
    root_id: str
    session_id: str
    workflow_id: str
    node_id: str
    attempt: int
    call_key: str
    project_path: str | None
    message: Message | None  # A trigger has none.
    cursor: Json
    state: JsonObject | None  # Only a node that takes one message at a time has any.
    is_short: bool  # Whether its calls have lately been too short to be worth a thread.


class Notify(AttemptFrame, frozen=True):
    within: int
    what: Notification


class Request(AttemptFrame, frozen=True):
    within: int
    id: int
    what: Query | RecordedRequest | Yielded


class BeginStep(AttemptFrame, frozen=True):
    id: int
    call_key: str


class Answer(AttemptFrame, frozen=True):
    id: int
    value: Json = None
    fault: Fault | None = None


class StepEnded(Answer, frozen=True):
    pass


class Reply(Answer, frozen=True):
    def unwrap(self) -> Json:
        if self.fault is not None:
            raise self.fault.error()
        return self.value


class CancelRequest(AttemptFrame, frozen=True):
    id: int


class CancelAttempt(AttemptFrame, frozen=True):
    """Cancels the handler. A second such frame also cancels its clean-up."""


class AttemptEnded(AttemptFrame, frozen=True):
    outcome: Result | None = None
    fault: Fault | None = None
    state: JsonObject | None = None
    seconds: Annotated[float, Meta(ge=0)] | None = None  # How long a pure function ran.


# Frames between two servers, which no worker sees


class Offer(_Tagged, frozen=True):
    workers: frozenset[tuple[frozenset[str], frozenset[str]]]  # Pools and types, as in `Hello`.


class SlotFrame(_Tagged, frozen=True):
    number: int


class AcquireSlot(SlotFrame, frozen=True):
    pool: str
    type_name: str
    units: int


class SlotGranted(SlotFrame, frozen=True):
    worker_id: str


class SuspendSlot(SlotFrame, frozen=True):
    pass


class ResumeSlot(SlotFrame, frozen=True):
    pass


class SlotLost(SlotFrame, frozen=True):
    why: str


class ReleaseSlot(SlotFrame, frozen=True):
    pass


_BetweenServers: TypeAlias = (
    Offer | AcquireSlot | SlotGranted | SuspendSlot | ResumeSlot | SlotLost | ReleaseSlot
)
Frame: TypeAlias = (Hello | Welcome | RenewLease | Draining | _BetweenServers) | (
    BeginAttempt
    | Notify
    | Request
    | BeginStep
    | StepEnded
    | Reply
    | CancelRequest
    | CancelAttempt
    | AttemptEnded
)
_decode_lines = json_decoder(Frame).decode_lines


class FrameTooLarge(BadInput):
    """One frame is larger than a transport's message may be."""


def encode_frame(frame: Frame | AttemptFrame) -> bytes:
    try:
        line = encode_json(frame) + b"\n"
    except (TypeError, ValueError, RecursionError) as error:
        raise BadInput(f"The value is not JSON: {error}") from error
    if len(line) > MAX_MESSAGE_BYTES:
        raise FrameTooLarge(
            f"At most {MAX_MESSAGE_BYTES >> 20} MB can go to or from a worker at once, "
            f"and this is {len(line) / 2**20:.1f} MB"
        )
    return line


def decode_frames(message: bytes) -> list[Frame]:
    """Whatever the bytes, the only error is `Disconnected`."""
    if len(message) > MAX_MESSAGE_BYTES:
        raise Disconnected(f"a message is larger than {MAX_MESSAGE_BYTES >> 20} MB")
    try:
        frames: list[Frame] = _decode_lines(message)
    except (ValueError, RecursionError) as error:
        raise Disconnected(f"a frame is not of this version of the protocol: {error}") from error
    return frames
