"""Serving a worker's requests with the attempt's real context.

Answers are remembered. If the worker is lost, the next one replays the handler and gets the same
answers.
"""

import math
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import attrs
import msgspec
import trio

from yukta.model import CallFailed, InDoubt, Json, Message, encode_json
from yukta.plugin import Category, Context, Effect

from . import _frames as frames
from ._frames import (
    AttemptFrame,
    CancelRequest,
    Disconnected,
    Fault,
    Notify,
    RecordedRequest,
    Reply,
    Request,
    Result,
    StepEnded,
)
from ._placed_node import PlacedNode

_MOST_REMEMBERED = 10_000


class ValueOrError(NamedTuple):
    value: Json = None
    fault: Fault | None = None


class Caller:
    """The code on a worker that sends requests: the handler itself, or one of its steps."""

    def __init__(self, context: Context | None) -> None:
        self.context = context
        # By kind, name and which use of that name it is, which a replay arrives at again.
        self.requests: dict[tuple[type, str, int], TrackedRequest] = {}
        self.uses = Counter[tuple[type, str]]()
        self.waits: list[AbstractContextManager[object]] = []

    def end_waits(self, most: int | None = None) -> None:
        for wait in self.waits[:most]:
            wait.__exit__(None, None, None)
        del self.waits[:most]


class TrackedRequest(Caller):
    """A recorded request and its answer. A step is also a caller, while it has a `context`."""

    def __init__(self, what: RecordedRequest) -> None:
        super().__init__(None)
        self.what = what
        self.request_id: int | None = None  # Set while the current worker awaits the reply.
        self.has_begun = False
        self.answer: ValueOrError | None = None
        self.scope = trio.CancelScope()
        self.step_ended = trio.Event()
        self.step_result = ValueOrError()

    def end_step(self, outcome: ValueOrError) -> None:
        if not self.step_ended.is_set():
            self.step_result = outcome
            self.step_ended.set()


