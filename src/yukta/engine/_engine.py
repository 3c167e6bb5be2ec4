"""The engine's front door, and its lifetime."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import NamedTuple

import trio

from yukta.commands import Command, SetLimits, TellNode
from yukta.graph import Registry
from yukta.model import Invalid, Json, JsonObject
from yukta.settings import Settings
from yukta.store import Backend, Store, open_store, waits_out_outages

from ._admission import Limits
from ._catalogue import Applied
from ._collector import collecting_rarely
from ._control import SCHEDULER, Control
from ._failures import chief, sole
from ._history import History
from ._record import RunRecord
from ._recovery import recover
from ._runtime import Runtime
from ._shared import Resource, SharedResources
from ._starts import Execution, Order, Starter
from ._views import Approval, CallCounts, Snapshot

MOST_IN_A_BATCH = 1000


class Figures(NamedTuple):
    """What an engine holds now, and what it has counted since it was opened."""

    running: int
    queued: int
    rejections: Mapping[str, int]  # By reason.
    retries: Mapping[str, int]  # By node type.
    dropped_log_lines: int
    counters: Mapping[tuple[str, tuple[tuple[str, str], ...]], float]  # By name and labels.


class Engine:
    """Applies sessions, starts runs and steers them. Whatever it answers is already durable."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.settings = runtime.settings
        self.store = runtime.store
        self.catalogue = runtime.catalogue
        self.observers = runtime.observers  # Told of each event at once, before it is durable.
        self.heartbeats = runtime.heartbeats  # The last of each session, workflow and node.
        self.leading = trio.Event()  # Set once this engine owns the store and has recovered.
        self.history = History(runtime)
        self._starter = Starter(runtime)
        self.control = Control(runtime, self._starter)

    async def apply(self, session: Json) -> Applied:
        """Check a session and store it in place of any with its id. Raises `Invalid`."""
        return await self.catalogue.apply(session)

    async def start(
        self,
        session_id: str,
        workflow_id: str,
        payload: JsonObject | None = None,
        *,
        idempotency_key: str | None = None,
        idempotency_ttl: float | None = None,
        metadata: JsonObject | None = None,
        with_it: Callable[[], None] | None = None,
    ) -> Execution:
        """Start a run, or queue it. A key that is in use gives the newest run that came of it.

        The triggers' messages begin with `metadata`. What `with_it` writes to the store is
        committed together with the new run.
        """
        order = Order(session_id, workflow_id, idempotency_key, with_it, key_ttl=idempotency_ttl)
        return (await self._starter.start(order, [payload], metadata or {}))[0]

    async def start_batch(
        self,
        session_id: str,
        workflow_id: str,
        payloads: Sequence[JsonObject],
        *,
        idempotency_key: str | None = None,
    ) -> list[Execution]:
        """Start a run for each payload, or for none."""
        if not 0 < len(payloads) <= MOST_IN_A_BATCH:
            raise Invalid(f"A batch has 1 to {MOST_IN_A_BATCH} payloads, not {len(payloads)}")
        return await self._starter.start(
            Order(session_id, workflow_id, idempotency_key), payloads, {}
        )

    def execution(self, execution_id: str) -> Execution:
        """A handle on a run that was started earlier, perhaps before a restart."""
        return Execution(self.runtime, execution_id)

    async def command(
        self, execution_id: str, command: Command, actor: str | None = None
    ) -> Execution:
        """Steer a run. Returns that run or, for a command that makes one, the new run."""
        return self.execution((await self.control.send(execution_id, command, actor)).execution_id)

    async def dry_run(self, execution_id: str, command: Command) -> CallCounts:
        """Count the `once` calls that a retry, recovery or restart would keep and repeat."""
        return await self.control.dry_run(execution_id, command)

    async def tell(self, execution_id: str, command: TellNode, actor: str | None = None) -> Json:
        """Like `command`, but returns the node's reply."""
        return (await self.control.send(execution_id, command, actor)).answer

    @property
    def limits(self) -> Limits:
        return self.runtime.admission.limits

    async def set_limits(self, command: SetLimits, actor: str | None = None) -> Limits:
        await self.control.send(SCHEDULER, command, actor)
        return self.limits

    async def snapshot(self, execution_id: str) -> Snapshot:
        return await self.history.snapshot(execution_id)

    async def approvals(self, session_id: str) -> list[Approval]:
        return await self.history.approvals(session_id)

    async def wind_down(self) -> None:
        """Refuse new runs, begin no new calls, and wait for those in flight, as closing does."""
        await self.runtime.wind_down()

    # For the parts of the server that watch runs. What these give may not be durable yet.

    @property
    def is_closing(self) -> bool:
        return self.runtime.is_closing

    def figures(self) -> Figures:
        runtime, admission = self.runtime, self.runtime.admission
        return Figures(
            running=admission.running,
            queued=admission.queued,
            rejections=admission.rejections,
            retries=runtime.retries,
            dropped_log_lines=runtime.dropped_log_lines,
            counters=runtime.counters,
        )

    def live_run(self, execution_id: str) -> RunRecord | None:
        run = self.runtime.live.get(execution_id)
        return run.record if run else None

    def live_runs(self) -> list[RunRecord]:
        return [run.record for run in self.runtime.live.values()]

    def unfinished_run(self, execution_id: str) -> RunRecord | None:
        """A run that is live, or that is kept until it can be loaded again."""
        return self.runtime.unfinished(execution_id)

    def unfinished_runs(self) -> list[RunRecord]:
        return [*self.live_runs(), *self.runtime.stranded.values()]

    def family(self, execution_id: str) -> list[str]:
        """The ids of a live run and of all below it."""
        run = self.runtime.live.get(execution_id)
        return [member.id for member in run.family()] if run else []

    async def shared(
        self, opener: Callable[[Settings], AbstractAsyncContextManager[Resource]]
    ) -> Resource:
        """What `Context.shared` gives a node."""
        return await self.runtime.shared.get(opener)


