"""Starting runs: the payload's checks, idempotency keys, and waiting for the end."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import trio

from yukta.expressions import Expression
from yukta.model import (
    UNFINISHED,
    BadInput,
    Conflict,
    Invalid,
    Json,
    JsonObject,
    Outcome,
    Problem,
    Status,
    Unavailable,
    as_text,
    copy_json,
    digest,
    new_id,
    now,
)
from yukta.store import RunRow

from ._catalogue import Prepared
from ._feeds import INPUT, decode_input
from ._record import Ending, RunRecord
from ._run import Run
from ._runtime import Runtime
from ._state import Input, RunDetail, Verdict
from ._stored import find_row, only_line, outcome_of, stored_ending
from ._turns import Turns

PRIORITY = "yukta.priority"
VERSION = "yukta.version"


class Execution:
    """A handle on a run."""

    __slots__ = ("_ending", "_runtime", "id", "is_new")

    def __init__(self, runtime: Runtime, execution_id: str, *, is_new: bool = False) -> None:
        record = runtime.unfinished(execution_id)
        self.id = execution_id
        self.is_new = is_new  # Made by this start, rather than found by its idempotency key.
        self._runtime = runtime
        self._ending: Ending | None = record.ending if record else None

    def __repr__(self) -> str:
        return f"<Execution {self.id}>"

    @property
    def is_known_to_have_ended(self) -> bool:
        """If so, `wait` has nothing to wait for."""
        commit = self._ending.commit if self._ending else None
        return commit is not None and commit.done.is_set()

    async def wait(self, limit: int | None = None) -> Outcome:
        """Wait for the run's end to be durable, and read its results: all, or the first `limit`."""
        store = self._runtime.store
        ending = self._ending or await stored_ending(store, await self._ended_row())
        await ending.known.wait()
        if ending.status is None:
            raise Unavailable(f"The engine closed before run {self.id} ended")
        await store.barrier(ending.commit)
        return await outcome_of(store, self.id, ending, math.inf if limit is None else limit)

    async def _ended_row(self) -> RunRow:
        row = await find_row(self._runtime.store, self.id)
        if row.status in UNFINISHED:
            raise Unavailable(f"Run {self.id} is on another server; wait for it there")
        return row


class Order(NamedTuple):
    """What to start, and on what terms."""

    session_id: str
    workflow_id: str
    idempotency_key: str | None = None
    with_it: Callable[[], None] | None = None
    continues: RunRecord | None = None
    key_ttl: float | None = None

    @property
    def stored_key(self) -> str | None:
        if self.idempotency_key is None:
            return None
        return digest(ascii((self.session_id, self.workflow_id, self.idempotency_key)))


