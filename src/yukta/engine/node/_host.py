"""All that a node and its driver may ask of their run."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from yukta.engine.journal import ChildStarted, Doubt, RunRecord, Verdict
from yukta.expressions import Secrets
from yukta.model import ControlState, JsonObject, Outcome

from ._clocks import Clock, ClockGroup
from ._services import Services


class ChildRequest(NamedTuple):
    """A call's request for a child run."""

    workflow_id: str
    payload: JsonObject
    digest: str  # Of those two.
    origin: str  # What the call keys of a new child derive from.
    timeout: float
    earlier: ChildStarted | None  # The child to go on with, if there is one.
    on_start: Callable[[ChildStarted], None]  # Told of each run that becomes the child.
    on_end: Callable[[int], None]  # Told how many `once` calls succeeded in it, however it ends.


class ChildResult(NamedTuple):
    outcome: Outcome
    is_timed_out: bool = False


class Host(Protocol):
    """A run, as its nodes see it."""

    id: str
    record: RunRecord
    services: Services
    secrets: Secrets  # Those of all its nodes, to mask in logs and errors.
    deadlines: ClockGroup  # Frozen while any part of the run is paused.
    clock: Clock | None  # That of the run's deadline.
    is_paused: bool
    is_draining: bool
    is_leaving: bool  # It is being parked, or handed over to another server.
    was_parked: bool

    @property
    def is_suspending(self) -> bool:
        """Whether its tasks are cancelled so that it can go on later, and not to end it."""

    @property
    def lacks_slot(self) -> bool:
        """Whether its tree waits in a queue, and so its nodes have no tasks."""

    @property
    def earliest_deadline(self) -> float:
        """Of its own running clocks, and those of the runs above it."""

    @property
    def start(self) -> JsonObject:
        """The start payload, without its reserved keys."""

    @property
    def root_record(self) -> RunRecord: ...

    def is_holding(self, node_id: str) -> bool:
        """Whether that node is kept from taking input, by a pause or by step mode."""

    def save_steering(self, state: ControlState | None) -> None:
        """Store, announce and act on a change to how the run or one of its nodes is steered."""

    def drain_children_of(self, node_id: str) -> None: ...

    def count_wait(self, change: int) -> None:
        """A wait for a signal has opened or closed."""

    def may_be_idle(self) -> None:
        """Something has begun a long wait, so the run may soon have nothing else to do."""

    def clock_named(
        self, name: str, limit: float, group: ClockGroup, spent: float = 0, reasons: int = 1
    ) -> Clock:
        """A clock that counts on from where it stood, if the run was parked."""

    def may_drop_for_drain(self) -> bool:
        """Whether a message whose wait was given up is dropped. If not, the run is cancelled."""

    def add_doubt(self, doubt: Doubt) -> None: ...

    def resolve_doubts(self, keys: Collection[str]) -> None:
        """These calls, which were in doubt in an earlier run, have now succeeded."""

    def showing_blocked(self, node_id: str, why: str) -> AbstractContextManager[None]:
        """Show why a node cannot go on, for the length of the block."""

    def cleanup(self) -> AbstractContextManager[None]:
        """As `Context.cleanup`."""

    def fail(self, node_id: str, cause: Verdict) -> None:
        """End the whole run because of this node."""

    def node_ended(self, node_id: str) -> None: ...

    async def run_child(self, node_id: str, request: ChildRequest) -> ChildResult: ...
