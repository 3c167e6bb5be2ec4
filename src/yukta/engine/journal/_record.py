"""A run as the store knows it. It needs no plugins, so any stored run can be read or ended."""

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import trio
from msgspec import structs

from yukta.graph import Vertex
from yukta.model import (
    FAILED_ITSELF,
    UNFINISHED,
    Json,
    JsonObject,
    Status,
    Workflow,
    encode_json,
    json_decoder,
    now,
)
from yukta.settings import Settings
from yukta.store import FAILED, IN_DOUBT, Commit, Journal, RunRow, Store, WaitRow

from ._feeds import (
    EVENTS,
    NODES,
    OUTPUT,
    RESULTS,
    Ended,
    Event,
    Logged,
    NodeChanged,
    Reached,
    RunChanged,
    decode_state,
    decode_states,
)
from ._notes import ListedWait, WaitOpened
from ._state import Doubt, Input, InputId, NodeState, RunDetail, failed_messages

Observer: TypeAlias = Callable[[RunRow, Event], None]

_MOST_DOUBTS = 1000
_FEW_DOUBTS = 32
_LARGEST_PAYLOAD = 64 * 2**10
_PAYLOAD_AMONG_MANY = 2 * 2**10
_ROW_SIZE = 600
_LONGEST_TEXT = 16_384
_RESULTS_IN_HAND = 64 * 2**10

log = logging.getLogger("yukta.engine")
decode_detail = json_decoder(RunDetail).decode


class RunEnd:
    """The little that waiting for a run needs, so that a waiter does not keep the run alive."""

    def __init__(self) -> None:
        self.known = trio.Event()
        self.status: Status | None = None  # Stays unset if the run left this process first.
        self.commit: Commit | None = None  # The one that stores it.
        self.error: str | None = None
        self.doubts: Sequence[Doubt] = ()
        self.states: dict[str, NodeState] = {}
        self.report: JsonObject = {}  # What its terminals have said of it.
        self.failed_messages = 0
        self.results: list[bytes] | None = []  # Its results' lines, unless too many to keep.


