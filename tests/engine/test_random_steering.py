"""Random commands and faults, thrown at random graphs.

For a longer search, run this file with `STEERING_EXAMPLES=2000` and `--timeout 0`.
"""

import os
from collections import Counter
from contextlib import AsyncExitStack, suppress
from functools import wraps
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from threading import Thread

import outcome
import trio
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import yukta
from tests.engine.rig import (
    Calls,
    Rig,
    Run,
    approval,
    child,
    relay,
    scripted_types,
    sink,
    ticks,
    work,
)
from tests.support.crashes import until_crash
from tests.support.workflows import graph, line, node, settle
from yukta import Status, StopMode, commands
from yukta.model import UNFINISHED
from yukta.testing import VirtualClock

NAMES = ["n0", "n1", "n2", "n3", "n4", "n5", "n6"]
CHILD = line(ticks("n0", count=2), work("n1", seconds=1), approval("n2", timeoutSeconds=4), sink())


@yukta.trigger("BURST", effect="none")
def burst(options, context):
    return yukta.Many(range(1, context.start["size"] + 1))


@yukta.trigger("PAGES", effect="repeatable")
async def pages(options, context):
    for page in range(context.cursor or 0, 3):
        yield yukta.Many([2 * page + 1, 2 * page + 2], cursor=page + 1)
        await context.sleep(1)


@yukta.processor("SHUFFLE", effect="none", concurrency=3, ordered=False)
async def shuffle(message, options, context):
    await context.sleep(3 * (message.payload in (1, 4)))
    yield yukta.KEEP


def some(**choices):
    return st.fixed_dictionaries({}, optional={k: st.sampled_from(v) for k, v in choices.items()})


FAULTS = some(
    seconds=[0, 1, 4],
    failOn=[[1], [2], [2, 3]],
    hangOn=[[], [3]],
    times=[1, 2],
    error=["OSError", "BadInput", "Fatal"],
    effect=["once", "none", "repeatable"],
    concurrency=[1, 3],
)
JOINS = some(trigger=["ALL_DONE", "ONE_SUCCESS"], deadlineMs=[8000])
POLICIES = some(
    retry=[{"backoffMs": 2000}],
    onError=["CONTINUE", "ROUTE"],
    elementTimeoutMs=[3000],
    rateLimit=[{"perSecond": 2}],
    onDoubt=["ROUTE"],
)
FIELDS = some(
    timeoutSeconds=[20],
    concurrency=[{"limit": 1, "onLimit": then} for then in ("QUEUE", "SKIP", "CANCEL_OLDEST")],
)
SETTINGS = some(
    **{
        "recovery.mode": ["manual"],
        "retention.max-node-output": [2000],
        "execution.park-after": ["1ms", "100ms"],
    }
)
TRIGGERS = st.sampled_from(
    [node("", "BURST"), node("", "PAGES"), ticks(count=4), ticks(count=6, seconds=3)]
)
PROCESSORS = st.one_of(
    FAULTS.map(lambda faults: work(**faults)),
    st.sampled_from(
        [
            node("", "FILTER", condition="payload != 3"),
            node("", "RELAY"),
            node("", "SHUFFLE"),
            node("", "MAPPER", mode="PROJECTION", mapping={"n": "payload"}),
            node("", "DELAY", delayMs=2000),
            approval(timeoutSeconds=9, onTimeout="CONTINUE", acceptEarly=True),
            child(concurrency=2),
        ]
    ),
)


