"""The engine's front door, and its lifetime."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import NamedTuple

import trio

from yukta.commands import Command, SetLimits, TellNode
from yukta.engine.control import (
    SCHEDULER,
    ChildRuns,
    CommandBus,
    Execution,
    Recovery,
    Reruns,
    Starter,
    StartRequest,
    Waker,
)
from yukta.engine.definitions import Applied, Catalogue
from yukta.engine.journal import Recorder, RunRecord
from yukta.engine.node import (
    ChildRequest,
    ChildResult,
    LiveNode,
    Resource,
    Series,
    Services,
    SharedResources,
    primary_error,
    unwrap_group,
)
from yukta.engine.queries import Approval, CallCounts, History, Snapshot
from yukta.engine.runs import Admission, Directory, Environment, Launcher, Limits, Parker, Run
from yukta.graph import Registry
from yukta.model import Conflict, Invalid, Json, JsonObject
from yukta.peers import Network, Peers, open_network
from yukta.settings import Settings
from yukta.store import Backend, Store, backend_for, open_store

MOST_IN_A_BATCH = 1000


class Figures(NamedTuple):
    """What an engine holds now, and what it has counted since it was opened."""

    running: int  # The runs in this process that hold a slot.
    rejections: Mapping[str, int]  # By reason.
    retries: Mapping[str, int]  # By node type.
    dropped_log_lines: int
    counters: Mapping[Series, float]


class Engine:
    """Applies sessions, starts runs and steers them. Whatever it answers is already durable."""

    def __init__(
        self, services: Services, registry: Registry, peers: Peers, nursery: trio.Nursery
    ) -> None:
        self.settings = settings = services.settings
        self.store = services.store
        self.catalogue = Catalogue(self.store, registry, settings)
        self.heartbeats = services.heartbeats  # The last of each session, workflow and node.
        self.peers = peers
        self._services = services
        self._recorder = Recorder(self.store, settings)
        # Told of each event at once, before it is durable.
        self.observers = self._recorder.observers
        self._nursery = nursery
        self._directory = directory = Directory[Run](services, self._recorder, self.catalogue)
        self._admission = admission = Admission(services, directory.live)
        self.catalogue.hooks.append(admission.following)
        self._parker = parker = Parker(services, admission)
        environment = Environment(services, directory, admission, parker, self._run_child)
        self._launcher = launcher = Launcher(environment, parker, nursery)
        self._children = ChildRuns(directory, launcher)
        self._starter = Starter(directory, admission, launcher, settings)
        recovery = Recovery(directory, admission, launcher, settings.recovery.mode)
        self._waker = waker = Waker(directory, admission, recovery)
        reruns = Reruns(directory, admission, launcher, self._starter)
        self.history = History(directory)
        self.control = CommandBus(directory, admission, parker, waker, recovery, reruns, peers)

    async def apply(self, session: Json) -> Applied:
        """Check a session and store it in place of any with its id. Raises `Invalid`."""
        return await self.catalogue.apply(session)

    async def delete_session(self, session_id: str) -> None:
        """With its versions, runs and entries. Raises `Conflict` while a run is unfinished."""

        async def require_idle() -> None:
            holding_keys = await self.store.queue.run_ids_of(session_id)  # They were aborted.
            stored = (await self.store.runs.count_unfinished(session_id)).get(session_id)
            if count := stored or sum(r.row.session_id == session_id for r in self.live_runs()):
                raise Conflict(
                    f"The session {session_id} has unfinished runs ({count}); stop them first"
                )
            self._admission.leave(holding_keys)

        await self.catalogue.delete(session_id, require_idle)

    async def start(
        self,
        session_id: str,
        workflow_id: str,
        payload: JsonObject | None = None,
        *,
        idempotency_key: str | None = None,
        idempotency_ttl: float | None = None,
        metadata: JsonObject | None = None,
        in_same_commit: Callable[[], None] | None = None,
    ) -> Execution:
        """Start a run, or queue it. A key that is in use gives the newest run that came of it.

        The triggers' messages begin with `metadata`. What `in_same_commit` writes to the store is
        committed together with the new run.
        """
        request = StartRequest(
            session_id, workflow_id, idempotency_key, in_same_commit, key_ttl=idempotency_ttl
        )
        return (await self._starter.start(request, [payload], metadata or {}))[0]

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
            StartRequest(session_id, workflow_id, idempotency_key), payloads, {}
        )

    def execution(self, execution_id: str) -> Execution:
        """A handle on a run that was started earlier, perhaps before a restart."""
        return Execution(self._directory, execution_id)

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
        return self._admission.limits

    async def set_limits(self, command: SetLimits, actor: str | None = None) -> Limits:
        await self.control.send(SCHEDULER, command, actor)
        return self.limits

    async def snapshot(self, execution_id: str) -> Snapshot:
        return await self.history.snapshot(execution_id)

    async def approvals(self, session_id: str) -> list[Approval]:
        return await self.history.approvals(session_id)

    async def wind_down(self) -> None:
        """Refuse new runs, begin no new calls, and wait for those in flight, as closing does."""
        self._waker.is_closing = True
        await self._launcher.wind_down()

    def halt(self) -> None:
        """Suspend every run at once. Calls in flight are cut off, as by a crash."""
        self._services.halt()

    @trio.lowlevel.enable_ki_protection
    async def _boot(self) -> None:
        """Take up the runs that have work to do."""
        nursery = self._nursery
        nursery.start_soon(self._services.updater.update_forever)
        nursery.start_soon(self._parker.park_forever)
        nursery.start_soon(self._directory.poll_forever)
        await self._admission.load_limits()
        await nursery.start(self._waker.wake_forever)
        nursery.start_soon(self.peers.serve)

    async def _run_child(self, parent: Run, caller: LiveNode, request: ChildRequest) -> ChildResult:
        return await self._children.run(parent, caller, request)

    # For the parts of the server that watch runs. What these give may not be durable yet.

    @property
    def is_closing(self) -> bool:
        return self._services.is_closing

    def figures(self) -> Figures:
        services, admission = self._services, self._admission
        return Figures(
            running=admission.running,
            rejections=admission.rejections,
            retries=services.retries,
            dropped_log_lines=self._recorder.dropped_log_lines,
            counters=services.counters,
        )

    def live_run(self, execution_id: str) -> RunRecord | None:
        run = self._directory.live.get(execution_id)
        return run.record if run else None

    def live_runs(self) -> list[RunRecord]:
        return [run.record for run in self._directory.live.values()]

    def unfinished_run(self, execution_id: str) -> RunRecord | None:
        """A run that is live, or that is kept until it can be loaded again."""
        return self._directory.here(execution_id)

    def family(self, execution_id: str) -> list[str]:
        """The ids of a live run and of all below it."""
        run = self._directory.live.get(execution_id)
        return [member.id for member in run.family()] if run else []

    async def shared(
        self, opener: Callable[[Settings], AbstractAsyncContextManager[Resource]]
    ) -> Resource:
        """What `Context.shared` gives a node."""
        return await self._services.shared.get(opener)


@asynccontextmanager
async def running_engine(
    settings: Settings,
    registry: Registry,
    *,
    backend: Backend | None = None,
    network: Network | None = None,
    before_recovery: Callable[[Engine], None] | None = None,
    waits_for_database: bool = False,
) -> AsyncIterator[Engine]:
    """Open the store and take up its unfinished runs. At the end they go back to the store.

    Leaving the block lets calls in flight finish. A cancellation or an error cuts them off.
    """
    backend = backend or backend_for(settings)
    listening = (
        open_network(settings) if backend.is_shared and not network else nullcontext(network)
    )
    try:
        async with (
            listening as network,
            open_store(
                settings, backend, endpoint=network, waits_for_database=waits_for_database
            ) as store,
            trio.open_nursery() as nursery,
        ):
            peers = Peers(store, network)
            with trio.CancelScope(shield=True):  # A cancelled `start` would wait for it for ever.
                engine: Engine = await nursery.start(_host, store, settings, registry, peers)
            try:
                if before_recovery is not None:
                    before_recovery(engine)
                await engine._boot()
                yield engine
                await engine.wind_down()
            finally:
                engine.halt()
                nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        # Whoever waited for a run hears of a Ctrl-C too, as a refusal that adds nothing.
        interrupts = group.subgroup(KeyboardInterrupt)
        error = primary_error(interrupts) if interrupts else unwrap_group(group)
    else:
        return
    raise error  # Out here, so that the group does not become its context.


@trio.lowlevel.enable_ki_protection
async def _host(
    store: Store,
    settings: Settings,
    registry: Registry,
    peers: Peers,
    *,
    task_status: trio.TaskStatus[Engine],
) -> None:
    """The runs are shielded, so that only `Engine.halt` cancels them and they know why."""
    async with trio.open_nursery() as resources:
        shared = SharedResources(settings, resources)
        async with trio.open_nursery() as runs:
            services = Services(store, settings, shared, runs.cancel_scope)
            task_status.started(Engine(services, registry, peers, runs))
            resources.cancel_scope.shield = True
            await trio.sleep_forever()
        await shared.close()
