"""An engine with all that watches it."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import trio

from yukta.graph import Registry
from yukta.model import Invalid, Problem
from yukta.settings import Settings
from yukta.store import Backend
from yukta.supervisors import Supervision, Watcher, supervised_engine

if TYPE_CHECKING:
    from ._traces import Tracer

_LAST_EXPORT_PATIENCE = 5.0


@asynccontextmanager
async def observed_engine(
    settings: Settings,
    registry: Registry,
    watchers: Iterable[Watcher] = (),
    *,
    backend: Backend | None = None,
    before_recovery: Callable[[Supervision], None] | None = None,
    waits_for_database: bool = False,
) -> AsyncIterator[Supervision]:
    """`supervised_engine`, whose runs are also traced if the settings ask for it."""
    endpoint = settings.tracing.endpoint
    tracer = await trio.to_thread.run_sync(_make_tracer, endpoint) if endpoint else None

    def attach(supervision: Supervision) -> None:
        if tracer is not None:
            tracer.watch(supervision.engine)
        if before_recovery is not None:
            before_recovery(supervision)

    try:
        async with supervised_engine(
            settings,
            registry,
            watchers,
            backend=backend,
            before_recovery=attach,
            waits_for_database=waits_for_database,
        ) as supervision:
            yield supervision
    finally:
        if tracer is not None:
            with trio.move_on_after(_LAST_EXPORT_PATIENCE, shield=True):
                await trio.to_thread.run_sync(tracer.close, abandon_on_cancel=True)


def _make_tracer(endpoint: str) -> "Tracer":
    if not endpoint.startswith(("http://", "https://")):
        raise _refusal("expected an address such as http://localhost:4318/v1/traces")
    try:
        from ._traces import Tracer
    except ModuleNotFoundError as error:
        raise _refusal("needs an extra: pip install 'yukta[otel]'") from error
    return Tracer(endpoint)


def _refusal(why: str) -> Invalid:
    return Invalid("The settings are invalid", [Problem("yukta.tracing.endpoint", why)])