class Starter:
    """A run's id is returned only once the run is stored."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._key_turns = Turns()

    @trio.lowlevel.enable_ki_protection
    async def start(
        self, order: Order, payloads: Sequence[Json], metadata: JsonObject
    ) -> list[Execution]:
        """Start all or none."""
        if self._runtime.store.is_standby:
            self._runtime.admission.rejections["not_leader"] += 1
            self._runtime.store.require_available()
        checked = [
            _checked(payload, f"payloads[{at}]" if len(payloads) > 1 else "payload")
            for at, payload in enumerate(payloads)
        ]
        if (key := order.stored_key) is None:
            return await self.launch(order, await self._prepared(order, checked, metadata))

        async with self._key_turns.take(key):
            if earlier := await self._started_earlier(order, key, checked):
                return earlier
            starts = await self._prepared(order, checked, metadata)
            with trio.CancelScope(shield=True):  # The next in line must find these stored.
                started = await self.launch(order, starts)
        return started

    async def _started_earlier(
        self, order: Order, key: str, payloads: list[JsonObject]
    ) -> list[Execution]:
        """The runs that hold the key. A repair hands it on, so each is the newest of its chain."""
        runtime, store = self._runtime, self._runtime.store
        rows = await store.runs.started_with(key)
        lapsed_at = now() - (order.key_ttl or runtime.settings.start.idempotency_ttl)
        if all(row.ended_at is not None and row.ended_at < lapsed_at for row in rows):
            if rows:
                store.runs.forget_keys([row.id for row in rows])
            return []
        places = [int((row.idempotency_key or "").rpartition("/")[2]) for row in rows]
        journals = await store.journals([row.id for row in rows]) if len(rows) > 1 else {}
        for place, row in zip(places, rows, strict=True):
            journal = journals.get(row.id) or store.new_journal(row.id)
            given = decode_input(await only_line(journal[INPUT])).payload
            if places[-1] != len(payloads) - 1 or not _is_same(given, payloads[place]):
                raise Conflict(
                    "This idempotency key has already started a run with another payload"
                )
        return [Execution(runtime, row.id) for row in rows]

    async def _prepared(
        self, order: Order, payloads: list[JsonObject], metadata: JsonObject
    ) -> list[tuple[Prepared, Input]]:
        prepare, prepared = self._runtime.catalogue.prepare, {}
        for version in {payload.get(VERSION) for payload in payloads}:
            prepared[version] = await prepare(order.session_id, order.workflow_id, version)
        return [(prepared[payload.get(VERSION)], Input(payload, metadata)) for payload in payloads]

    async def launch(
        self, order: Order, starts: Sequence[tuple[Prepared, Input]]
    ) -> list[Execution]:
        runtime, key = self._runtime, order.stored_key
        runtime.store.require_available()
        if runtime.store.is_full:
            await runtime.store.confirm()
        details = [self._detail(order, prepared, given) for prepared, given in starts]
        groups = [detail.concurrency_key for detail in details]
        runtime.admission.require_room(order.session_id, starts[0][0].graph, groups)
        if order.with_it is not None:
            order.with_it()
        runs: list[Run] = []
        for ((graph, _), given), detail in zip(starts, details, strict=True):
            earlier = order.continues.row if order.continues else None
            record = runtime.new_record(
                detail.origin, order.session_id, graph, given, detail, None, earlier
            )
            record.row.idempotency_key = key and f"{key}/{len(runs):06}"
            runs.append(Run(runtime, record, graph).go_live())
        return await self.make_known(runs, order.continues)

    def _detail(self, order: Order, prepared: Prepared, given: Input) -> RunDetail:
        detail = RunDetail(
            origin=new_id(),
            project_path=prepared.project_path,
            continued_from=order.continues.id if order.continues else None,
            priority=given.payload.get(PRIORITY, 0),
        )
        concurrency = prepared.graph.concurrency
        if concurrency is not None and concurrency.key is not None:
            detail.concurrency_key = _group_of(concurrency.key, given)
        return detail

    async def make_known(
        self, runs: Sequence[Run], continued: RunRecord | None = None
    ) -> list[Execution]:
        """Launch the runs. Unless the store takes them, none gets to act on the outside world."""
        executions = [Execution(self._runtime, run.id, is_new=True) for run in runs]
        if continued is not None:
            continued.hand_over_to(runs[0].record)
        self._runtime.launch(runs)
        try:
            await self._runtime.store.confirm()
        except Unavailable:
            if continued is not None:
                continued.take_back_from(runs[0].record)
            for run in runs:
                run.record.row.idempotency_key = run.record.detail.continued_from = None
                run.record.save()
                run.halt(Verdict(Status.CANCELLED, "The start was refused: the store was away"))
            raise
        return executions


def _checked(payload: Json, path: str) -> JsonObject:
    """A private copy of a caller's start payload."""
    try:
        copy = copy_json({} if payload is None else payload)
    except BadInput as error:
        raise Invalid("Validation failed", [Problem(path, str(error))]) from error
    if not isinstance(copy, dict):
        raise Invalid("Validation failed", [Problem(path, "A start payload is a JSON object")])
    problems = [
        Problem(f"{path}.{key}", fault)
        for key in copy
        if key.startswith("yukta.") and (fault := _reserved_key_fault(key, copy[key]))
    ]
    if problems:
        raise Invalid("Validation failed", problems)
    return copy


def _is_same(first: Json, second: Json) -> bool:
    """Whatever the order of keys. Python would also take `true` for `1`."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_is_same(first[k], second[k]) for k in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_is_same, first, second))
    return bool(first == second) and isinstance(first, bool) == isinstance(second, bool)


def _group_of(key: Expression, given: Input) -> str:
    root = {"payload": given.payload, "start": given.payload, "metadata": given.metadata}
    try:
        return digest(as_text(key.evaluate_on(root)))
    except BadInput as error:
        problem = Problem(
            "payload", f"The workflow's concurrency key cannot be worked out. {error}"
        )
        raise Invalid("Validation failed", [problem]) from error


def _reserved_key_fault(key: str, value: Json) -> str | None:
    if key == PRIORITY:
        return None if type(value) in (int, float) and abs(value) < 2**53 else "must be a number"
    if key == VERSION:
        return None if isinstance(value, str) else "must be a version id"
    return f"is reserved; a caller may set only {PRIORITY} and {VERSION}"