class RequestDispatcher:
    """A request outlives its worker: a wait stays open and a child runs on, for the next worker."""

    def __init__(
        self, placed: PlacedNode, context: Context, on_change: Callable[[TrackedRequest], None]
    ) -> None:
        self.can_be_replayed = True
        self._placed = placed
        self._on_change = on_change
        self._context = context
        self._handler = Caller(context)
        self._by_request_id: dict[int, TrackedRequest] = {}
        self._open_steps: set[TrackedRequest] = set()

    def notify(self, note: Notify) -> None:
        caller = self._caller(note.within) or self._handler
        context = caller.context or self._context
        match note.what:
            case frames.Log(text, level, stream):
                context.log(text, level, stream)
            case frames.Report(metadata):
                context.report(metadata)
            case frames.ReportDoubt(reason):
                context.report_doubt(reason)
            case frames.Conceal(value):
                context.conceal(value)
            case frames.Count(meter, amount, labels):
                context.count(meter, amount, **labels)
            case frames.Heartbeat():
                context.heartbeat()
            case frames.Waiting(True) if self._caller(note.within):
                caller.waits.append(context.waiting())
                caller.waits[-1].__enter__()
            case frames.Waiting(False) if self._caller(note.within):
                caller.end_waits(1)

    def answer_query(self, request: Request) -> Reply:
        value: Json
        try:
            match request.what:
                case frames.GetDefinition():
                    value = self._placed.definition
                case frames.GetStartPayload():
                    value = self._context.start_payload
                case frames.Tally(name, added):
                    value = self._context.tally(name, **added)
                case frames.GetSecret(name):
                    self._placed.require_may_read(name)
                    value = self._context.secret(name)
                case _:
                    raise TypeError(f"{type(request.what).__name__} is not a query")
        except Exception as error:
            return Reply(request.number, request.id, fault=Fault.of(error))
        return Reply(request.number, request.id, value)

    def dispatch(self, frame: AttemptFrame, nursery: trio.Nursery) -> None:
        if isinstance(frame, Request) and isinstance(frame.what, RecordedRequest):
            self._track(frame, frame.what, nursery)
        elif not isinstance(frame, StepEnded | CancelRequest):
            raise Disconnected(f"The worker sent a {type(frame).__name__} out of turn")
        elif (tracked := self._by_request_id.get(frame.id)) and isinstance(frame, StepEnded):
            tracked.end_step(ValueOrError(frame.value, frame.fault))
        elif tracked:
            tracked.scope.cancel()

    def pop_request_id(self, tracked: TrackedRequest) -> int:
        """The id under which the reply is to be sent. The request is then no longer awaited."""
        request_id, tracked.request_id = tracked.request_id, None
        assert request_id is not None
        del self._by_request_id[request_id]
        return request_id

    def reset_for_new_worker(self, loss: str) -> None:
        """The new worker runs the open steps again, except `once` steps, which are in doubt."""
        for tracked in self._open_steps:
            assert isinstance(tracked.what, frames.Step)
            if tracked.has_begun and self._placed.policy.effect_of(tracked.what.effect) == "once":
                doubt = InDoubt(f"{loss}. The call may or may not have happened")
                tracked.end_step(ValueOrError(fault=Fault.of(doubt)))
            tracked.has_begun = tracked.step_ended.is_set()
        for caller in (self._handler, *self._open_steps):
            caller.end_waits()
            caller.uses.clear()
        for tracked in list(self._by_request_id.values()):
            self.pop_request_id(tracked)

    def open_calls(self) -> Iterator[tuple[Effect, float]]:
        """The effect and the time limit of each step that the worker has been told to begin."""
        for tracked in self._open_steps:
            step = tracked.what
            assert isinstance(step, frames.Step)
            if tracked.has_begun and not tracked.step_ended.is_set():
                limited = step if isinstance(step, frames.RunProcessor) else self._placed.plugin
                yield self._placed.policy.effect_of(step.effect), _or_never(limited.idle_timeout)

    def forget_history(self) -> None:
        """Called at a cursor, since no replay will begin before it."""
        self._handler.requests.clear()
        self._handler.uses.clear()
        self.can_be_replayed = True

    @contextmanager
    def all_waiting(self) -> Iterator[None]:
        """Stop the idle clock of the handler and of each open step, which may have its own."""
        with ExitStack() as stack:
            for caller in (self._handler, *self._open_steps):
                if caller.context is not None:
                    stack.enter_context(caller.context.waiting())
            yield

    def close(self) -> None:
        self._handler.end_waits()
        del self._on_change  # Breaks a reference cycle, so the attempt is freed at once.

    def _caller(self, within: int) -> Caller | None:
        """`None` for a step that the server has cancelled, before the worker knows of that."""
        caller = self._by_request_id.get(within) if within else self._handler
        return caller if caller and caller.context else None

    def _track(self, request: Request, what: RecordedRequest, nursery: trio.Nursery) -> None:
        caller = self._caller(request.within)
        if caller is None or caller.context is None:
            return
        use = (type(what), what.name)
        caller.uses[use] += 1
        tracked = caller.requests.get(key := (*use, caller.uses[use]))
        if tracked is None:
            if len(caller.requests) == _MOST_REMEMBERED:
                caller.requests.clear()
                self.can_be_replayed = False
            tracked = caller.requests[key] = TrackedRequest(what)
            nursery.start_soon(self._run, tracked, caller.context)
        tracked.request_id, self._by_request_id[request.id] = request.id, tracked
        self._on_change(tracked)

    async def _run(self, tracked: TrackedRequest, context: Context) -> None:
        try:
            with tracked.scope:
                tracked.answer = ValueOrError(await self._perform(tracked, context))
        except Exception as error:
            tracked.answer = ValueOrError(fault=Fault.of(error))
        finally:
            if tracked.answer is None:
                tracked.answer = ValueOrError(
                    fault=Fault.of(CallFailed("The step or wait was cut off"))
                )
                self.can_be_replayed = False
            tracked.requests.clear()
            self._on_change(tracked)

    async def _perform(self, tracked: TrackedRequest, context: Context) -> Json:
        match tracked.what:
            case frames.RunProcessor(name, effect, target, type_name, idle_timeout, message):
                plugin = self._placed.plugin
                processor = attrs.evolve(
                    plugin,
                    type=attrs.evolve(
                        plugin.type,
                        name=type_name,
                        category=Category.PROCESSOR,
                        target=lambda *_: target or "",
                    ),
                    room=None,
                    handler=partial(self._relay_outputs, tracked),
                    effect=effect,
                    idle_timeout=_or_never(idle_timeout),
                )
                return await context.run_processor(name, processor, message)
            case frames.Step(name, effect, target):
                return await context.step(
                    name, partial(self._await_worker, tracked), effect, target
                )
            case frames.CompareAndSwap(name, entry, expected, new):
                seen = encode_json(expected)
                return await context.update(
                    entry, lambda old: new if encode_json(old) == seen else old, name
                )
            case frames.Sleep(name, seconds):
                return await context.sleep(_or_never(seconds), name)
            case frames.WaitForSignal(name, question, timeout, subject):
                return await context.wait_for_signal(question, _or_never(timeout), subject, name)
            case frames.RunChild(name, workflow_id, payload, timeout):
                return await context.run_child(workflow_id, payload, _or_never(timeout), name)

    async def _relay_outputs(
        self, tracked: TrackedRequest, message: Message, options: Any, context: Context
    ) -> AsyncIterator[Json]:
        for result in msgspec.convert(await self._await_worker(tracked, context), list[Result]):
            yield result.unpacked()

    async def _await_worker(self, tracked: TrackedRequest, context: Context) -> Json:
        tracked.context = context
        self._open_steps.add(tracked)
        self._on_change(tracked)
        try:
            await tracked.step_ended.wait()
        finally:
            tracked.end_waits()
            tracked.context = None
            self._open_steps.remove(tracked)
        if tracked.step_result.fault is not None:
            raise tracked.step_result.fault.error()
        return tracked.step_result.value


def _or_never(seconds: float | None) -> float:
    return math.inf if seconds is None else seconds
