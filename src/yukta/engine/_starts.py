"""Starting runs: the payload's checks, idempotency keys, and waiting for the end."""

import math
from collections.abc import Sequence

import trio

from yukta.model import (
    BadInput,
    Invalid,
    Json,
    JsonObject,
    Outcome,
    Problem,
    Status,
    Unavailable,
    copy_json,
    digest,
    new_id,
    now,
)

from ._catalogue import Prepared
from ._node import Verdict
from ._record import Ending
from ._run import Run
from ._runtime import Runtime
from ._state import RunDetail
from ._stored import find_row, outcome_of, stored_ending
from ._turns import Turns

PRIORITY = "yukta.priority"
VERSION = "yukta.version"


class Execution:
    """A handle on a run."""

    __slots__ = ("_ending", "_runtime", "id")

    def __init__(self, runtime: Runtime, execution_id: str) -> None:
        record = runtime.unfinished(execution_id)
        self.id = execution_id
        self._runtime = runtime
        self._ending: Ending | None = record.ending if record else None

    def __repr__(self) -> str:
        return f"<Execution {self.id}>"

    async def wait(self, limit: int | None = None) -> Outcome:
        """Wait for the run's end to be durable, and read its results: all, or the first `limit`."""
        store = self._runtime.store
        ending = self._ending or await stored_ending(store, await find_row(store, self.id))
        await ending.known.wait()
        if ending.status is None:
            raise Unavailable(f"The engine closed before run {self.id} ended")
        await store.barrier()
        return await outcome_of(store, self.id, ending, math.inf if limit is None else limit)


class Starter:
    """A run's id is returned only once the run is stored."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._key_turns = Turns()

    async def start(
        self, session_id: str, workflow_id: str, payloads: Sequence[Json], key: str | None
    ) -> list[Execution]:
        """Start all or none."""
        checked = [
            _checked(payload, f"payloads[{at}]" if len(payloads) > 1 else "payload")
            for at, payload in enumerate(payloads)
        ]
        catalogue = self._runtime.catalogue
        prepared = {
            version: await catalogue.prepare(session_id, workflow_id, version)
            for version in {payload.get(VERSION) for payload in checked}
        }
        starts = [(prepared[payload.get(VERSION)], payload) for payload in checked]
        if key is None:
            return await self.launch(session_id, starts)

        name = digest(f"{session_id}/{workflow_id}/{key.encode(errors='surrogatepass').hex()}")
        async with self._key_turns.take(name):
            since = now() - self._runtime.settings.start.idempotency_ttl
            if earlier := await self._runtime.store.runs.started_with(name, since):
                return [Execution(self._runtime, execution_id) for execution_id in earlier]
            with trio.CancelScope(shield=True):  # The next in line must find these stored.
                started = await self.launch(session_id, starts, name)
        return started

    async def launch(
        self,
        session_id: str,
        starts: Sequence[tuple[Prepared, JsonObject]],
        key: str | None = None,
        continued_from: str | None = None,
    ) -> list[Execution]:
        runtime = self._runtime
        runtime.store.require_available()
        if runtime.store.is_full:
            await runtime.store.confirm()
        runtime.admission.require_room(
            session_id, starts[0][0].graph.workflow.workflow_id, len(starts)
        )
        runs = []
        for place, ((graph, project_path), payload) in enumerate(starts):
            execution_id = new_id()
            detail = RunDetail(
                execution_id,
                project_path,
                continued_from=continued_from,
                priority=payload.get(PRIORITY, 0),
            )
            record = runtime.new_record(execution_id, session_id, graph, payload, detail)
            record.row.idempotency_key = key and f"{key}/{place:06}"
            runs.append(Run(runtime, record, graph))
        return await self.make_known(runs)

    async def make_known(self, runs: Sequence[Run]) -> list[Execution]:
        """Launch the runs. Unless the store takes them, they end before they can act."""
        executions = [Execution(self._runtime, run.id) for run in runs]
        for run in runs:
            self._runtime.launch(run)
        try:
            await self._runtime.store.confirm()
        except Unavailable:
            for run in runs:
                run.record.row.idempotency_key = None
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


def _reserved_key_fault(key: str, value: Json) -> str | None:
    if key == PRIORITY:
        return None if type(value) in (int, float) and abs(value) < 2**53 else "must be a number"
    if key == VERSION:
        return None if isinstance(value, str) else "must be a version id"
    return f"is reserved; a caller may set only {PRIORITY} and {VERSION}"
