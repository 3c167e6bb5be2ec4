"""The REST objects as types. They stay plain dicts, so fields that a newer server adds are kept."""

from typing import Literal, NotRequired, TypedDict

from yukta.model import Json, JsonObject


class Applied(TypedDict):
    """What applying a session changed."""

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

    nodeId: str
    messageId: str
    callKey: str


class RunSummary(TypedDict):
    """A row of history."""

    executionId: str
    sessionId: str
    workflowId: str
    status: str
    startTime: str
    endTime: NotRequired[str | None]
    failedMessages: int


class Snapshot(RunSummary):
    """A run and its nodes at one moment."""

    tasks: list[Task]
    controlState: str | None
    definitionVersion: str
    inDoubt: list[Doubt]
    error: NotRequired[str]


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
    event: JsonObject
