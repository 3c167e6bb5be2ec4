"""A server's life: bind, open the engine, answer until a signal, and wind down."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import trio
from hypercorn.typing import ASGIFramework

from yukta.engine import Engine
from yukta.graph import Registry
from yukta.model import Json, Unavailable
from yukta.schedules import scheduling
from yukta.service import EventSender, Service
from yukta.settings import Settings
from yukta.supervisors import Supervision, Watcher
from yukta.telemetry import Meters, observed_engine, structured_logs

from ._app import make_app
from ._gate import Gate
from ._guard import Guard
from ._listener import open_listener
from ._shutdown import Shutdown
from ._sign_ins import SignIns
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
    senders: list[EventSender] = []

    def before_recovery(supervision: Supervision) -> None:
        meters.append(
            Meters(supervision, child.meters, child.index) if child else Meters(supervision)
        )
        senders.append(EventSender(supervision))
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
            guard.sign_ins = SignIns(service.engine.store, guard.rest_keys)
            app = make_app(service, guard)
            door = await _door_for_workers(service)
            nursery.start_soon(listener.serve, Gate(app, guard, settings, door))
            await _introduce(supervision.engine, listener.url, senders[0])
            if on_ready is not None:
                on_ready(listener.url)
            task_status.started(listener.url)
            notify_ready(listener.url)
            nursery.start_soon(feed_watchdog)
            await shutdown.asked.wait()
            if child is not None:  # It may be the only one that is stopping.
                child.connections.withdraw(child.index)
            await service.wind_down()
            meters[0].write_to_board()  # For a replacement to count on from.
            await senders[0].close()
            await listener.drain()
            shutdown.finish()  # Calls in flight have had their time.


async def _introduce(engine: Engine, url: str, sender: EventSender) -> None:
    """By its URL, the others know that this server has events, and whether it shares their port."""
    members = engine.store.members
    members.set_url(url)
    if members.others:
        with suppress(Unavailable):  # They will read it once the store is back.
            await members.announce("url")
    await sender.introduce()


async def _door_for_workers(service: Service) -> ASGIFramework | None:
    settings = service.engine.settings
    if not (settings.workers.token or settings.clusters):
        return None
    from ._workers import open_door

    return await open_door(service)
