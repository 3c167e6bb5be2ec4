"""The REST objects as types. They stay plain dicts, so fields that a newer server adds are kept.

The client cannot import the server's views, so tests/test_operations.py holds the two together.
"""

from typing import Literal, NotRequired, TypeAlias, TypedDict

from yukta.model import Json, JsonObject

DoubtOutcome: TypeAlias = Literal["repeat", "done", "fail"]


class Applied(TypedDict):
    """What applying a session changed."""

    sessionId: str
    createdWorkflows: list[str]
    removedWorkflows: list[str]
    warnings: list[str]


class Version(TypedDict):
    """One saved definition of a workflow."""

    id: str
    savedAt: str
    note: NotRequired[str]


class Task(TypedDict):
    """One node of a run."""

    nodeId: str
    module: str
    status: str
    startTime: str | None
    endTime: str | None
    metadata: JsonObject


class Doubt(TypedDict):
    """A call that may or may not have happened."""

    executionId: str  # The run that made it, which may be a child.
    nodeId: str
    messageId: str
    callKey: str
    payload: Json
    target: str | None


class Settlement(TypedDict):
    """What became of one call in doubt. A `result` goes only with `done`."""

    outcome: DoubtOutcome
    result: NotRequired[Json]


# One outcome for every call in doubt, or a settlement for each by its call key.
Doubts: TypeAlias = DoubtOutcome | dict[str, Settlement]


class CallCounts(TypedDict):
    """What a repair does with the `once` calls that succeeded, and how many are in doubt."""

    kept: int
    repeated: int
    inDoubt: int


class Dismissal(TypedDict):
    """Who said that a run needs no more attention, and why."""

    reason: str | None
    actor: str | None
    time: str


class _Run(TypedDict):
    executionId: str
    sessionId: str
    workflowId: str
    status: str
    startTime: str
    failedMessages: int
    parentExecutionId: NotRequired[str]
    continuedFrom: NotRequired[str]
    continuedBy: NotRequired[str]
    unresolved: NotRequired[bool]
    outcome: NotRequired[str]


class RunSummary(_Run):
    """A row of history."""

    endTime: NotRequired[str]


class Snapshot(_Run):
    """A run and its nodes at one moment."""

    endTime: str | None
    tasks: list[Task]
    controlState: str | None
    definitionVersion: str
    inDoubt: list[Doubt]
    paused: NotRequired[bool]
    waitingFor: NotRequired[str]
    error: NotRequired[str]
    recoveredBy: NotRequired[str]
    children: NotRequired[list[str]]
    dismissed: NotRequired[Dismissal]


class Outcome(TypedDict):
    """A run's end, with its first 1000 results."""

    executionId: str
    status: str
    results: list[Json]
    hasMore: bool
    error: NotRequired[str]


class Approval(TypedDict):
    """An open wait for a signal."""

    executionId: str
    workflowId: str
    nodeId: str
    name: str
    since: str
    waitId: str
    expiresAt: str
    decisions: list[str] | None
    payload: Json


class ResultEvent(TypedDict):
    """A message that reached a terminal, a terminal's end, or the run's."""

    kind: Literal["RESULT", "NODE_END", "EXECUTION_END"]
    nodeId: NotRequired[str]
    sequence: int
    payload: NotRequired[Json]
    status: NotRequired[str]
    truncated: bool
    timestamp: str


class LogEntry(TypedDict):
    """A line of a run's log. `pluginId` is the node, and `pluginName` its type."""

    position: int
    executionId: str
    pluginId: str | None
    pluginName: str | None
    stream: str
    message: str
    level: str
    timestamp: str


class FeedEvent(TypedDict):
    """Something that just happened on the server."""

    type: str
    severity: str
    event: Json  # An object, whose fields depend on the `type`.


class ServerSummary(TypedDict):
    """Servers reach it at `address`, and clients at `url`. The one that `answered` made this."""

    epoch: int
    name: str
    address: str | None
    url: str | None
    startedAt: str
    leaseUntil: str | None
    answered: bool
