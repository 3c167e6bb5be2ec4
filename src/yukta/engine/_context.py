"""The engine's side of `yukta.Context`."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import trio
from msgspec import Struct, structs

from yukta.expressions import read_secret
from yukta.model import (
    BadInput,
    ErrorData,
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

from . import _steps, _waits
from ._effects import Activity
from ._failures import as_the_engine, chief
from ._node import Node
from ._notes import MAIN, Done, Intent, Note, is_step
from ._record import storable
from ._state import Doubt

if TYPE_CHECKING:
    from ._call import Call

Shared = TypeVar("Shared")
_LONGEST_WAIT = 100 * 365 * 86_400.0  # Its end is stored and shown, which infinity cannot be.


class Heartbeat(NamedTuple):
    """The last time that a node said it was alive."""

    execution_id: str
    time: float


class CallContext(Struct, eq=False):
    """Serves a call, one of its steps or, with no call, a node that does not wait."""

    node: Node
    activity: Activity
    message: Message | None = None
    _call: "Call | None" = None
    name: str = MAIN
    scope: str = MAIN  # What the names of the steps inside it begin with.
    target: str | None = None
    _key: str | None = None

    @classmethod
    def without_call(cls, node: Node) -> "CallContext":
        return cls(node, Activity(node, None))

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
        return self._call.attempt if self._call else 1

    @property
    def call_key(self) -> str:
        stamper, call = self.node.stamper, self._call
        if call is None:
            return stamper.call_key(self.message or stamper.blank(), self.name)
        if self._key is None:
            new_key = self.node.ledger.new_key(call.ticket, self.name)
            self._key = new_key or stamper.call_key(call.message, self.name)
        return self._key

    @property
    def start(self) -> JsonObject:
        return self._lend(self.node.run.start)

    @property
    def start_payload(self) -> JsonObject:
        return self._lend(self.node.run.record.input.payload)

    @property
    def project_path(self) -> str | None:
        return self.node.run.record.detail.project_path

    @property
    def settings(self) -> Settings:
        return self.node.run.settings

    @property
    def state(self) -> JsonObject:
        return self.node.memory

    @property
    def cursor(self) -> Json:
        return self._call.dispatch.sent.cursor if self._call and not self.name else None

    def secret(self, name: str) -> str:
        self.conceal(value := read_secret(name))
        return value

    def conceal(self, value: str) -> None:
        self.node.stamper.conceal(value)

    def log(self, text: str, level: LogLevel = "INFO", stream: str = "STDOUT") -> None:
        _on_the_loop(self.node.log, str(level), str(text), str(stream))

    def report(self, metadata: JsonObject) -> None:
        masked = self.node.stamper.mask_all(copy_json(metadata))
        _on_the_loop(self.node.run.record.report, self.node_id, masked)

    def report_doubt(self, reason: str) -> None:
        self.log(reason, "WARN")
        _on_the_loop(self.list_as_doubtful)

    def heartbeat(self) -> None:
        _on_the_loop(self._beat)

    def count(self, meter: str, amount: float, **labels: str) -> None:
        _on_the_loop(self._count, (meter, tuple(sorted(labels.items()))), amount)

    def tally(self, name: str, **added: float) -> dict[str, float]:
        *_, root = self.node.run.lineage()
        totals = dict(root.record.detail.tallies.get(name, {}))
        if added:
            totals |= {key: totals.get(key, 0) + amount for key, amount in added.items()}
            if not (isinstance(name, str) and all(map(math.isfinite, totals.values()))):
                raise BadInput(f"context.tally takes a name and finite numbers, not {added}")
            root.record.detail.tallies[name] = dict(totals)
            _on_the_loop(root.record.save)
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
        shared = self.node.run.runtime.shared
        was_open = shared.is_open(opener)
        resource = await shared.get(opener)
        if self._call and not was_open:  # Or all who waited for it would leave at once.
            with self.waiting():
                await self._call.wait_for_rate_limit()
        return resource

    async def step(
        self,
        name: str,
        call: Callable[[Context], Json],
        effect: Effect = "once",
        target: str | None = None,
    ) -> Json:
        with self._inner(name) as inner:
            inner.aim(target)
            return await _steps.step(inner, call, effect)

    async def update(
        self, entry: Entry, change: Callable[[Json], Json], name: str = "update"
    ) -> Json:
        with self._inner(name) as inner:
            return await _steps.update(inner, entry, change)

    async def run_processor(
        self, name: str, processor: Configured, message: Message
    ) -> list[Output]:
        with self._inner(name) as inner:
            return await _steps.run_processor(inner, processor, message)

    async def sleep(self, seconds: float, name: str = "sleep") -> None:
        seconds = min(seconds, _LONGEST_WAIT)
        with self._inner(name) as inner, as_the_engine():
            await _steps.sleep(inner, seconds)

    async def wait_for_signal(
        self, question: Question, timeout: float, subject: Json = None, name: str = "signal"
    ) -> Signal | None:
        timeout = min(timeout, _LONGEST_WAIT)
        with self._inner(name) as inner, as_the_engine():
            return await _waits.wait_for_signal(inner, question, timeout, subject)

    async def run_child(
        self, workflow_id: str, payload: JsonObject, timeout: float, name: str = "child"
    ) -> Outcome:
        from ._children import run_child  # It makes runs, which are made of contexts.

        timeout = min(timeout, _LONGEST_WAIT)
        if not isinstance(payload := self.node.stamper.clean(payload), dict):
            raise BadInput(f"A child run's payload is an object, not {quoted(payload)}")
        with self._inner(name) as inner, as_the_engine():
            return await run_child(inner, workflow_id, payload, timeout)

    # For the engine

    @property
    def call(self) -> "Call":
        if self._call is None:
            raise YuktaError(
                "Steps, sleeps, waits and child runs need a node that is called per message"
            )
        return self._call

    def write(self, note: Note) -> None:
        self.node.ledger.write(self.call.ticket, self.name, note)

    def keep(self, note: Done) -> None:
        """Record a step's value. It stays in memory only if a retry or a round might ask for it."""
        may_retry = self.node.vertex.policy.retry is not None or is_step(
            self.name.partition("/")[2]
        )
        if may_retry:
            note = structs.replace(note, value=copy_json(note.value))
        self.node.ledger.write(self.call.ticket, self.name, note, remember=may_retry)

    def note_failure(self, error: BaseException) -> BaseException:
        """Record that the step failed, and give the error back to be raised."""
        data = ErrorData.of(error, self.node.stamper.mask_strictly)
        self.write(structs.replace(self.call.describe(chief(error)), error=data))
        return error

    def aim(self, target: str | None) -> None:
        self.target = target and storable(self.node.stamper.mask(str(target)))

    def list_as_doubtful(self) -> None:
        call, node = self.call, self.node
        call.doubts += 1
        intent = node.ledger.find(call.ticket, self.name)
        target = intent.target if isinstance(intent, Intent) else self.target
        payload = node.stamper.mask_all(call.message.payload)
        doubt = Doubt(self.execution_id, node.id, call.message.id, self.call_key, payload, target)
        node.run.add_doubt(doubt)

    def _beat(self) -> None:
        self.activity.beat()
        node = (self.session_id, self.workflow_id, self.node_id)
        self.node.run.runtime.heartbeats[node] = Heartbeat(self.execution_id, now())

    def _count(self, series: tuple[str, tuple[tuple[str, str], ...]], amount: float) -> None:
        self.node.run.runtime.counters[series] += amount

    @contextmanager
    def _inner(self, name: str) -> Iterator["CallContext"]:
        with self.call.steps.visit(self.scope, name) as step:
            yield CallContext(self.node, self.activity, self.message, self._call, step, step)

    def _lend(self, payload: JsonObject) -> JsonObject:
        return payload if self.node.plugin.type.careful else copy_json(payload)


def _on_the_loop(action: Callable[..., object], *arguments: object) -> None:
    """A plain `def` with an effect calls from its thread."""
    if trio.lowlevel.in_trio_run():
        action(*arguments)
    else:
        trio.from_thread.run_sync(action, *arguments)
