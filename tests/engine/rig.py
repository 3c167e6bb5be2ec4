"""An engine with node types whose timing and faults a test scripts, and a view of its runs."""

import builtins
import math
from contextlib import asynccontextmanager
from typing import Literal, NamedTuple

import attrs
import trio

import yukta
from tests.support.workflows import SESSION, chain, each, graph, node, session, settle
from yukta.model import Json
from yukta.store import RunFilter

HOUR = 3600


@attrs.frozen(kw_only=True)
class Script:
    seconds: float = yukta.option(0, doc="How long each call takes")
    fail_on: list[Json] = yukta.option(factory=list, doc="Payloads whose calls raise")
    hang_on: list[Json] = yukta.option(factory=list, doc="Payloads whose calls never return")
    times: float = yukta.option(math.inf, doc="How many calls for such a payload go wrong")
    error: str = yukta.option("OSError", doc="The class to raise, from yukta or builtins")
    effect: Literal["none", "repeatable", "once"] = yukta.option("once", doc="As declared")
    concurrency: int = yukta.option(1, doc="As declared")


@attrs.frozen(kw_only=True)
class Ticks:
    count: float = yukta.option(math.inf, doc="It emits 1, 2, 3... up to this")
    seconds: float = yukta.option(1, doc="The time after each")


class Call(NamedTuple):
    node_id: str
    payload: object
    attempt: int
    time: float
    key: str
    message: yukta.Message
    execution_id: str


class Calls(list):
    def to(self, node_id):
        return [call for call in self if call.node_id == node_id]

    def payloads(self, node_id):
        return [call.payload for call in self.to(node_id)]


def scripted_types(calls):
    async def act(message, script, context):
        payload, time = message.payload, trio.current_time()
        faulty = payload in script.fail_on + script.hang_on
        faulty = faulty and calls.payloads(context.node_id).count(payload) < script.times
        what = (context.node_id, payload, context.attempt, time, context.call_key, message)
        calls.append(Call(*what, context.execution_id))
        await trio.sleep(math.inf if faulty and payload in script.hang_on else script.seconds)
        if faulty:
            kind = getattr(builtins, script.error, None) or getattr(yukta, script.error)
            raise kind(f"no {payload}")
        return yukta.KEEP

    @yukta.trigger("TICKS", options=Ticks, effect="none")
    async def count(options, context):
        n = 0
        while n < options.count:
            yield (n := n + 1)
            with context.waiting():
                await trio.sleep(options.seconds)

    traits = {
        "options": Script,
        "effect": lambda script: script.effect,
        "concurrency": lambda script: script.concurrency,
    }
    return [yukta.processor("WORK", **traits)(act), yukta.terminal("SINK", **traits)(act), count]


@yukta.stream_processor("RELAY")
async def relay(stream, options, context):
    async for message in stream:
        stream.emit(yukta.KEEP, message)


def work(node_id="a", **config):
    return node(node_id, "WORK", **config)


def sink(node_id="out", **config):
    return node(node_id, "SINK", **config)


def ticks(node_id="in", **config):
    return node(node_id, "TICKS", **config)


def approval(node_id="a", **config):
    return node(node_id, "WAIT_FOR_SIGNAL", signal="go", **config)


def child(node_id="a", workflow_id="child", **config):
    return node(node_id, "SUB_WORKFLOW", workflowId=workflow_id, **config)


def over_items(*nodes, **fields):
    """Each of the start payload's `items` goes through these nodes."""
    return chain(each(), *nodes, **fields)


def branching(nodes, *edges, **fields):
    """These nodes and edges, behind the node `each`."""
    return graph([node("in", "API_TRIGGER"), each(), *nodes], "in each", *edges, **fields)


def with_dead_letters(processor):
    """The node `a`, with the terminal `dead` on its error port."""
    return branching([processor, sink(), sink("dead")], "each a", "a out", "a dead error")


def taking(seconds):
    """An async function of one argument that does nothing for this long."""

    async def idle(_):
        await trio.sleep(seconds)

    return idle


def items(count):
    return {"items": list(range(1, count + 1))}


class View(NamedTuple):
    """A run at one moment."""

    snapshot: object
    results: list
    calls: Calls
    time: int

    @property
    def status(self):
        return self.snapshot.status

    @property
    def error(self):
        return self.snapshot.error

    def status_of(self, *node_ids):
        return " ".join(self.snapshot.task(node_id).status for node_id in node_ids)

    def counts(self, node_id):
        """Received, emitted, dropped and failed."""
        metadata = self.snapshot.task(node_id).metadata
        return tuple(metadata[key] for key in ("received", "emitted", "dropped", "failed"))


class Run:
    def __init__(self, rig, execution_id):
        self.rig = rig
        self.engine = rig.engine
        self.id = execution_id

    async def send(self, command, actor=None):
        """Returns the run acted on or made, once all has happened that takes no time."""
        execution = await self.engine.command(self.id, command, actor)
        await settle()
        return Run(self.rig, execution.id)

    async def look(self, after=0):
        await trio.sleep(after)
        events = (await self.engine.history.results(self.id)).events
        results = [event.payload for event in events if event.kind == "RESULT"]
        snapshot = await self.engine.snapshot(self.id)
        return View(snapshot, results, Calls(self.rig.calls), round(trio.current_time()))

    async def end(self):
        with trio.move_on_after(1000 * HOUR):
            await self.engine.execution(self.id).wait()
            return await self.look()
        raise AssertionError(f"The run never ended: {await self.engine.snapshot(self.id)}")

    async def log(self):
        return [entry.message for entry in (await self.engine.history.log(self.id)).entries]

    async def waits(self):
        return await self.engine.approvals(SESSION)


class Rig(NamedTuple):
    engine: yukta.Engine
    calls: Calls

    async def apply(self, main, session_id=SESSION, **others):
        return await self.engine.apply(session(main, session_id, **others))

    async def start(self, payload=None, workflow_id="main", session_id=SESSION, key=None):
        payload = items(3) if payload is None else payload
        execution = await self.engine.start(session_id, workflow_id, payload, idempotency_key=key)
        return Run(self, execution.id)

    def adopt(self, run):
        """A run of an earlier engine on the same store."""
        return Run(self, run.id)

    async def history(self, **conditions):
        """Oldest first."""
        return (await self.engine.history.runs(RunFilter(**conditions), 1000))[::-1]


@asynccontextmanager
async def rigged(main=None, *, plugins=(), settings=None, data_dir=None, **others):
    calls = Calls()
    plugins = [*scripted_types(calls), relay, *plugins]
    async with yukta.open_engine(data_dir, plugins=plugins, settings=settings) as engine:
        rig = Rig(engine, calls)
        if main is not None:
            await rig.apply(main, **others)
        yield rig


@asynccontextmanager
async def running(main, payload=None, **setup):
    """A run that has got as far as it can in no time. Its items are 1, 2 and 3 by default."""
    async with rigged(main, **setup) as rig:
        run = await rig.start(payload)
        await settle()
        yield run


async def finished(main, payload=None, **setup):
    async with running(main, payload, **setup) as run:
        return await run.end()
