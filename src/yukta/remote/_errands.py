"""What a worker asks of an attempt's real context, and the answers that its successor will need."""

import math
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import attrs
import msgspec
import trio

from yukta.model import CallFailed, InDoubt, Json, Message, encode_json
from yukta.plugin import Category, Context

from . import _frames as frames
from ._frames import (
    About,
    Disconnected,
    Errand,
    Fault,
    Left,
    Note,
    Reply,
    Request,
    Result,
    Withdraw,
)

if TYPE_CHECKING:
    from ._placed import Placed

_MOST_REMEMBERED = 10_000


class Outcome(NamedTuple):
    value: Json = None
    fault: Fault | None = None


class Place:
    """Where a worker's code stands: in the handler, or in one of its steps."""

    def __init__(self, context: Context | None) -> None:
        self.context = context
        self.jobs: dict[tuple[type, str, int], Job] = {}
        self.uses = Counter[tuple[type, str]]()
        self.waits: list[AbstractContextManager[object]] = []

    def end_waits(self, most: int | None = None) -> None:
        for wait in self.waits[:most]:
            wait.__exit__(None, None, None)
        del self.waits[:most]


class Job(Place):
    """An errand, from when it is first asked for. A step has a `context` while it is open."""

    def __init__(self, errand: Errand) -> None:
        super().__init__(None)
        self.errand = errand
        self.asked_as: int | None = None  # By the present worker.
        self.is_entered = False
        self.answer: Outcome | None = None
        self.scope = trio.CancelScope()
        self.left = trio.Event()
        self.left_with = Outcome()

    def leave(self, outcome: Outcome) -> None:
        if not self.left.is_set():
            self.left_with = outcome
            self.left.set()