@st.composite
def workflows(draw):
    """Triggers, then processors, then terminals, each fed by one or two earlier nodes."""
    kinds = draw(st.lists(TRIGGERS, min_size=1, max_size=2))
    triggers = len(kinds)
    kinds += draw(st.lists(PROCESSORS, max_size=3))
    sources = len(kinds)
    kinds += [sink(**faults) for faults in draw(st.lists(FAULTS, min_size=1, max_size=2))]
    nodes, edges = [], set()
    for place, (name, kind) in enumerate(zip(NAMES, kinds, strict=False)):
        policy = {}
        if place >= triggers:
            policy = draw(JOINS)
            earlier = st.sampled_from(NAMES[: min(place, sources)])
            edges |= {
                f"{parent} {name}" for parent in draw(st.sets(earlier, min_size=1, max_size=2))
            }
        if triggers <= place < sources and kind["type"] != "RELAY":
            policy = policy | draw(POLICIES)
            if policy.get("onError") == "CONTINUE":  # Or the counts could not tell what was routed.
                policy.pop("onDoubt", None)
        nodes.append(node(name, kind["type"], **kind["config"], **only_if_any(engine=policy)))
    for place, name in enumerate(NAMES[:sources]):
        later = st.sampled_from(NAMES[max(place + 1, triggers) : len(kinds)])
        if not any(edge.startswith(name) for edge in edges):
            edges.add(f"{name} {draw(later)}")
        if routes(nodes[place]):
            edges.add(f"{name} {draw(later)} error")
    return graph(nodes, *sorted(edges), **draw(FIELDS))


def only_if_any(**blocks):
    return {name: block for name, block in blocks.items() if block}


def routes(definition):
    policy = definition["config"].get("engine", {})
    return "ROUTE" in (policy.get("onError"), policy.get("onDoubt"))


def commands_for(names):
    name = st.sampled_from(names)
    plain = [
        commands.PauseNode,
        commands.ResumeNode,
        commands.EnableStepMode,
        commands.DisableStepMode,
        commands.ClearBreakpoint,
        commands.RestartFromNode,
        commands.RetryNode,
    ]
    return st.one_of(
        *(st.builds(kind, name) for kind in plain),
        st.sampled_from([commands.PauseWorkflow(), commands.ResumeWorkflow(), commands.Restart()]),
        st.builds(commands.StopWorkflow, st.sampled_from(StopMode)),
        st.builds(commands.SetPriority, st.integers(0, 2)),
        st.builds(commands.StopNode, name, st.booleans()),
        st.builds(commands.SkipNode, name, st.booleans()),
        st.builds(commands.TellNode, name, st.just({})),
        st.builds(commands.StepNode, name, st.integers(1, 3)),
        st.builds(commands.SetBreakpoint, name, st.just("payload"), st.sampled_from("23")),
        st.builds(commands.SignalNode, name, st.just("go"), st.sampled_from(["approve", "reject"])),
    )


def on_the_loop(method):
    """Hypothesis calls from its own thread. Between two calls, the engine stands still."""

    @wraps(method)
    def call(self, **arguments):
        self.jobs.put(lambda: method(self, **arguments))
        return self.answers.get().unwrap()

    return call


def task_count(task):
    below = (each for nursery in task.child_nurseries for each in nursery.child_tasks)
    return 1 + sum(map(task_count, below))


