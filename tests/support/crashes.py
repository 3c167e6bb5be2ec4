"""Crash a workflow at commit 1, 2, 3..., reopen, recover it if it was aborted, and compare.

    world = World()

    @yukta.processor("PAY")
    async def pay(message, options, context):
        return await world.call(context, message.payload)

    crashes = Crashes(tmp_path, chain(node("pay", pay)), {"n": 1}, plugins=[pay], world=world)
    trials = await crashes.everywhere()  # trials[0] is the undisturbed one.

Each trial must end as the undisturbed one did: the same status, results, node counts and calls.
A call may be made twice only with the same key and content, only if its answer was not yet
stored, and, if it is a `once` call, only after it was listed in doubt. A mock of a service tells
the world of a call with `world.note`. Use the virtual clock, unless the workflow has sockets.
"""

import threading
import time
from collections import Counter, defaultdict
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import trio
import trio.testing
from sqlalchemy import NullPool, create_engine

from tests.support.workflows import SESSION, session
from yukta import commands
from yukta.engine import running_engine
from yukta.graph import Registry
from yukta.model import Refusal, Unavailable, encode_json, new_id
from yukta.nodes import BUILT_IN
from yukta.settings import load_settings
from yukta.store import Backend, backend_for

_STUCK_AFTER = 90  # Seconds without a restart, on either clock.


class Cut(NamedTuple):
    """Where the power fails. A commit that `lands` is stored, but nobody hears that it was."""

    commit: int
    lands: bool = False


class Wrapped(Backend):
    """A real backend, to subclass with a fault."""

    def __init__(self, real):
        self.real = real
        self.engine = real.engine
        self.is_shared, self.commit_options = real.is_shared, real.commit_options

    def open(self):
        self.real.open()

    def close(self):
        self.real.close()

    def commit(self, number, write):
        self.real.commit(number, write)

    def exclude_others(self, connection):
        self.real.exclude_others(connection)

    def used_bytes(self):
        return self.real.used_bytes()

    def reclaim(self):
        return self.real.reclaim()


class Life(Wrapped):
    """An engine from its boot to its crash. Nothing is stored after that, not even last words."""

    def __init__(self, real, cut=None):
        super().__init__(real)
        self.cut = cut
        self.uncounted = 0  # Commits that the cut leaves out of its count.
        self.host = None  # The `yukta.Engine`.
        self.stored = 0  # The number of the last commit that landed.
        self.is_over = False
        self.writing = threading.Lock()
        self._scope = trio.CancelScope()
        self._token = trio.lowlevel.current_trio_token()

    def commit(self, number, write):
        if self.is_over:
            raise Unavailable("The power has failed")
        is_last = self.cut is not None and number == self.cut.commit + self.uncounted
        if not is_last or self.cut.lands:
            with self.writing:
                super().commit(number, write)
            self.stored = number
        if is_last:
            trio.from_thread.run(self._linger_and_end, trio_token=self._token)
            raise Unavailable("The power has failed")

    async def _linger_and_end(self):
        # The worst moment is the latest, when all that does not wait for this commit has happened.
        await trio.testing.wait_all_tasks_blocked(0.001)
        self.end()

    def end(self):
        self.is_over = True
        self.engine = create_engine("sqlite://", poolclass=NullPool)  # No tables: reads fail too.
        self.host.halt()
        self._scope.cancel()

    @asynccontextmanager
    async def lasting(self):
        """A block that the crash ends. What shielded work is told afterwards, nobody hears."""
        with self._scope:
            try:
                yield
            except BaseException as error:
                _, others = BaseExceptionGroup("", [error]).split((Refusal, trio.Cancelled))
                if others or not self.is_over:
                    raise

    def engine_for(self, settings, plugins):
        def meet(engine):
            self.host = engine

        registry = Registry([*BUILT_IN, *plugins])
        return running_engine(settings, registry, backend=self, before_recovery=meet)


def settings_for(folder, settings=None):
    return load_settings({"data-dir": str(folder), **(settings or {})}, environ={})