class Errands:
    """A job outlives its worker: a wait stays open and a child runs on until the next comes."""

    def __init__(self, placed: "Placed", context: Context, notify: Callable[[Job], None]) -> None:
        self.can_be_replayed = True
        self._placed = placed
        self._notify = notify
        self._context = context
        self._handler = Place(context)
        self._asked: dict[int, Job] = {}
        self._working: set[Job] = set()

    def remark(self, note: Note) -> None:
        place = self._place(note.within) or self._handler
        context = place.context or self._context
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
            case frames.Waiting(True) if self._place(note.within):
                place.waits.append(context.waiting())
                place.waits[-1].__enter__()
            case frames.Waiting(False) if self._place(note.within):
                place.end_waits(1)

    def look_up(self, request: Request) -> Reply:
        value: Json = self._placed.definition
        try:
            match request.what:
                case frames.StartPayload():
                    value = self._context.start_payload
                case frames.Tally(name, added):
                    value = self._context.tally(name, **added)
                case frames.Secret(name):
                    self._placed.require_may_read(name)
                    value = self._context.secret(name)
        except Exception as error:
            return Reply(request.number, request.id, fault=Fault.of(error))
        return Reply(request.number, request.id, value)

    def take(self, frame: About, nursery: trio.Nursery) -> None:
        if isinstance(frame, Request) and isinstance(frame.what, Errand):
            self._ask(frame, frame.what, nursery)
        elif not isinstance(frame, Left | Withdraw):
            raise Disconnected(f"The worker sent a {type(frame).__name__} out of turn")
        elif (job := self._asked.get(frame.id)) and isinstance(frame, Left):
            job.leave(Outcome(frame.value, frame.fault))
        elif job:
            job.scope.cancel()

    def forget(self, job: Job) -> int:
        """The id under which its answer is to be sent."""
        request_id, job.asked_as = job.asked_as, None
        assert request_id is not None
        del self._asked[request_id]
        return request_id

    def start_over(self, loss: str) -> None:
        """For a new worker. It may enter the steps that the last was in, but for `once` steps."""
        for job in self._working:
            assert isinstance(job.errand, frames.Step)
            if job.is_entered and self._placed.policy.effect_of(job.errand.effect) == "once":
                doubt = InDoubt(f"{loss}. The call may or may not have happened")
                job.leave(Outcome(fault=Fault.of(doubt)))
            job.is_entered = job.left.is_set()
        for place in (self._handler, *self._working):
            place.end_waits()
            place.uses.clear()
        for job in list(self._asked.values()):
            self.forget(job)

    def start_afresh(self) -> None:
        """At a cursor, since no worker will go back beyond it."""
        self._handler.jobs.clear()
        self._handler.uses.clear()
        self.can_be_replayed = True

    @contextmanager
    def all_waiting(self) -> Iterator[None]:
        """A round has an idle clock of its own."""
        with ExitStack() as stack:
            for place in (self._handler, *self._working):
                if place.context is not None:
                    stack.enter_context(place.context.waiting())
            yield

    def close(self) -> None:
        self._handler.end_waits()
        del self._notify  # It points back to the attempt, which would wait for the collector.

    def _place(self, within: int) -> Place | None:
        """`None` for a step that has been cut off here, and has yet to hear of it."""
        place = self._asked.get(within) if within else self._handler
        return place if place and place.context else None

    def _ask(self, request: Request, errand: Errand, nursery: trio.Nursery) -> None:
        place = self._place(request.within)
        if place is None or place.context is None:
            return
        use = (type(errand), errand.name)
        place.uses[use] += 1
        job = place.jobs.get(key := (*use, place.uses[use]))
        if job is None:
            if len(place.jobs) == _MOST_REMEMBERED:
                place.jobs.clear()
                self.can_be_replayed = False
            job = place.jobs[key] = Job(errand)
            nursery.start_soon(self._run, job, place.context)
        job.asked_as, self._asked[request.id] = request.id, job
        self._notify(job)

    async def _run(self, job: Job, context: Context) -> None:
        try:
            with job.scope:
                job.answer = Outcome(await self._do(job, context))
        except Exception as error:
            job.answer = Outcome(fault=Fault.of(error))
        finally:
            if job.answer is None:
                job.answer = Outcome(fault=Fault.of(CallFailed("The step or wait was cut off")))
                self.can_be_replayed = False
            job.jobs.clear()
            self._notify(job)

    async def _do(self, job: Job, context: Context) -> Json:
        match job.errand:
            case frames.Round(name, effect, target, type_name, idle_timeout, message):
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
                    handler=partial(self._play, job),
                    effect=effect,
                    idle_timeout=_or_never(idle_timeout),
                )
                return await context.run_processor(name, processor, message)
            case frames.Step(name, effect, target):
                return await context.step(name, partial(self._await_worker, job), effect, target)
            case frames.Swap(name, entry, expected, new):
                seen = encode_json(expected)
                return await context.update(
                    entry, lambda old: new if encode_json(old) == seen else old, name
                )
            case frames.Sleep(name, seconds):
                return await context.sleep(_or_never(seconds), name)
            case frames.Wait(name, question, timeout, subject):
                return await context.wait_for_signal(question, _or_never(timeout), subject, name)
            case frames.Child(name, workflow_id, payload, timeout):
                return await context.run_child(workflow_id, payload, _or_never(timeout), name)

    async def _play(
        self, job: Job, message: Message, options: Any, context: Context
    ) -> AsyncIterator[Json]:
        for result in msgspec.convert(await self._await_worker(job, context), list[Result]):
            yield result.unpacked()

    async def _await_worker(self, job: Job, context: Context) -> Json:
        job.context = context
        self._working.add(job)
        self._notify(job)
        try:
            await job.left.wait()
        finally:
            job.end_waits()
            job.context = None
            self._working.remove(job)
        if job.left_with.fault is not None:
            raise job.left_with.fault.error()
        return job.left_with.value


def _or_never(seconds: float | None) -> float:
    return math.inf if seconds is None else seconds
