"""Starting runs."""

from contextlib import suppress
from typing import Annotated, TypeAlias

from msgspec import Meta

from yukta.engine import MOST_IN_A_BATCH
from yukta.model import Json, JsonObject, Status, Unavailable

from ._access import Role
from ._operation import Reach, View, operation
from ._service import Invocation

Id: TypeAlias = Annotated[str, Meta(min_length=1, max_length=256, pattern=r"\S")]

_MOST_RESULTS = 1000


class Started(View, frozen=True, kw_only=True):
    """A run that is stored and has yet to end."""

    execution_id: str


class Finished(Started, frozen=True, kw_only=True):
    """A run that ended while its caller waited, with its first 1000 results."""

    status: Status
    results: list[Json]
    has_more: bool
    error: str | None = None


class Runs(View, frozen=True, kw_only=True):
    """Several runs, in order."""

    execution_ids: list[str]


@operation(Role.OPERATOR, Reach.SESSION)
async def start_run(
    call: Invocation,
    *,
    session_id: Id,
    workflow_id: Id,
    payload: JsonObject | None = None,
    idempotency_key: str | None = None,
    wait: Annotated[float, Meta(ge=0, le=300)] = 0,
) -> Started | Finished:
    """Start a run, and wait up to `wait` seconds for its end."""
    run = await call.engine.start(
        session_id, workflow_id, payload, idempotency_key=idempotency_key or None
    )
    if wait:
        # The run exists by now, so whatever happens its caller must learn its id.
        with call.service.waiting.move_on_after(wait), suppress(Unavailable):
            outcome = await run.wait(_MOST_RESULTS)
            return Finished(
                execution_id=run.id,
                status=outcome.status,
                results=outcome.results,
                has_more=outcome.has_more,
                error=outcome.error,
            )
    return Started(execution_id=run.id)


@operation(Role.OPERATOR, Reach.SESSION)
async def start_batch(
    call: Invocation,
    *,
    session_id: Id,
    workflow_id: Id,
    payloads: Annotated[list[JsonObject], Meta(min_length=1, max_length=MOST_IN_A_BATCH)],
    idempotency_key: str | None = None,
) -> Runs:
    """Start a run for each payload, or for none."""
    runs = await call.engine.start_batch(
        session_id, workflow_id, payloads, idempotency_key=idempotency_key or None
    )
    return Runs(execution_ids=[run.id for run in runs])