@asynccontextmanager
async def running_engine(
    settings: Settings,
    registry: Registry,
    *,
    backend: Backend | None = None,
    before_recovery: Callable[[Engine], None] | None = None,
    may_stand_by: bool = False,
) -> AsyncIterator[Engine]:
    """Open the store and take up its unfinished runs. They go on again at the next opening.

    Leaving the block lets calls in flight land. A cancellation or an error does not wait for them.
    """
    try:
        async with (
            open_store(settings, backend, may_stand_by=may_stand_by) as store,
            trio.open_nursery() as nursery,
        ):
            with trio.CancelScope(shield=True):  # A cancelled `start` would wait for it for ever.
                runtime = await nursery.start(_host, store, settings, registry)
            try:
                engine = Engine(runtime)
                if before_recovery is not None:
                    before_recovery(engine)
                if store.is_standby:
                    nursery.start_soon(_lead, engine)
                else:
                    await _lead(engine)
                yield engine
                await runtime.wind_down()
            finally:
                runtime.halt()
                nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        # Whoever waited for a run hears of a Ctrl-C too, as a refusal that adds nothing.
        interrupts = group.subgroup(KeyboardInterrupt)
        error = chief(interrupts) if interrupts else sole(group)
    else:
        return
    raise error  # Out here, so that the group does not become its context.


@trio.lowlevel.enable_ki_protection
async def _lead(engine: Engine) -> None:
    """A standby takes over as any server boots."""
    await engine.store.owned.wait()
    waits_out_outages.set(engine.store.is_standby)
    await engine.control.restore_limits()
    await recover(engine.runtime)
    engine.store.is_standby = False
    engine.leading.set()


@trio.lowlevel.enable_ki_protection
async def _host(
    store: Store, settings: Settings, registry: Registry, *, task_status: trio.TaskStatus[Runtime]
) -> None:
    """Only `Runtime.halt` cancels the runs, so that they can tell a halt from a stop."""
    async with trio.open_nursery() as resources:
        shared = SharedResources(settings, resources)
        async with trio.open_nursery() as runs:
            task_status.started(Runtime(store, settings, registry, runs, shared))
            resources.cancel_scope.shield = True
            with collecting_rarely():
                await trio.sleep_forever()
        await shared.close()
