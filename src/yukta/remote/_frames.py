"""All that a server and a worker say to each other. A message is some frames, one on each line.

worker                           server
Hello                      ─▶
                           ◀─    Welcome
                           ◀─    Begin            an attempt, under a number that the rest quote
Note                       ─▶                     a log line, a heartbeat...
Request                    ─▶                     a secret, a sleep, a step, a stream's output...
                           ◀─    Enter            only for a step: its intent is on disk
Left                       ─▶                     what came of that step
                           ◀─    Reply
Ended                      ─▶
"""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct, structs

from yukta.engine import sole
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
    """The other end has gone, fallen silent, or said something that makes no sense."""


class _Tagged(Struct, frozen=True, array_like=True, tag=True):
    pass


class Result(Struct, frozen=True, array_like=True, omit_defaults=True):
    """What a handler returned or yielded, in a form that tells a marker from a payload."""

    payload: Json = None
    marker: Marker | None = None
    output: Output | None = None  # Less its payload.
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
    """An error on its way between machines."""

    data: ErrorData
    fallback: Result | None = None

    @classmethod
    def of(cls, error: BaseException) -> "Fault":
        if isinstance(error := sole(error), Fallback):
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
    modules: list[str]  # Where the server has the types that it names.


# What needs no answer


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


# What the server answers at once


class Describe(_Tagged, frozen=True):
    pass


class StartPayload(_Tagged, frozen=True):
    pass


class Secret(_Tagged, frozen=True):
    name: str


class Tally(_Tagged, frozen=True):
    name: str
    added: dict[str, int | float]


# What the server records under a name, and may take long over


class Recorded(_Tagged, frozen=True):
    name: str


class Step(Recorded, frozen=True):
    effect: Effect
    target: str | None


class Round(Step, frozen=True):
    """A step that is another node type's call."""

    type_name: str
    idle_timeout: _Seconds
    message: Message


class Swap(Recorded, frozen=True):
    """Read an entry, and replace it if it is as expected."""

    entry: Entry
    expected: Json
    new: Json


class Sleep(Recorded, frozen=True):
    seconds: _Seconds


class Wait(Recorded, frozen=True):
    question: Question
    timeout: _Seconds
    subject: Json


class Child(Recorded, frozen=True):
    workflow_id: str
    payload: JsonObject
    timeout: _Seconds


class Yielded(_Tagged, frozen=True):
    """Answered once the results have left the node. A stream opens with one that is empty."""

    results: list[Result]


Remark: TypeAlias = Log | Report | ReportDoubt | Conceal | Count | Heartbeat | Waiting
Query: TypeAlias = Describe | StartPayload | Secret | Tally
Errand: TypeAlias = Step | Round | Swap | Sleep | Wait | Child


# Frames about the connection


class Hello(_Tagged, frozen=True):
    protocol: Literal[2]
    worker_id: _Name
    instance: _Name  # Tells a worker that is back from another with its id.
    pools: _Names
    types: _Names  # If empty, any.
    capacity: Annotated[int, Meta(ge=1, le=100_000)]


class Welcome(_Tagged, frozen=True):
    lease: Annotated[float, Meta(gt=0)]
    rules: JsonObject  # Sections of the server's settings.


class Renew(_Tagged, frozen=True):
    pass


class Draining(_Tagged, frozen=True):
    pass


# Frames about one attempt. `within` is the request of the step that speaks, or 0 for the handler.


class About(_Tagged, frozen=True):
    number: int


class Begin(About, frozen=True):
    definition: str  # Its digest.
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
    is_brief: bool  # Whether its calls have lately been too short to be worth a thread.


class Note(About, frozen=True):
    within: int
    what: Remark


class Request(About, frozen=True):
    within: int
    id: int
    what: Query | Errand | Yielded


class Enter(About, frozen=True):
    id: int
    call_key: str


class Answer(About, frozen=True):
    id: int
    value: Json = None
    fault: Fault | None = None


class Left(Answer, frozen=True):
    pass


class Reply(Answer, frozen=True):
    def unwrap(self) -> Json:
        if self.fault is not None:
            raise self.fault.error()
        return self.value


class Withdraw(About, frozen=True):
    id: int


class Cancel(About, frozen=True):
    """A second one cuts the clean-up short."""


class Ended(About, frozen=True):
    outcome: Result | None = None
    fault: Fault | None = None
    state: JsonObject | None = None
    seconds: Annotated[float, Meta(ge=0)] | None = None  # That a pure function took.


Frame: TypeAlias = (Hello | Welcome | Renew | Draining) | (
    Begin | Note | Request | Enter | Left | Reply | Withdraw | Cancel | Ended
)
_decode_lines = json_decoder(Frame).decode_lines


class FrameTooLarge(BadInput):
    """It would not fit in a message."""


def encode_frame(frame: Frame) -> bytes:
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