@asynccontextmanager
async def until_crash(folder, *, plugins=(), settings=None, cut=None):
    """Like `open_engine`, but the block ends as `kill -9` would: at its end, or at `cut`.

    Commits count from the end of the boot.
    """
    chosen = settings_for(folder, settings)
    life = Life(backend_for(chosen))
    async with life.lasting(), life.engine_for(chosen, plugins) as engine:
        life.cut, life.uncounted = cut, life.stored
        yield engine
        life.end()


@dataclass
class Call:
    key: str
    attempt: int
    what: object
    effect: str
    life: int
    answered_in: int | None = None  # The commit that was to store its answer.


class World:
    """What is outside the engine, and so does not forget."""

    def __init__(self):
        self.calls = []
        self.lives = []

    def note(self, key, what, effect="once", attempt=1):
        """A call has arrived. Any thread may say so."""
        call = Call(key, attempt, what, effect, len(self.lives) - 1)
        self.calls.append(call)
        return call

    async def call(self, context, what, effect="once", seconds=0.0):
        """Be the whole of a call or step: the caller returns or raises with no further `await`."""
        call = self.note(context.call_key, [context.node_id, what], effect, context.attempt)
        await trio.sleep(seconds)
        call.answered_in = self.lives[-1].host.store.pending.number
        return what


@dataclass
class Trial:
    """One run, from its start through its crashes to its end."""

    cuts: tuple
    calls: list
    lives: list
    execution_ids: list = field(default_factory=list)  # The first, then one for each RECOVER.
    doubts: dict = field(default_factory=dict)  # What each life listed in doubt.
    outcome: object = None
    snapshot: object = None
    observed: object = None

    @property
    def crashes(self):
        return len(self.lives) - 1

    @property
    def repeats(self):
        """Each call that was made again, with the time before."""
        times = defaultdict(list)
        for call in self.calls:
            times[call.key, call.attempt].append(call)
        return [pair for made in times.values() for pair in zip(made[1:], made, strict=False)]

    def check_repeats(self):
        for call, before in self.repeats:
            assert call.life > before.life, f"Made twice with no crash between: {call}"
            assert call.what == before.what, f"Repeated with other content: {call}, {before}"
            stored = self.lives[before.life].stored
            assert (before.answered_in or stored + 1) > stored, f"Recorded, yet repeated: {call}"
            listed = {
                doubt.call_key
                for life in range(before.life + 1, call.life + 1)
                for doubt in self.doubts.get(life, ())
            }
            assert call.effect != "once" or call.key in listed, f"Repeated unannounced: {call}"


def without(*keys):
    """A `shape` that drops these keys at any depth, and the ids of runs."""
    dropped = {*keys, "executionId", "yukta.parentExecutionId"}

    def shape(value):
        if isinstance(value, dict):
            return {key: shape(inner) for key, inner in value.items() if key not in dropped}
        return [shape(inner) for inner in value] if isinstance(value, list) else value

    return shape


