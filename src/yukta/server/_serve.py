"""A server's life: bind, open the engine, answer until a signal, and wind down."""

import signal
from collections.abc import AsyncIterator, Callable, Iterable, Sequence

import trio
from hypercorn.typing import ASGIFramework

from yukta.engine import Engine
from yukta.graph import Registry
from yukta.model import Json
from yukta.schedules import scheduling
from yukta.service import Service
from yukta.settings import Settings
from yukta.supervisors import Watcher
from yukta.telemetry import Meters, observed_engine, structured_logs

from ._app import make_app
from ._gate import Gate
from ._guard import Guard
from ._listener import open_listener
from ._systemd import feed_watchdog, notify


async def serve(
    settings: Settings,
    registry: Registry,
    *,
    sessions: Sequence[Json] = (),
    watchers: Iterable[Watcher] = (),
    on_ready: Callable[[str], None] | None = None,
    task_status: trio.TaskStatus[str] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Apply the `sessions`, report the URL, and serve until SIGTERM or SIGINT."""
    guard = Guard(settings)
    meters: list[Meters] = []
    engine = observed_engine(
        settings,
        registry,
        watchers,
        before_recovery=lambda seen: meters.append(Meters(seen)),
        may_stand_by=True,
    )
    with structured_logs(settings.logging), trio.CancelScope() as life:
        async with (
            open_listener(settings.server, guard.has_a_key) as listener,
            engine as supervision,
            scheduling(supervision.engine) as schedules,
        ):
            stands_by = supervision.engine.store.is_standby
            if not stands_by:
                await _apply(supervision.engine, sessions)
            with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
                async with trio.open_nursery() as nursery:
                    if stands_by:
                        nursery.start_soon(_apply, supervision.engine, sessions)
                    service = Service(supervision, meters[0], schedules, nursery)
                    app = make_app(service, guard)
                    door = await _door_for_workers(service)
                    nursery.start_soon(listener.serve, Gate(app, guard, settings, door))
                    if on_ready is not None:
                        on_ready(listener.url)
                    task_status.started(listener.url)
                    notify("READY=1", f"STATUS=Listening on {listener.url}")
                    nursery.start_soon(feed_watchdog)
                    await anext(signals)
                    notify("STOPPING=1")
                    nursery.start_soon(_cancel_at_the_next, signals, life)
                    await service.wind_down()
                    await listener.drain()
                    life.cancel()  # Calls in flight have had their time.


async def _door_for_workers(service: Service) -> ASGIFramework | None:
    settings = service.engine.settings
    if not (settings.workers.token or settings.clusters):
        return None
    from ._workers import open_door

    return await open_door(service)


async def _apply(engine: Engine, sessions: Sequence[Json]) -> None:
    await engine.leading.wait()
    for document in sessions:
        await engine.apply(document)


async def _cancel_at_the_next(signals: AsyncIterator[int], scope: trio.CancelScope) -> None:
    await anext(signals)
    scope.cancel()
