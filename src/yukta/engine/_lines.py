"""The feeds of a run's journal and the lines in them. Changing these changes the format.

input           the start payload and metadata
events          status changes and the log
results         what reached the terminals, and their ends
output/<node>   the node's messages, with its `NodeState` beside them
ledger/<node>   notes on the calls for the messages it has in hand
spill/<call>    output held back until its call has succeeded
nodes           every node's last state, written at the end
"""

from collections.abc import Iterator, Sequence
from itertools import repeat
from operator import attrgetter
from typing import TypeAlias

from msgspec import Struct
from msgspec.json import Decoder

from yukta.model import ControlState, Envelope, Json, JsonObject, Message, Status, encode_json
from yukta.store import Page

from ._state import Counts, Input, NodeState

INPUT = "input"
EVENTS = "events"
RESULTS = "results"
OUTPUT = "output/"
LEDGER = "ledger/"
SPILL = "spill/"
NODES = "nodes"


class _Line(Struct, frozen=True, array_like=True, tag=True, gc=False):
    time: float


class RunChanged(_Line, frozen=True):
    """The run's status or control state moved."""

    status: Status
    control_state: ControlState | None
    error: str | None


class NodeChanged(_Line, frozen=True):
    """A node started or ended."""

    node_id: str
    status: Status
    counts: Counts
    report: JsonObject
    error: str | None


class Logged(_Line, frozen=True):
    """Text for the run's log."""

    node_id: str | None
    level: str
    stream: str
    text: str


class Reached(_Line, frozen=True):
    """Payloads reached a terminal. Each takes one position."""

    node_id: str
    payloads: list[Json]


class Ended(_Line, frozen=True):
    """A terminal ended or, with no node, the run did."""

    node_id: str | None
    status: Status


Event: TypeAlias = RunChanged | NodeChanged | Logged

decode_events = Decoder(Event).decode_lines
decode_results = Decoder(Reached | Ended).decode_lines
decode_input = Decoder(Input).decode
decode_state = Decoder(NodeState).decode
decode_states = Decoder(dict[str, NodeState]).decode


class Chunk(Struct, frozen=True, array_like=True):
    """Messages by column, so that a shared envelope is written once."""

    envelopes: list[Envelope]
    owners: list[int] | None  # Each message's envelope, unless there is only one.
    indexes: list[int]
    payloads: list[Json]

    @classmethod
    def of(cls, messages: Sequence[Message]) -> "Chunk":
        envelopes = dict.fromkeys(map(_envelope, messages), 0)
        owners = None
        if len(envelopes) > 1:
            envelopes = {envelope: place for place, envelope in enumerate(envelopes)}
            owners = [envelopes[message.envelope] for message in messages]
        return cls([*envelopes], owners, [*map(_index, messages)], [*map(_payload, messages)])

    def messages(self) -> Iterator[Message]:
        owners = repeat(0) if self.owners is None else self.owners
        return map(Message, self.payloads, map(self.envelopes.__getitem__, owners), self.indexes)


_envelope, _index, _payload = map(attrgetter, ("envelope", "index", "payload"))
_decode_chunks = Decoder(Chunk).decode_lines


def encode_messages(messages: Sequence[Message]) -> bytes:
    return encode_json(Chunk.of(messages))


def decode_messages(page: Page) -> list[Message]:
    return [message for chunk in _decode_chunks(page.body) for message in chunk.messages()]