class Steering(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.jobs, self.answers = SimpleQueue(), SimpleQueue()
        self.rig = self.folder = None
        self.calls, self.seen = Calls(), {}
        self.loop = Thread(target=self.serve, daemon=True)
        self.loop.start()

    def serve(self):
        async def take_jobs():
            async with AsyncExitStack() as self.opened:
                while job := self.jobs.get():
                    self.answers.put(await outcome.acapture(job))

        self.answers.put(outcome.capture(trio.run, take_jobs, clock=VirtualClock()))

    async def open(self):
        await self.opened.aclose()
        opener = until_crash if self.folder else yukta.open_engine
        plugins = [*scripted_types(self.calls), relay, burst, pages, shuffle]
        life = opener(self.folder and self.folder.name, plugins=plugins, settings=self.overrides)
        self.engine = await self.opened.enter_async_context(life)
        self.rig = Rig(self.engine, self.calls)

    async def send(self, execution_id, command):
        with suppress(yukta.Refusal):
            await self.engine.command(execution_id, command)

    async def a_run(self, age):
        rows = await self.rig.history()
        return rows[-1 - age % len(rows)].execution_id

    # What may happen

    @initialize(workflow=workflows(), on_disk=st.booleans(), overrides=SETTINGS)
    @on_the_loop
    async def begin(self, workflow, on_disk, overrides):
        self.workflow, self.folder = workflow, TemporaryDirectory() if on_disk else None
        self.overrides = overrides
        await self.open()
        await self.rig.apply(workflow, child=CHILD)
        self.idle_tasks = task_count(trio.lowlevel.current_task())
        await self.rig.start({"size": 4})

    @rule(size=st.sampled_from([4, 4, 4, 0, 260]))
    @on_the_loop
    async def start(self, size):
        has_children = any(each["type"] == "SUB_WORKFLOW" for each in self.workflow["nodes"])
        await self.rig.start({"size": min(size, 4) if has_children else size})

    @rule(data=st.data(), age=st.sampled_from([0, 0, 0, 1, 2]), then=st.sampled_from([0, 1, 3]))
    def steer(self, data, age, then):
        names = [each["nodeId"] for each in self.workflow["nodes"]]
        sent = data.draw(st.lists(commands_for(names), min_size=1, max_size=4))
        self.send_all(sent=sent, age=age, then=then)

    @on_the_loop
    async def send_all(self, sent, age, then):
        execution_id = await self.a_run(age)
        for command in sent:
            await self.send(execution_id, command)
            await trio.sleep(then)

    @rule(age=st.integers(0, 2), latest=st.booleans())
    @on_the_loop
    async def retry_or_recover(self, age, latest):
        snapshot = await self.engine.snapshot(await self.a_run(age))
        failed = [task.node_id for task in snapshot.tasks if "error" in task.metadata]
        command = commands.RetryNode(failed[0], latest) if failed else commands.Recover()
        await self.send(snapshot.execution_id, command)

    @rule(seconds=st.sampled_from([0.5, 1, 3, 40]))
    @on_the_loop
    async def wait(self, seconds):
        await trio.sleep(seconds)

    @rule(slots=st.integers(0, 2))
    @on_the_loop
    async def limit(self, slots):
        await self.engine.set_limits(commands.SetLimits(slots))

    @precondition(lambda self: self.folder)
    @rule(after=st.sampled_from([0, 0.5, 1.5, 5]), crashes=st.booleans(), recover=st.booleans())
    @on_the_loop
    async def reopen(self, after, crashes, recover):
        await trio.sleep(after)
        if not crashes:
            await self.engine.wind_down()
            self.engine.halt()
            await settle()
        await self.open()
        if recover:
            for row in await self.rig.history(status=Status.ABORTED):
                await self.send(row.execution_id, commands.Recover())

    # What must hold

    @invariant()
    @on_the_loop
    async def no_status_goes_back(self):
        for row in await self.rig.history():
            now = await self.engine.snapshot(row.execution_id)
            before = self.seen.setdefault(row.execution_id, now)
            for old, new in zip([before, *before.tasks], [now, *now.tasks], strict=True):
                assert old.status == new.status or old.status.precedes(new.status)
            assert Status.ERROR not in {task.status for task in now.tasks}, now
            if before.status not in UNFINISHED:
                assert now.tasks == before.tasks
                assert UNFINISHED.isdisjoint(task.status for task in now.tasks)
            self.seen[row.execution_id] = now

    @invariant()
    @on_the_loop
    async def no_run_is_queued_without_a_limit(self):
        await settle()
        queued = await self.rig.history(status=Status.QUEUED)
        assert not queued or self.engine.limits.max_concurrent or "concurrency" in self.workflow

    def teardown(self):
        try:
            if self.rig and self.loop.is_alive():
                self.let_all_end_and_account_for_them()
        finally:
            self.jobs.put(None)
            self.loop.join()
            if self.folder:
                self.folder.cleanup()
        self.answers.get().unwrap()

    @on_the_loop
    async def let_all_end_and_account_for_them(self):
        for row in await self.rig.history(status=Status.ABORTED):  # It may hold a key.
            await self.send(row.execution_id, commands.Dismiss())
        unfinished = [row for row in await self.rig.history() if row.status in UNFINISHED]
        for execution_id in [row.execution_id for row in unfinished]:
            await self.send(execution_id, commands.ResumeWorkflow())
            for name in NAMES:
                await self.send(execution_id, commands.ClearBreakpoint(name))
                await self.send(execution_id, commands.ResumeNode(name))
        ends = {}
        for row in await self.rig.history():
            end = await Run(self.rig, row.execution_id).end()
            if row.workflow_id == "main":
                ends[row.execution_id] = end
                events = (await self.engine.history.results(row.execution_id)).events
                check_counts(self.workflow, end)
                check_success(end)
                check_results(self.workflow, end, [e for e in events if e.kind == "RESULT"])
        check_calls(self.workflow, ends, self.calls)
        await settle()
        figures = self.engine.figures()
        assert [row for row in await self.rig.history() if row.status in UNFINISHED] == []
        assert (self.engine.live_runs(), figures.running) == ([], 0)
        assert await self.engine.store.queue.length() == 0
        assert task_count(trio.lowlevel.current_task()) == self.idle_tasks


def check_counts(workflow, end):
    """A node receives all that its parents emit, and emits or drops each message it receives."""
    sent = {}
    for definition in workflow["nodes"]:
        name = definition["nodeId"]
        received, emitted, dropped, failed = end.counts(name)
        routed = failed - (end.status_of(name) == "FAILURE") if routes(definition) else 0
        sent[name, "default"], sent[name, "error"] = emitted - routed, routed
        inbound = [edge for edge in workflow["edges"] if edge["target"] == name]
        if inbound:
            offered = sum(sent[edge["source"], edge["sourcePort"]] for edge in inbound)
            assert offered == received <= emitted + dropped, (name, end.snapshot)
            # A generator that was cut off has emitted for a message that it also dropped.
            if definition["type"] != "SHUFFLE" or end.status_of(name) == "SUCCESS":
                assert received == emitted + dropped, (name, end.snapshot)


def check_success(end):
    """No terminal of a run that succeeded was cut off."""
    if end.status == "SUCCESS":
        terminals = {task.status for task in end.snapshot.tasks if task.module == "SINK"}
        assert terminals <= {Status.SUCCESS, Status.SKIPPED, Status.STOPPED}, end.snapshot


def check_results(workflow, end, results):
    """A terminal records what it took, and gets an item at most once by each path."""
    paths = {}
    for definition in workflow["nodes"]:
        name = definition["nodeId"]
        parents = {edge["source"] for edge in workflow["edges"] if edge["target"] == name}
        paths[name] = sum(paths[parent] for parent in parents) or 1
        if definition["type"] == "SINK":
            copies = Counter(repr(result.payload) for result in results if result.node_id == name)
            assert copies.total() == end.counts(name)[1]
            assert max(copies.values(), default=0) <= paths[name]


def check_calls(workflow, ends, calls):
    """Through a run and those it continues, only a `once` attempt in doubt is ever made again."""
    once = {n["nodeId"] for n in workflow["nodes"] if n["config"].get("effect", "once") == "once"}
    for execution_id in ends:
        lineage, doubtful = set(), set()
        while execution_id:
            lineage.add(execution_id)
            snapshot = ends[execution_id].snapshot
            if snapshot.status is Status.ABORTED:
                doubtful |= {doubt.call_key for doubt in snapshot.in_doubt}
            execution_id = snapshot.continued_from
        made = Counter(
            (call.node_id, call.key, call.attempt)
            for call in calls
            if call.execution_id in lineage and call.node_id in once and call.key not in doubtful
        )
        assert [attempt for attempt, times in made.items() if times > 1] == []


TestSteering = Steering.TestCase
TestSteering.settings = settings(
    max_examples=int(os.environ.get("STEERING_EXAMPLES", 30)),
    stateful_step_count=12,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
