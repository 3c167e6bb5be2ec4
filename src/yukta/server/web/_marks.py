"""How the state of a run is shown on its nodes."""

from collections import Counter
from typing import NamedTuple

from yukta.engine import Approval, Snapshot, Task
from yukta.model import UNFINISHED

# By state: a status, or the reason why a node or run that has not ended stands still.
ICONS = {
    "PENDING": "pending",
    "QUEUED": "clock",
    "RUNNING": "spinner",
    "PAUSED": "pause",
    "STEPPING": "step",
    "WAITING": "person",
    "STOPPING": "stop",
    "SUCCESS": "check",
    "SKIPPED": "skip",
    "FAILURE": "cross",
    "ERROR": "cross",
    "TIMED_OUT": "clock",
    "ABORTED": "warning",
    "UPSTREAM_FAILED": "blocked",
    "STOPPED": "stop",
    "CANCELLED": "blocked",
}


class Mark(NamedTuple):
    """One node's. On the wire it is an array, which `workflow.js` paints."""

    state: str
    icon: str
    counts: str
    flag: str
    has_received: bool
    has_emitted: bool


def marks_of(run: Snapshot, open_waits: list[Approval]) -> dict[str, Mark]:
    waits = Counter(wait.node_id for wait in open_waits)
    doubts = Counter(doubt.node_id for doubt in run.in_doubt)
    return {
        task.node_id: _mark(task, run.paused, waits[task.node_id], doubts[task.node_id])
        for task in run.tasks
    }


def state_of(run: Snapshot) -> str:
    if run.status in UNFINISHED and run.control_state == "STOPPING":
        return "STOPPING"
    return "PAUSED" if run.paused else run.status


def compact(count: int) -> str:
    """Rounded down, so that it never claims more than there were."""
    for size, suffix in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if count >= max(size, 10_000):
            return f"{count * 10 // size / 10:g}{suffix}"
    return f"{count:,}"


def _mark(task: Task, run_is_paused: bool, waits: int, doubts: int) -> Mark:
    facts = task.metadata
    reasons = {
        "STEPPING": facts.get("stepping"),
        "PAUSED": facts.get("paused") or (run_is_paused and task.status == "RUNNING"),
        "WAITING": waits,
    }
    state = next((name for name, holds in reasons.items() if holds), task.status)
    flags = {
        f"{doubts} in doubt": doubts,
        f"{compact(facts['failed'])} failed": facts["failed"],
        f"{waits} waiting": waits,
        "waiting for a worker": facts.get("waitingForPool"),
        "step mode": facts.get("stepping"),
        "paused": facts.get("paused"),
        "breakpoint": facts.get("breakpoint"),
        "skipping": facts.get("skipping"),
    }
    return Mark(
        state=state,
        icon=ICONS[state],
        counts=_counts(facts["received"], facts["emitted"]),
        flag=" · ".join(text for text, is_on in flags.items() if is_on),
        has_received=facts["received"] > 0,
        has_emitted=facts["emitted"] > 0,
    )


def _counts(received: int, emitted: int) -> str:
    """One number, unless what went in and what came out differ."""
    if received in (0, emitted):
        return compact(emitted) if emitted else ""
    return f"{compact(received)} → {compact(emitted)}"
