"""What is stored of a run and its nodes, as latest values. Changing these changes the format."""

from collections.abc import Iterable
from typing import Final, TypeAlias

from msgspec import Raw, Struct

from yukta.model import UNFINISHED, ControlState, Json, JsonObject, Status, StopMode
from yukta.plugin import Signal

from ._notes import Intent

# One input of a node: the parent that sent it, and its offset in that parent's output.
InputId: TypeAlias = tuple[str, int]

START: Final[InputId] = ("", 0)  # A trigger's one input.
NO_PLUGIN_STATE: Final = Raw(b"{}")
_FAILURE: Final = Status.FAILURE  # Looking a member up is slow.


class Counts(Struct, frozen=True, array_like=True):
    """How many messages a node has dealt with."""

    received: int
    emitted: int
    dropped: int
    failed: int


# The keys as they are stored. States are much of what a short run stores, so common keys are short.
_STORED_KEYS = {
    "type": "t",
    "status": "s",
    "started_at": "b",
    "ended_at": "e",
    "watermarks": "m",
    "settled": "i",
    "emitted": "o",
    "by_port": "p",
    "calls": "c",
    "unacked": "holes",
    "plugin_state": "memory",
}


class NodeState(Struct, omit_defaults=True, rename=_STORED_KEYS):
    """A node's progress. It is saved in the same row as the output that it accounts for."""

    type: str
    status: Status = Status.PENDING
    started_at: float | None = None
    ended_at: float | None = None
    error: str | None = None
    report: JsonObject = {}
    origin: str | None = None  # What its call keys derive from, if it comes from an earlier run.

    # An input is settled if it lies below its parent's watermark and is not among the unacked.
    watermarks: dict[str, int] = {}
    unacked: set[InputId] = set()
    ledger_from: int = 0  # No earlier note concerns an input that is still unsettled.
    intent: tuple[InputId, Intent] | None = None  # Saves one call a note in the ledger.
    plugin_state: Raw = NO_PLUGIN_STATE
    exhausted: bool = False  # A stream processor has seen the end of its input.
    ahead: int = 0  # It failed after emitting this many for inputs that are not settled.

    settled: int = 0
    in_hand: int = 0
    bypassed: int = (
        0  # Corrects the count of its input, once an edit has put a node ahead of another.
    )
    emitted: int = 0
    by_port: dict[str, int] = {}
    dropped: int = 0
    failed: int = 0
    failed_in_hand: int = 0  # Messages that had failed for good when the node ended.
    calls: int = 0  # The `once` calls that succeeded for its settled inputs, in child runs too.
    was_cut_short: bool = False  # A drain made it give up a message.
    lets_children_finish: bool = False  # It failed, but those behind it keep their waits.
    failures: list[tuple[float, int]] = []  # When, and how many, for the failure budget.

    spent: float = 0.0  # Seconds used of its deadline.
    run_spent: float = 0.0  # Seconds used of the run's deadline.
    paused_since: float | None = None  # These two leave out downtime.
    paused_for: float = 0.0

    @property
    def has_ended(self) -> bool:
        return self.status not in UNFINISHED

    def is_settled(self, input_id: InputId) -> bool:
        source, offset = input_id
        return offset < self.watermarks.get(source, 0) and input_id not in self.unacked

    def settle(self, last: InputId, count: int, in_hand: Iterable[InputId]) -> None:
        """Be done with `count` inputs that end at `last`, overtaking any that are `in_hand`."""
        source, offset = last
        watermark = self.watermarks.get(source, 0)
        self.unacked.discard(last)
        if self.intent is not None and self.intent[0] == last:
            self.intent = None
        if offset >= watermark:
            for other in in_hand:
                if other[0] == source and watermark <= other[1] < offset:
                    self.unacked.add(other)
            self.watermarks[source] = offset + 1
        self.settled += count
        self.in_hand -= count

    def first_unsettled(self, source: str) -> int:
        unacked = [offset for parent, offset in self.unacked if parent == source]
        return min(unacked, default=self.watermarks.get(source, 0))

    @property
    def failed_in_all(self) -> int:
        return self.failed + (self.failed_in_hand or self.status is _FAILURE)

    def counts(self) -> Counts:
        """What an ended node still had in hand counts as dropped."""
        return Counts(
            self.settled + self.in_hand,
            self.emitted,
            self.dropped + (0 if self.status in UNFINISHED else self.in_hand),
            self.failed_in_all,
        )


class ValveState(Struct, omit_defaults=True):
    """How one node is being steered."""

    paused: bool = False
    stepping: bool = False
    until: int = 0  # While held, messages still pass until this many have.
    finishing: int = 0  # The calls for this many messages finish in spite of a pause.
    skipping: bool = False
    breakpoint: tuple[str, str] | None = None
    stop: StopMode | None = None
    cut_at: dict[str, int] | None = None  # Where each parent's output stood when it was stopped.
    early: list[Signal] = []


class Verdict(Struct, frozen=True):
    """How a node or run is to end."""

    status: Status
    error: str | None = None


SUCCEEDED: Final = Verdict(Status.SUCCESS)


def failed_messages(states: dict[str, NodeState]) -> int:
    return sum([state.failed_in_all for state in states.values()])


class Doubt(Struct, frozen=True, rename="camel"):
    """A call that may or may not have happened."""

    execution_id: str
    node_id: str
    message_id: str
    call_key: str
    payload: Json = None  # Of its message. A very large one is cut, and given as text.
    target: str | None = None


class Dismissal(Struct, frozen=True):
    """Who said that a run needs no more attention, and why."""

    reason: str | None
    actor: str | None
    time: str


class Input(Struct, frozen=True, array_like=True):
    """What a run was started with. Its triggers' messages begin with the metadata."""

    payload: JsonObject
    metadata: JsonObject = {}


class Parked(Struct, frozen=True):
    """When a run was parked, less all downtime until then, and the clocks that were running."""

    time: float
    running: list[str]


class RunDetail(Struct, omit_defaults=True):
    """All about a run that the store does not search by."""

    origin: str
    project_path: str | None = None
    parent_id: str | None = None
    has_children: bool = False
    depth: int = 0
    continued_from: str | None = None
    priority: float = 0
    concurrency_key: str = ""
    paused: bool = False
    stop: StopMode | None = None
    cut_short: bool = False  # Its parent's drain made it drop a message.
    failure: tuple[str, Verdict] | None = None  # The node that is bringing it to an end, and why.
    control_state: ControlState | None = None
    valves: dict[str, ValveState] = {}
    in_doubt: list[Doubt] = []
    # Doubts of the run before, whose calls it may make again. Those that then fail are listed.
    repeating: dict[str, Doubt] = {}
    dismissal: Dismissal | None = None
    outcome: str | None = None
    tallies: dict[str, dict[str, int | float]] = {}
    failed_messages: int = 0
    error: str | None = None
    spent: float = 0.0  # On the queue's clock while queued, then on its deadline.
    parked: Parked | None = None
    clocks: dict[str, float] = {}  # By name, the seconds that each had used when it was parked.
    rested_at: int | None = None  # How many inputs it had settled when it last gave its slot back.
    hold_reasons: list[str] = []  # Whoever loads the run finds them out anew.
    secrets: dict[str, list[str]] = {}  # By node, the names of those that it has read.
    is_withdrawn: bool = False  # Its start was refused, and then stored after all.
    refused_by: list[int] = []  # The epochs of servers that could not load it.
