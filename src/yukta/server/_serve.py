"""A server's life: bind, open the engine, answer until a signal, and wind down."""

from collections.abc import Callable, Iterable, Sequence

import trio
from hypercorn.typing import ASGIFramework

from yukta.graph import Registry
from yukta.model import Json
from yukta.schedules import scheduling
from yukta.service import Service
from yukta.settings import Settings
from yukta.supervisors import Supervision, Watcher
from yukta.telemetry import Meters, observed_engine, structured_logs

from ._app import make_app
from ._gate import Gate
from ._guard import Guard
from ._listener import open_listener
from ._shutdown import Shutdown
from ._systemd import feed_watchdog, notify_ready
from .processes import Child


async def serve(
    settings: Settings,
    registry: Registry,
    *,
    sessions: Sequence[Json] = (),
    watchers: Iterable[Watcher] = (),
    on_ready: Callable[[str], None] | None = None,
    child: Child | None = None,
    task_status: trio.TaskStatus[str] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Apply the `sessions`, report the URL, and serve until SIGTERM or SIGINT."""
    guard, shutdown = Guard(settings), Shutdown(child)
    meters: list[Meters] = []

    def before_recovery(supervision: Supervision) -> None:
        meters.append(Meters(supervision))
        shutdown.protect_calls()

    engine = observed_engine(
        settings, registry, watchers, before_recovery=before_recovery, waits_for_database=True
    )
    with structured_logs(settings.logging):
        async with (
            shutdown.on_signals(),
            open_listener(settings.server, guard.has_a_key, child) as listener,
            engine as supervision,
            scheduling(supervision.engine) as schedules,
            trio.open_nursery() as nursery,
        ):
            for document in sessions:
                await supervision.engine.apply(document)
            service = Service(supervision, meters[0], schedules, nursery)
            app = make_app(service, guard)
            door = await _door_for_workers(service)
            nursery.start_soon(listener.serve, Gate(app, guard, settings, door))
            await _publish_url(supervision.engine, listener.url, child)
            if on_ready is not None:
                on_ready(listener.url)
            task_status.started(listener.url)
            notify_ready(listener.url)
            nursery.start_soon(feed_watchdog)
            await shutdown.asked.wait()
            await service.wind_down()
            await listener.drain()
            shutdown.finish()  # Calls in flight have had their time.


async def _publish_url(engine: Engine, url: str, child: Child | None) -> None:
    """The processes of one port know each other by it, so each waits until all have read it."""
    engine.store.members.set_url(url)
    if child is not None:
        await engine.store.members.announce("url")


async def _door_for_workers(service: Service) -> ASGIFramework | None:
    settings = service.engine.settings
    if not (settings.workers.token or settings.clusters):
        return None
    from ._workers import open_door

    return await open_door(service)