class Recorder:
    """What all records share: the store, and the observers of their events."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self.store = store
        self.retention = settings.retention
        self.observers: list[Observer] = []
        self.dropped_log_lines = 0


class RunRecord:
    """Writes a run's row, statuses, log and results."""

    def __init__(
        self,
        recorder: Recorder,
        row: RunRow,
        detail: RunDetail,
        workflow: Workflow,
        journal: Journal,
        given: Input,
    ) -> None:
        self.id = row.id
        self.row = row
        self.detail = detail
        self.workflow = workflow
        self.journal = journal
        self.input = given
        self.states = {node.node_id: NodeState(node.type) for node in workflow.nodes}
        # The states of nodes that have begun and have no row yet. They go with the events.
        self.inline_states: dict[str, NodeState] = {}
        self.ending = RunEnd()
        self.previous_status = row.status
        self._recorder = recorder
        self._events = journal[EVENTS]
        self._results = journal[RESULTS]

    @property
    def has_ended(self) -> bool:
        return self.row.status not in UNFINISHED

    def origin_of(self, node_id: str) -> str:
        """What the node's call keys derive from."""
        return self.states[node_id].origin or self.detail.origin

    def save(self) -> None:
        row, detail = self.row, self.detail
        if row.continued_by or detail.dismissal:
            row.unresolved = None
        elif detail.in_doubt or row.status is Status.ABORTED:
            row.unresolved = IN_DOUBT
        elif row.status in FAILED_ITSELF:
            row.unresolved = FAILED
        row.detail = encode_json(detail)
        self._recorder.store.runs.save(row)

    def move(self, status: Status) -> None:
        """Advance the run's status, never back."""
        if self.row.status.precedes(status):
            self.previous_status, self.row.status = self.row.status, status
            self.announce(is_news=True)

    def announce(self, is_news: bool = False) -> None:
        """Save the run, and tell those who follow it. Observers hear only of a new status."""
        event = RunChanged(now(), self.row.status, self.detail.control_state, self.detail.error)
        if is_news:
            self._publish(event)
        else:
            self._events.append(encode_json(event))
        if self.has_ended:
            self.row.size = self.journal.size + _ROW_SIZE
        self.save()

    def start_node(self, node_id: str) -> None:
        state = self.states[node_id]
        state.status, state.started_at = Status.RUNNING, (time := now())
        self._publish(NodeChanged(time, node_id, state.status, state.counts(), state.report, None))

    def save_state_inline(self, node_id: str) -> None:
        """Save a node's state with the events."""
        self.inline_states[node_id] = self.states[node_id]
        self._events.save(self.inline_states)

    def move_inline_states_out(self) -> None:
        """To their own feeds, before the rows that would repeat them become many or large."""
        while self.inline_states:
            node_id, state = self.inline_states.popitem()
            self.journal[OUTPUT + node_id].save(state)

    def report(self, node_id: str, metadata: JsonObject) -> None:
        self.states[node_id].report.update(metadata)
        self.move_inline_states_out()

    def restore_nodes(self) -> None:
        """From the journal of a run that has not ended."""
        self.inline_states = self._events.state = decode_states(self._events.stored_state or b"{}")
        self.states |= self.inline_states
        for node_id in self.states:
            if saved := self.journal[OUTPUT + node_id].stored_state:
                self.states[node_id] = decode_state(saved)
                self.inline_states.pop(node_id, None)

    def end_node(self, node_id: str, is_terminal: bool, status: Status, error: str | None) -> None:
        """The first end stands."""
        state = self.states[node_id]
        if state.has_ended:
            return
        state.status, state.error = status, error and storable(error)
        state.ended_at = time = now()
        if is_terminal:
            state.report["reached"] = state.settled + state.in_hand > 0
            self._results.append(encode_json(Ended(time, node_id, status)))
        self._publish(NodeChanged(time, node_id, status, state.counts(), state.report, state.error))

    def count_leftovers(self, vertex: Vertex) -> None:
        """All that was meant for a node that has ended, and that it did not settle, is dropped."""
        state = self.states[vertex.id]
        meant = sum(
            count
            for link in vertex.inbound
            for port, count in self.states[link.source].by_port.items()
            if link.carries(port)
        )
        state.in_hand = max(0, meant - state.settled - state.bypassed)

    def hand_over_to(self, successor: "RunRecord") -> None:
        """The run that continues this one takes over its key, and all that is unresolved."""
        row = self.row
        successor.row.idempotency_key, row.idempotency_key = row.idempotency_key, None
        row.continued_by = successor.id
        self.save()
        if row.root_id == row.id:
            self._recorder.store.runs.resolve_tree(row.id)

    def take_back_from(self, successor: "RunRecord") -> None:
        """After the successor's start was refused."""
        self.row.idempotency_key, self.row.continued_by = successor.row.idempotency_key, None
        self.save()

    def adopt(self, node_id: str, state: NodeState) -> None:
        """Take a node's progress over from the run that this one continues."""
        self.states[node_id] = state
        self.journal[OUTPUT + node_id].save(state)
        if state.ended_at is not None:
            ended = NodeChanged(
                state.ended_at, node_id, state.status, state.counts(), state.report, state.error
            )
            self._events.append(encode_json(ended))

    def add_results(self, node_id: str, payloads: list[Json], time: float) -> None:
        results, ending = self._results, self.ending
        line = encode_json(Reached(time, node_id, payloads))
        results.append(line, len(payloads))
        if ending.results is not None and results.size < _RESULTS_IN_HAND:
            ending.results.append(line)
        else:
            ending.results = None
            results.trim(self._recorder.retention.max_results)

    def log(self, node_id: str | None, level: str, text: str, stream: str = "STDOUT") -> None:
        if self.has_ended:
            return
        if self._recorder.store.is_overloaded:
            self._recorder.dropped_log_lines += 1  # Logging cannot wait, and must not fill memory.
            return
        self.move_inline_states_out()
        self._publish(Logged(now(), node_id, level, stream, storable(text)))
        self._events.trim(self._recorder.retention.max_node_output)

    def list_wait(self, node_id: str, input_id: InputId, asked: WaitOpened) -> None:
        body = encode_json(ListedWait(self.id, self.row.workflow_id, node_id, asked))
        place = self._place_of(input_id, asked)
        self._recorder.store.waits.put(WaitRow(place, self.row.session_id, asked.since, body))

    def unlist_wait(self, input_id: InputId, asked: WaitOpened) -> None:
        self._recorder.store.waits.remove(self._place_of(input_id, asked))

    def _place_of(self, input_id: InputId, asked: WaitOpened) -> str:
        """Waits that opened together are listed in the order of their messages."""
        return f"{self.id}.{input_id[1]:012}.{asked.wait_id}"

    def let_go(self) -> None:
        """The run leaves this process unfinished, so those who wait on this record look again."""
        self.ending.known.set()
        self.journal.wake_readers()

    def is_in_doubt(self, call_key: str) -> bool:
        """Whether that call is in doubt, in this run or in one that it continues."""
        listed = (doubt.call_key for doubt in self.detail.in_doubt)
        return call_key in self.detail.repeating or call_key in listed

    def add_doubts(self, doubts: Iterable[Doubt]) -> None:
        """The newest stay listed, since a repair is about those. The log has them all."""
        listed = {doubt.call_key: doubt for doubt in self.detail.in_doubt}
        for doubt in doubts:
            self.log(doubt.node_id, "WARN", f"Call {doubt.call_key} may or may not have happened")
            self.detail.repeating.pop(doubt.call_key, None)
            listed.setdefault(
                doubt.call_key, _fitted(doubt, is_one_of_many=len(listed) >= _FEW_DOUBTS)
            )
        self.detail.in_doubt = [*listed.values()][-_MOST_DOUBTS:]
        self.save()

    def finish(self, status: Status, error: str | None, nodes: Status) -> None:
        """End the run, and with status `nodes` every node that has not ended."""
        if left := [name for name, state in self.states.items() if not state.has_ended]:
            sources = {edge.source for edge in self.workflow.edges}
            for node_id in left:
                self.end_node(node_id, node_id not in sources, nodes, None)
        if self.detail.repeating:
            self.add_doubts([*self.detail.repeating.values()])
        self.row.ended_at = time = now()
        self.ending.doubts = self.detail.in_doubt
        self.detail.error = self.ending.error = error and storable(error)
        self.detail.failed_messages = self.ending.failed_messages = failed_messages(self.states)
        self.ending.report = terminals_report(self.states)
        if isinstance(outcome := self.ending.report.get("outcome"), str):
            self.detail.outcome = outcome
        self.journal.drop_states()
        self.journal[NODES].append(encode_json(self.states))
        self._results.append(encode_json(Ended(time, None, status)))
        self.move(status)
        self.ending.status, self.ending.states = status, self.states
        self.ending.commit = self._recorder.store.newest
        self.ending.known.set()

    def _publish(self, event: Event) -> None:
        self._events.append(encode_json(event))
        for observe in self._recorder.observers:
            try:
                observe(self.row, event)
            except Exception:
                log.exception("An observer of run %s failed", self.id)


def terminals_report(states: dict[str, NodeState]) -> JsonObject:
    """What the terminals that were reached have said of the run."""
    report: JsonObject = {}
    for state in states.values():
        if state.report and state.report.get("reached"):
            report |= state.report
    report.pop("reached", None)
    return report


def _fitted(doubt: Doubt, is_one_of_many: bool) -> Doubt:
    """The list is rewritten with each new doubt, so its size is bounded."""
    room = _PAYLOAD_AMONG_MANY if is_one_of_many else _LARGEST_PAYLOAD
    if len(text := encode_json(doubt.payload)) <= room:
        return doubt
    return structs.replace(doubt, payload=f"{text[:room].decode(errors='ignore')}...")


def storable(text: str) -> str:
    """Text from a plugin, cut to a sane length and with no lone surrogate."""
    if len(text) > _LONGEST_TEXT:
        text = f"{text[:_LONGEST_TEXT]}... ({len(text)} characters in all)"
    return text.encode(errors="backslashreplace").decode()
