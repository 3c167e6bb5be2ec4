"""The engine's side of `yukta.Context`."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from functools import partial
from typing import TypeVar

import trio
from msgspec import Struct

from yukta.engine.journal import MAIN
from yukta.engine.node import Activity, Clock, Heartbeat, LiveNode, Series, as_the_engine
from yukta.expressions import read_secret
from yukta.model import (
    BadInput,
    Json,
    JsonObject,
    Message,
    Outcome,
    YuktaError,
    copy_json,
    now,
    quoted,
)
from yukta.plugin import Configured, Context, Effect, Entry, LogLevel, Output, Question, Signal
from yukta.settings import Settings

from ._child_step import run_child
from ._invoke import invoke_step
from ._processor_step import run_processor
from ._recorded import run_step, sleep, update, wait_for_signal
from ._step import Step

Shared = TypeVar("Shared")
_LONGEST_WAIT = 100 * 365 * 86_400.0  # Its end is stored and shown, which infinity cannot be.


class NodeContext(Struct, eq=False):
    """Serves a call or one of its steps or, with no step, a node that is not called per message."""

    node: LiveNode
    activity: Activity
    message: Message | None = None
    _step: Step | None = None

    @classmethod
    def without_call(cls, node: LiveNode) -> "NodeContext":
        return cls(node, Activity(None, node.notify))

    def __repr__(self) -> str:
        return f"<Context of node {self.node_id} in run {self.execution_id}>"

    @property
    def execution_id(self) -> str:
        return self.node.run.id

    @property
    def root_id(self) -> str:
        return self.node.run.record.row.root_id

    @property
    def session_id(self) -> str:
        return self.node.run.record.row.session_id

    @property
    def workflow_id(self) -> str:
        return self.node.run.record.row.workflow_id

    @property
    def node_id(self) -> str:
        return self.node.id

    @property
    def attempt(self) -> int:
        return self._step.call.attempt if self._step else 1

    @property
    def call_key(self) -> str:
        factory = self.node.factory
        return self._step.key if self._step else factory.call_key(self.message or factory.blank())

    @property
    def start(self) -> JsonObject:
        return self._for_plugin(self.node.run.start)

    @property
    def start_payload(self) -> JsonObject:
        return self._for_plugin(self.node.run.record.input.payload)

    @property
    def project_path(self) -> str | None:
        return self.node.run.record.detail.project_path

    @property
    def settings(self) -> Settings:
        return self.node.services.settings

    @property
    def state(self) -> JsonObject:
        return self.node.plugin_state.value

    @property
    def cursor(self) -> Json:
        return self._step.call.sent.cursor if self._step and self._step.name == MAIN else None

    def secret(self, name: str) -> str:
        self.conceal(value := read_secret(name))
        if name not in (read := self.node.run.record.detail.secrets.setdefault(self.node_id, [])):
            read.append(name)
            _on_the_loop(self.node.run.record.save)
        return value

    def conceal(self, value: str) -> None:
        self.node.factory.conceal(value)

    def log(self, text: str, level: LogLevel = "INFO", stream: str = "STDOUT") -> None:
        if not self._is_muted:
            _on_the_loop(self.node.log, str(level), str(text), str(stream))

    def report(self, metadata: JsonObject) -> None:
        masked = self.node.factory.mask_all(copy_json(metadata))
        _on_the_loop(self.node.run.record.report, self.node_id, masked)

    def report_doubt(self, reason: str) -> None:
        self.log(reason, "WARN")
        _on_the_loop(self._own_step.list_in_doubt)

    def heartbeat(self) -> None:
        _on_the_loop(self._beat)

    def running_time(self) -> float:
        state = self.node.state
        return (state.paused_since or self.node.services.store.members.time_up()) - state.paused_for

    def count(self, meter: str, amount: float, **labels: str) -> None:
        if not self._is_muted:
            _on_the_loop(self._count, (meter, tuple(sorted(labels.items()))), amount)

    def tally(self, name: str, **added: float) -> dict[str, float]:
        root = self.node.run.root_record
        totals = dict(root.detail.tallies.get(name, {}))
        if added and not self._is_muted:
            totals |= {key: totals.get(key, 0) + amount for key, amount in added.items()}
            if not (isinstance(name, str) and all(map(math.isfinite, totals.values()))):
                raise BadInput(f"context.tally takes a name and finite numbers, not {added}")
            root.detail.tallies[name] = dict(totals)
            _on_the_loop(root.save)
        return totals

    def waiting(self) -> AbstractContextManager[object]:
        if not trio.lowlevel.in_trio_run():
            raise YuktaError("context.waiting() is for async nodes; on a thread, use heartbeat()")
        return self.activity.waiting()

    def cleanup(self) -> AbstractContextManager[object]:
        return self.node.run.cleanup()

    async def shared(
        self, opener: Callable[[Settings], AbstractAsyncContextManager[Shared]]
    ) -> Shared:
        shared = self.node.services.shared
        was_open = shared.is_open(opener)
        resource = await shared.get(opener)
        if self._step and not was_open:  # All who waited for it would otherwise call at once.
            with self.waiting():
                async with self._step.call.rate_limit():
                    pass
        return resource

    async def step(
        self,
        name: str,
        call: Callable[[Context], Json],
        effect: Effect = "once",
        target: str | None = None,
    ) -> Json:
        with self._new_step(name) as step:
            step.set_target(target)
            work = partial(invoke_step, call, self._of(step), effect, self.node.services.threads)
            return await run_step(step, work, effect)

    async def update(
        self, entry: Entry, change: Callable[[Json], Json], name: str = "update"
    ) -> Json:
        with self._new_step(name) as step:
            return await update(step, entry, change)

    async def run_processor(
        self, name: str, processor: Configured, message: Message
    ) -> list[Output]:
        clock = Clock(processor.idle_timeout, self.node.clocks, reasons=0)
        with self._new_step(name, Activity(clock, self.node.notify)) as step, self.waiting():
            return await run_processor(step, self._of(step), clock, processor, message)

    async def sleep(self, seconds: float, name: str = "sleep") -> None:
        seconds = min(seconds, _LONGEST_WAIT)
        with self._new_step(name) as step, as_the_engine():
            await sleep(step, seconds)

    async def wait_for_signal(
        self, question: Question, timeout: float, subject: Json = None, name: str = "signal"
    ) -> Signal | None:
        timeout = min(timeout, _LONGEST_WAIT)
        with self._new_step(name) as step, as_the_engine():
            return await wait_for_signal(step, question, timeout, subject)

    async def run_child(
        self, workflow_id: str, payload: JsonObject, timeout: float, name: str = "child"
    ) -> Outcome:
        timeout = min(timeout, _LONGEST_WAIT)
        if not isinstance(payload := self.node.factory.clean(payload), dict):
            raise BadInput(f"A child run's payload is an object, not {quoted(payload)}")
        with self._new_step(name) as step, as_the_engine():
            return await run_child(step, workflow_id, payload, timeout)

    @property
    def _own_step(self) -> Step:
        if self._step is None:
            raise YuktaError(
                "Steps, sleeps, waits and child runs need a node that is called per message"
            )
        return self._step

    @contextmanager
    def _new_step(self, name: str, activity: Activity | None = None) -> Iterator[Step]:
        outer, run = self._own_step, self.node.run
        call, deadline = outer.call, trio.current_effective_deadline()
        # A replay would start the plugin's own timeout afresh, and would not know what it cut off.
        if deadline < math.inf and deadline < run.earliest_deadline:
            self.activity.prevents_parking = True
        with call.steps.visit(outer.scope, name) as full_name:
            if call.replays_until and (call.replays_until == full_name or not call.find(full_name)):
                call.replays_until = None
            try:
                yield Step(call, activity or self.activity, full_name, full_name)
            except trio.Cancelled:
                self.activity.prevents_parking = True
                raise

    @property
    def _is_muted(self) -> bool:
        """Parking cancels a call and waking replays it, and neither is to show."""
        return self.node.run.is_leaving or bool(self._step and self._step.call.replays_until)

    def _of(self, step: Step) -> "NodeContext":
        return NodeContext(self.node, step.activity, self.message, step)

    def _beat(self) -> None:
        self.activity.beat()
        node = (self.session_id, self.workflow_id, self.node_id)
        self.node.services.heartbeats[node] = Heartbeat(self.execution_id, now())

    def _count(self, series: Series, amount: float) -> None:
        self.node.services.counters[series] += amount

    def _for_plugin(self, payload: JsonObject) -> JsonObject:
        return payload if self.node.plugin.type.careful else copy_json(payload)


def _on_the_loop(action: Callable[..., object], *arguments: object) -> None:
    """A plain `def` with an effect calls from its thread."""
    if trio.lowlevel.in_trio_run():
        action(*arguments)
    else:
        trio.from_thread.run_sync(action, *arguments)
