"""Everything that can be asked of a run, as data."""

from typing import Literal, TypeAlias

from msgspec import UNSET, Struct, UnsetType

from yukta.model import Json, JsonObject, StopMode

DoubtOutcome: TypeAlias = Literal["repeat", "done", "fail"]


class Command(Struct, frozen=True):
    """The base of all commands."""

    @property
    def audit_name(self) -> str:
        return f"{type(self).__name__}Command"


class PauseWorkflow(Command, frozen=True):
    """Hold every node before its next message, and stop the clocks. The run keeps its slot."""


class ResumeWorkflow(Command, frozen=True):
    """Undo `PauseWorkflow`. Nodes that were paused by themselves stay so."""


class StopWorkflow(Command, frozen=True):
    """End the run as STOPPED."""

    mode: StopMode = StopMode.DRAIN
    reason: str | None = None


class SetPriority(Command, frozen=True):
    """Move a queued run behind those of equal or higher priority."""

    priority: int


class Settlement(Struct, frozen=True, forbid_unknown_fields=True):
    """What a person found out about one call in doubt.

    `repeat` makes it again under its key. `done` says that it happened, and its message goes on
    with `result` or, without one, as it came. `fail` says that it did not.
    """

    outcome: DoubtOutcome
    result: Json | UnsetType = UNSET


# One outcome for every call in doubt, or a settlement for each by its call key.
Doubts: TypeAlias = DoubtOutcome | dict[str, Settlement]


class Restart(Command, frozen=True):
    """Cancel the run if it is active, and start a new one on the same payload, with new call keys.

    With `latest` it uses the current definition.
    """

    latest: bool = False


class Recover(Command, frozen=True):
    """Continue an ABORTED run as a new one. It repeats its calls in doubt, but for `doubts`."""

    doubts: Doubts | None = None


class Retry(Command, frozen=True):
    """Go on from wherever the run failed, in a new run that keeps all that succeeded.

    With `latest` it uses the current definition, and so do the child runs that go on.
    """

    latest: bool = False
    doubts: Doubts | None = None


class Dismiss(Command, frozen=True):
    """Mark an unresolved run, and its child runs, as dealt with."""

    reason: str | None = None


class NodeCommand(Command, frozen=True):
    """The base of the commands that name a node."""

    node_id: str


class PauseNode(NodeCommand, frozen=True):
    """Hold the node before its next message."""


class ResumeNode(NodeCommand, frozen=True):
    """Release the node from a pause, a breakpoint or step mode."""


class StopNode(NodeCommand, frozen=True):
    """End the node as STOPPED: once it has finished what it has in hand, or at once."""

    immediate: bool = False
    reason: str | None = None


class SkipNode(NodeCommand, frozen=True):
    """Pass a processor's input through untouched, from the next message on."""

    skip: bool = True


class EnableStepMode(NodeCommand, frozen=True):
    """Hold the node's input until it is stepped."""


class DisableStepMode(NodeCommand, frozen=True):
    """Undo `EnableStepMode`."""


class StepNode(NodeCommand, frozen=True):
    """Let exactly this many messages through, then hold the node."""

    count: int = 1


class SetBreakpoint(NodeCommand, frozen=True):
    """Pause the node before the first message whose field, as text, equals this."""

    field: str
    equals: str


class ClearBreakpoint(NodeCommand, frozen=True):
    """Remove a breakpoint that has not been hit."""


class SignalNode(NodeCommand, frozen=True):
    """Answer one wait; by default the oldest."""

    name: str
    decision: str
    data: Json = None
    wait_id: str | None = None


class TellNode(NodeCommand, frozen=True):
    """Hand an object to the node type's `on_command` hook. It cannot answer a wait."""

    body: JsonObject


class RestartFromNode(NodeCommand, frozen=True):
    """Run the node and all behind it afresh, in a new run, on the recorded output of the rest."""

    latest: bool = False


class RetryNode(NodeCommand, frozen=True):
    """Like `Retry`, but only this node's failed messages get new attempts."""

    latest: bool = False
    doubts: Doubts | None = None


class ServerCommand(Command, frozen=True):
    """The base of the commands that are for no one run."""


class ScheduleCommand(ServerCommand, frozen=True):
    """The base of the commands for a workflow that starts a run at each tick."""

    session_id: str
    workflow_id: str

    @property
    def audit_name(self) -> str:
        return f"{type(self).__name__}({self.session_id}/{self.workflow_id})"


class SuspendSchedule(ScheduleCommand, frozen=True):
    """Start no runs until it is resumed. The ticks in between are never made up."""


class ResumeSchedule(ScheduleCommand, frozen=True):
    """Undo `SuspendSchedule`."""


class SetLimits(ServerCommand, frozen=True):
    """Change the caps on active runs. `None` leaves one as it is, and 0 lifts it."""

    max_concurrent: int | None = None
    max_per_workflow: int | None = None
    max_per_session: int | None = None
