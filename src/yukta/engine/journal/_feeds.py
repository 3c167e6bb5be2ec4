"""The feeds of a run's journal and the lines in them. Changing these changes the format.

input           the start payload and metadata
events          status changes and the log, with the states of nodes that have no output yet
results         what reached the terminals, and their ends
output/<node>   the node's messages, with its `NodeState` beside them
ledger/<node>   notes on the calls for the messages it has in hand
spill/<call>    output held back until its call has succeeded
nodes           every node's last state, written at the end
"""

from typing import TypeAlias

from msgspec import Struct

from yukta.model import ControlState, Json, JsonObject, Status, json_decoder

from ._state import Counts, Input, NodeState

INPUT = "input"
EVENTS = "events"
RESULTS = "results"
OUTPUT = "output/"
LEDGER = "ledger/"
SPILL = "spill/"
NODES = "nodes"


class _Line(Struct, frozen=True, array_like=True, gc=False):
    time: float


class RunChanged(_Line, frozen=True, tag="run"):
    """The run's status or control state moved."""

    status: Status
    control_state: ControlState | None
    error: str | None


class NodeChanged(_Line, frozen=True, tag="node"):
    """A node started or ended."""

    node_id: str
    status: Status
    counts: Counts
    report: JsonObject
    error: str | None


class Logged(_Line, frozen=True, tag="log"):
    """Text for the run's log."""

    node_id: str | None
    level: str
    stream: str
    text: str


class Reached(_Line, frozen=True, tag="result"):
    """Payloads reached a terminal. Each takes one position."""

    node_id: str
    payloads: list[Json]


class Ended(_Line, frozen=True, tag="end"):
    """A terminal ended or, with no node, the run did."""

    node_id: str | None
    status: Status


Event: TypeAlias = RunChanged | NodeChanged | Logged

decode_events = json_decoder(Event).decode_lines
decode_results = json_decoder(Reached | Ended).decode_lines
decode_input = json_decoder(Input).decode
decode_state = json_decoder(NodeState).decode
decode_states = json_decoder(dict[str, NodeState]).decode
