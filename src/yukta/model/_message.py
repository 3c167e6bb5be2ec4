"""Messages, built so that a step costs one small allocation.

All that a message knows besides its payload sits in an envelope, which the messages born of one
call share. Its id is worked out only when it is read.
"""

from msgspec import Struct

from ._ids import derived_id
from ._json import Json, JsonObject
from ._time import iso_time

DEFAULT_PORT = "default"
ERROR_PORT = "error"
EVERY_PORT = "*"
HISTORY_LIMIT = 64


def without_reserved_keys(payload: JsonObject) -> JsonObject:
    """A start payload less its `yukta.*` keys, which speak to the engine and not to nodes."""
    return {key: value for key, value in payload.items() if not key.startswith("yukta.")}


def message_id(seed: str, index: int) -> str:
    """The id of the message at that index among those born of one call."""
    return derived_id(f"{seed}/{index}")


class Failure(Struct, frozen=True, array_like=True):
    """Why a message was sent down a port for failures."""

    node: str
    reason: str
    detail: str | None = None


class Envelope(Struct, eq=False, array_like=True, gc=False):
    """Where a group of messages came from. Never changed once it is made."""

    seed: str  # With a message's index, decides its id.
    trace_id: str
    timestamp: float
    metadata: JsonObject
    path: str = ""  # A digest of the way taken, which tells copies apart where they meet again.
    history: tuple[str, ...] = ()
    port: str = DEFAULT_PORT
    correlation_id: str | None = None
    sequence_size: int | None = None
    failure: Failure | None = None


class Message(Struct, frozen=True, eq=False, array_like=True, gc=False):
    """One unit of data on an edge."""

    payload: Json
    envelope: Envelope
    index: int = 0

    @property
    def id(self) -> str:
        """The same through every transformation, retry and recovery."""
        return message_id(self.envelope.seed, self.index)

    @property
    def metadata(self) -> JsonObject:
        return dict(self.envelope.metadata)

    @property
    def trace_id(self) -> str:
        return self.envelope.trace_id

    @property
    def timestamp(self) -> str:
        return iso_time(self.envelope.timestamp)

    @property
    def correlation_id(self) -> str | None:
        """The id of the message that this one was split from."""
        return self.envelope.correlation_id

    @property
    def sequence_number(self) -> int | None:
        """Its place, from 1, among the messages split from one parent."""
        return None if self.envelope.correlation_id is None else self.index + 1

    @property
    def sequence_size(self) -> int | None:
        return self.envelope.sequence_size

    @property
    def history(self) -> list[str]:
        """The last 64 nodes it has left."""
        return list(self.envelope.history)

    @property
    def source_node_id(self) -> str | None:
        return self.envelope.history[-1] if self.envelope.history else None

    @property
    def source_port(self) -> str:
        return self.envelope.port

    @property
    def failure(self) -> Failure | None:
        return self.envelope.failure
