"""The statuses that runs and nodes share, and the one direction in which they move."""

from enum import StrEnum


class Status(StrEnum):
    """PENDING, QUEUED, RUNNING, then one final value."""

    PENDING = "PENDING"
    QUEUED = "QUEUED"
    RUNNING = "RUNNING"
    SUCCESS = "SUCCESS"
    SKIPPED = "SKIPPED"
    STOPPED = "STOPPED"
    CANCELLED = "CANCELLED"
    ABORTED = "ABORTED"
    FAILURE = "FAILURE"
    ERROR = "ERROR"
    TIMED_OUT = "TIMED_OUT"
    UPSTREAM_FAILED = "UPSTREAM_FAILED"

    def precedes(self, other: "Status") -> bool:
        """Whether a move to `other` goes forward. No move leaves a final status."""
        return _STAGES.get(self, _LAST_STAGE) < _STAGES.get(other, _LAST_STAGE)


_STAGES = {Status.PENDING: 0, Status.QUEUED: 1, Status.RUNNING: 2}
_LAST_STAGE = 3

UNFINISHED = frozenset(_STAGES)
COMPLETED = frozenset({Status.SUCCESS, Status.SKIPPED})
FAILED_ITSELF = frozenset({Status.FAILURE, Status.ERROR, Status.TIMED_OUT})
FAILED = FAILED_ITSELF | {Status.UPSTREAM_FAILED}


class ControlState(StrEnum):
    """The last command that steered a run. It never ends one."""

    PAUSED = "PAUSED"
    RESUMED = "RESUMED"
    STOPPING = "STOPPING"
    NODE_PAUSED = "NODE_PAUSED"
    NODE_RESUMED = "NODE_RESUMED"
    NODE_STEPPED = "NODE_STEPPED"
    NODE_STOPPED = "NODE_STOPPED"
    NODE_SKIPPED = "NODE_SKIPPED"
    NODE_UNSKIPPED = "NODE_UNSKIPPED"
    STEP_MODE_ENABLED = "STEP_MODE_ENABLED"
    STEP_MODE_DISABLED = "STEP_MODE_DISABLED"


class StopMode(StrEnum):
    """How hard a run or node is stopped, gentlest first."""

    DRAIN = "DRAIN"
    CANCEL = "CANCEL"
    KILL = "KILL"
