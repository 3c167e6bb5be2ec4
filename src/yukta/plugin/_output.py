"""What a node may return or yield besides a bare payload."""

from collections.abc import Sequence
from enum import Enum
from typing import Final

from msgspec import Struct

from yukta.model import DEFAULT_PORT, Failure, Json, JsonObject


class Marker(Enum):
    """Values that are not payloads, since `None` is one."""

    DROP = "DROP"
    KEEP = "KEEP"


DROP: Final = Marker.DROP  # Return it to emit nothing; the message counts as dropped.
KEEP: Final = Marker.KEEP  # Return it to pass the payload on as it came.


class Output(Struct, frozen=True):
    """One message, with more said about it than its payload.

    Returned, it keeps the id of the message in hand. Yielded, it is a new message, unless it
    keeps the payload: then it is a copy of the one in hand.
    """

    payload: Json = KEEP
    port: str = DEFAULT_PORT
    metadata: JsonObject | None = None  # Added to the incoming metadata.
    replace_metadata: bool = False
    failure: Failure | None = None


class Fallback(Exception):
    """`raise Fallback(output) from error` fails the attempt with `error`, which may be retried.

    When no retry follows, `output` leaves and the message has not failed.
    """

    def __init__(self, output: Output) -> None:
        super().__init__()
        self.output = output


class Many(Struct, frozen=True):
    """Several new messages at once, which is far cheaper than yielding each.

    A generator that gives a `cursor` finds it in `context.cursor` after a crash, and goes on from
    there. One that gives none starts over, and what it had already emitted is left out.
    """

    payloads: Sequence[Json]
    port: str = DEFAULT_PORT
    metadata: JsonObject | None = None
    sequence_size: int | None = None
    cursor: Json = None