class Crashes:
    """Trials of one workflow, on one store. Further keywords are other workflows of the session.

    `attend(engine, execution_id)` runs beside the run in every life, to approve or steer.
    `shape(value)` takes out of results and calls what differs between any two runs, such as ids.
    `observe()` is called after each trial, to read and reset other traces, which must be equal.
    `fine` makes commits as small as they can be, so that far more moments are tried.
    """

    def __init__(
        self,
        folder,
        workflow,
        payload=None,
        *,
        plugins=(),
        settings=None,
        world=None,
        attend=None,
        shape=None,
        observe=lambda: None,
        fine=False,
        **others,
    ):
        self._settings = settings_for(folder, settings)
        self._backend = backend_for(self._settings)
        self._session = session(workflow, **others)
        self._payload = payload
        self._plugins = plugins
        self._world = world or World()
        self._shape = shape or without()
        self._attend, self._observe, self._fine = attend, observe, fine
        self._undisturbed = None

    async def everywhere(self, lands=(False, True), then=(), every=1):
        """A trial for each commit. `then` are the cuts of the lives that follow the first."""
        trials = [await self.undisturbed()]
        for landing in lands:
            for commit in count(1, every):
                trial = await self.trial(Cut(commit, landing), *then)
                if trial.crashes:
                    trials.append(trial)
                elif commit > trials[0].lives[0].stored:  # How many commits a run takes varies.
                    break
        assert len(trials) > 1, "No crash took place"
        return trials

    async def undisturbed(self):
        if self._undisturbed is None:
            async with Life(self._backend).engine_for(self._settings, self._plugins) as engine:
                await engine.apply(self._session)
            self._undisturbed = await self._play(())
        return self._undisturbed

    async def trial(self, *cuts):
        """Crash each life at its cut, then let the run end, and check it."""
        expected = self._summary(await self.undisturbed())
        try:
            trial = await self._play(cuts)
            for aspect, found in self._summary(trial).items():
                assert found == expected[aspect], f"The {aspect} changed"
        except Exception as error:
            error.add_note(f"After a crash at {cuts}")
            raise
        return trial

    def _summary(self, trial):
        distinct = {(call.key, call.attempt): call.what for call in trial.calls}
        return {
            "status": (trial.outcome.status, self._shape(trial.outcome.error)),
            "results": self._shape(trial.outcome.results),
            "calls": Counter(encode_json(self._shape(what)) for what in distinct.values()),
            "nodes": {task.node_id: _progress(task) for task in trial.snapshot.tasks},
            "observation": trial.observed,
        }

    async def _play(self, cuts):
        world, key, coming = self._world, new_id(), iter(cuts)
        world.calls, world.lives = [], []
        trial = Trial(cuts, world.calls, world.lives)
        while trial.snapshot is None:
            life = Life(self._backend, next(coming, None))
            world.lives.append(life)
            async with life.lasting(), life.engine_for(self._settings, self._plugins) as engine:
                await self._live(engine, life, trial, key)
        trial.observed = self._observe()
        trial.check_repeats()
        return trial

    async def _live(self, engine, life, trial, key):
        with trio.fail_after(_STUCK_AFTER):
            async with trio.open_nursery() as beside:
                if self._fine:
                    beside.start_soon(_hurry, engine.store, life)
                execution = await self._take_up(engine, life, trial, key)
                if self._attend:
                    beside.start_soon(self._attend, engine, execution.id)
                outcome = await execution.wait()
                snapshot = await engine.snapshot(execution.id)
                life.cut = None
                trial.outcome, trial.snapshot = outcome, snapshot
                beside.cancel_scope.cancel()

    async def _take_up(self, engine, life, trial, key):
        """The run as its caller would find it: an id that was given out must still be known."""
        known = trial.execution_ids
        if not known:
            started = await engine.start(SESSION, "main", self._payload, idempotency_key=key)
            await trio.lowlevel.checkpoint()  # Shielded work may answer after the crash.
            known.append(started.id)
        while True:
            snapshot = await engine.snapshot(known[-1])
            trial.doubts.setdefault(len(trial.lives) - 1, []).extend(snapshot.in_doubt)
            if snapshot.status != "ABORTED":
                return engine.execution(known[-1])
            assert snapshot.in_doubt or self._settings.recovery.mode == "manual", (
                "Aborted for naught"
            )
            successor = snapshot.recovered_by
            successor = successor or (await engine.command(known[-1], commands.Recover())).id
            await trio.lowlevel.checkpoint()
            known.append(successor)


async def approve_all(engine, execution_id):
    """An `attend` that approves whatever waits, ten times a second."""
    while True:
        await trio.sleep(0.1)
        for wait in await engine.approvals(SESSION):
            signal = commands.SignalNode(wait.node_id, wait.name, "approve", wait_id=wait.wait_id)
            await engine.command(wait.execution_id, signal)


def _progress(task):
    # How much a node had in hand when it failed depends on how its input was batched.
    counts = ("received", "emitted", "dropped", "failed") if task.status == "SUCCESS" else ()
    return task.status, *(task.metadata[name] for name in counts)


async def _hurry(store, life):
    """Ask for a commit at every change, and hold the loop still while one is written."""

    class Standstill(trio.abc.Instrument):
        def before_io_wait(self, timeout):
            store.pending.ticks_to_fill = 0
            if not timeout and life.stored < store.pending.number - 1:
                time.sleep(20e-6)
                with life.writing:
                    pass

    trio.lowlevel.add_instrument(standstill := Standstill())
    try:
        while True:
            await store.pending.filled.wait()
            await store.barrier()
    finally:
        trio.lowlevel.remove_instrument(standstill)
