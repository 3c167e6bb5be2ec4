"""Starting runs: the checks of a payload, and idempotency keys."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import trio

from yukta.engine.definitions import Prepared
from yukta.engine.journal import (
    INPUT,
    Input,
    RunDetail,
    RunRecord,
    Verdict,
    decode_input,
    only_line,
)
from yukta.engine.runs import Admission, Launcher, Run, RunDirectory
from yukta.expressions import Expression
from yukta.model import (
    BadInput,
    Conflict,
    Invalid,
    Json,
    JsonObject,
    Problem,
    Status,
    Unavailable,
    as_text,
    copy_json,
    digest,
    new_id,
    now,
    reach,
)
from yukta.settings import Settings

from ._execution import Execution

PRIORITY = "yukta.priority"
VERSION = "yukta.version"


class StartRequest(NamedTuple):
    """What to start. `continues` is the run that a restart takes the place of."""

    session_id: str
    workflow_id: str
    idempotency_key: str | None = None
    in_same_commit: Callable[[], None] | None = None
    continues: RunRecord | None = None
    key_ttl: float | None = None
    may_be_refused: bool = True  # For want of room.

    @property
    def stored_key(self) -> str | None:
        if self.idempotency_key is None:
            return None
        return digest(ascii((self.session_id, self.workflow_id, self.idempotency_key)))


class Starter:
    """A run's id is returned only once the run is stored."""

    def __init__(
        self, directory: RunDirectory, admission: Admission, launcher: Launcher, settings: Settings
    ) -> None:
        self._directory, self._admission, self._launcher = directory, admission, launcher
        self._store = directory.store
        self._key_life = settings.start.idempotency_ttl

    @trio.lowlevel.enable_ki_protection
    async def start(
        self, request: StartRequest, payloads: Sequence[Json], metadata: JsonObject
    ) -> list[Execution]:
        """Start all or none."""
        checked = [
            _checked(payload, f"payloads[{at}]" if len(payloads) > 1 else "payload")
            for at, payload in enumerate(payloads)
        ]
        if (key := request.stored_key) is None:
            return await self.launch(request, await self._prepared(request, checked, metadata))

        self._store.require_available()
        async with self._store.locks.take(("start", key)):
            if earlier := await self._started_earlier(request, key, checked):
                return earlier
            starts = await self._prepared(request, checked, metadata)
            # The next start with this key must find these stored.
            with trio.CancelScope(shield=True):
                started = await self.launch(request, starts)
        return started

    async def _started_earlier(
        self, request: StartRequest, key: str, payloads: list[JsonObject]
    ) -> list[Execution]:
        """The runs that hold the key. A repair hands it on, so each is the newest of its chain."""
        store = self._store
        rows = await store.runs.started_with(key)
        lapsed_at = now() - (request.key_ttl or self._key_life)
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
        return [Execution(self._directory, row.id) for row in rows]

    async def _prepared(
        self, request: StartRequest, payloads: list[JsonObject], metadata: JsonObject
    ) -> list[tuple[Prepared, Input]]:
        prepare, prepared = self._directory.catalogue.prepare, {}
        for version in {payload.get(VERSION) for payload in payloads}:
            prepared[version] = await prepare(request.session_id, request.workflow_id, version)
        return [(prepared[payload.get(VERSION)], Input(payload, metadata)) for payload in payloads]

    async def launch(
        self, request: StartRequest, starts: Sequence[tuple[Prepared, Input]]
    ) -> list[Execution]:
        key = request.stored_key
        self._store.require_available()
        if self._store.is_full:
            await self._store.confirm()
        details = [self._detail(request, prepared, given) for prepared, given in starts]
        self._admission.require_open()
        runs: list[Run] = []
        for ((graph, _), given), detail in zip(starts, details, strict=True):
            earlier = request.continues.row if request.continues else None
            record = self._launcher.new_record(
                detail.origin, request.session_id, graph, given, detail, continues=earlier
            )
            record.row.idempotency_key = key and f"{key}/{len(runs):06}"
            runs.append(self._launcher.new_run(record, graph).go_live())
        return await self.persist_and_launch(runs, request)

    def _detail(self, request: StartRequest, prepared: Prepared, given: Input) -> RunDetail:
        detail = RunDetail(
            origin=new_id(),
            project_path=prepared.project_path,
            continued_from=request.continues.id if request.continues else None,
            priority=given.payload.get(PRIORITY, 0),
        )
        concurrency = prepared.graph.concurrency
        if concurrency is not None and concurrency.key is not None:
            detail.concurrency_key = _group_of(concurrency.key, given)
        return detail

    async def persist_and_launch(
        self, runs: Sequence[Run], request: StartRequest, *, is_copy: bool = False
    ) -> list[Execution]:
        """Admit and launch new runs, and wait until they are stored. None makes a call before."""
        admission, continued, skipped = self._admission, request.continues, []
        executions = [Execution(self._directory, run.id, is_new=True) for run in runs]
        for run in runs:
            run.is_starting = True
        if admission.applies_to(runs):
            skipped = await self._let_in(runs, request)
        else:
            for run in runs:
                run.has_slot.set()
        if request.in_same_commit is not None:
            request.in_same_commit()
        if continued is not None:
            self._launcher.continue_with(continued, runs[0].record)
        for run in runs if is_copy else ():
            run.restore()
        for run in skipped:
            run.record.move(Status.QUEUED)
            run.halt(Verdict(Status.SKIPPED, "The workflow's concurrency limit was reached"))
            run.finish()
        self._launcher.launch(
            [run for run in runs if not run.record.has_ended] if skipped else runs
        )
        try:
            await self._store.confirm()
        except Unavailable:
            if continued is not None:
                continued.take_back_from(runs[0].record)
            for run in runs:
                run.withdraw()
            raise
        finally:
            for run in runs:
                run.is_starting = False
        return executions

    async def _let_in(self, runs: Sequence[Run], request: StartRequest) -> list[Run]:
        """Returns those that are skipped."""
        try:
            skipped = await self._admission.let_in(runs, request.may_be_refused)
            reach("start.admitted")
            self._admission.require_open()
        except BaseException:
            for run in runs:  # Whoever claims a run that is still hidden discards it.
                del self._directory.live[run.id]
                self._admission.release(run.id, wake_at=0)
            raise
        return [run for run in runs if run.id in skipped]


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
