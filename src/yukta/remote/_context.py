"""A worker's side of `yukta.Context`. All that is recorded or shared is left to the server."""

import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from functools import partial
from typing import NamedTuple, TypeVar

import msgspec
import trio

from yukta.engine import SEVERAL, SharedResources, invoke, invoke_step, unroll
from yukta.model import (
    BadInput,
    Json,
    JsonObject,
    Message,
    Outcome,
    copy_json,
    encode_json,
    without_reserved_keys,
)
from yukta.plugin import Configured, Context, Effect, Entry, LogLevel, Output, Question, Signal
from yukta.settings import Settings

from . import _frames as frames
from ._channel import AttemptChannel
from ._frames import BeginStep, Notify, Result

CLEANUP_TIME = 5.0

Shared = TypeVar("Shared")


class WorkerResources(NamedTuple):
    """What all the attempts on a worker share."""

    shared: SharedResources
    threads: trio.CapacityLimiter


class RemoteContext:
    """The context of the handler or, given `step`, of one of its steps."""

    def __init__(
        self,
        channel: AttemptChannel,
        resources: WorkerResources,
        is_careful: bool,
        step: BeginStep | None = None,
    ) -> None:
        begin = channel.begin
        self.execution_id = begin.execution_id
        self.root_id = begin.root_id
        self.session_id = begin.session_id
        self.workflow_id = begin.workflow_id
        self.node_id = begin.node_id
        self.attempt = begin.attempt
        self.call_key = (step or begin).call_key
        self.project_path = begin.project_path
        self.settings = channel.server.settings
        self.cursor = None if step else begin.cursor
        self._channel = channel
        self._resources = resources
        self._is_careful = is_careful
        self._within = step.id if step else 0

    @property
    def start(self) -> JsonObject:
        return without_reserved_keys(self.start_payload)

    @property
    def start_payload(self) -> JsonObject:
        payload = self._channel.server.start_payload(self._channel.begin)
        return payload if self._is_careful else copy_json(payload)

    @property
    def state(self) -> JsonObject:
        if self._channel.begin.state is None:
            raise BadInput(
                "context.state needs a node that takes one message at a time: "
                "a concurrency of 1, and engine.placement.batch false"
            )
        return self._channel.begin.state

    def secret(self, name: str) -> str:
        return str(self._query(frames.GetSecret(name)))

    def conceal(self, value: str) -> None:
        self._notify(frames.Conceal(value))

    def log(self, text: str, level: LogLevel = "INFO", stream: str = "STDOUT") -> None:
        self._notify(frames.Log(str(text).encode(errors="replace").decode(), level, str(stream)))

    def report(self, metadata: JsonObject) -> None:
        self._notify(frames.Report(metadata))

    def report_doubt(self, reason: str) -> None:
        self._notify(frames.ReportDoubt(reason))

    def running_time(self) -> float:
        return time.monotonic() - self._channel.began

    def heartbeat(self) -> None:
        if not trio.lowlevel.in_trio_run():
            trio.from_thread.check_cancelled()
        self._notify(frames.Heartbeat())

    def count(self, meter: str, amount: float, **labels: str) -> None:
        self._notify(frames.Count(meter, amount, labels))

    def tally(self, name: str, **added: float) -> dict[str, float]:
        return dict(self._query(frames.Tally(name, added)))

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self._notify(frames.Waiting(begins=True))
        try:
            yield
        finally:
            self._notify(frames.Waiting(begins=False))

    @contextmanager
    def cleanup(self) -> Iterator[None]:
        channel = self._channel
        with trio.move_on_after(0 if channel.is_killed else CLEANUP_TIME, shield=True) as scope:
            channel.cleanup_scopes.add(scope)
            try:
                yield
            finally:
                channel.cleanup_scopes.remove(scope)

    async def shared(
        self, opener: Callable[[Settings], AbstractAsyncContextManager[Shared]]
    ) -> Shared:
        return await self._resources.shared.get(opener)

    async def step(
        self,
        name: str,
        call: Callable[[Context], Json],
        effect: Effect = "once",
        target: str | None = None,
    ) -> Json:
        work = partial(invoke_step, call, effect=effect, threads=self._resources.threads)
        return await self._run_step(frames.Step(name, effect, target), work)

    async def update(
        self, entry: Entry, change: Callable[[Json], Json], name: str = "update"
    ) -> Json:
        """`change` cannot be sent to the server, so this compares and swaps until it succeeds.

        Each swap is recorded, so a replay goes through the same values.
        """
        old = await self._request(frames.CompareAndSwap(name, entry, None, None))
        while True:
            found = await self._request(
                frames.CompareAndSwap(name, entry, old, change(copy_json(old)))
            )
            if encode_json(found) == encode_json(old):
                return old
            old = found

    async def run_processor(
        self, name: str, processor: Configured, message: Message
    ) -> list[Output]:
        threads, results = self._resources.threads, list[Result]()

        async def collect(some: list[Json]) -> None:
            results.extend(map(Result.of, some))
            await trio.lowlevel.checkpoint()

        async def call(context: Context) -> list[Result]:
            own_copy = Message(copy_json(message.payload), message.envelope, message.index)
            async with processor.room(context) if processor.room else nullcontext():
                result = await invoke(processor, (own_copy, processor.options, context), threads)
                if not isinstance(result, SEVERAL):
                    return [Result.of(result)]
                await unroll(processor, result, collect, threads)
            return results

        target_of = processor.type.target if processor.effect != "none" else None
        target = target_of and target_of(message, processor.options, self)
        request = frames.RunProcessor(
            name, processor.effect, target, processor.type.name, processor.idle_timeout, message
        )
        return msgspec.convert(await self._run_step(request, call), list[Output])

    async def sleep(self, seconds: float, name: str = "sleep") -> None:
        await self._request(frames.Sleep(name, seconds))

    async def wait_for_signal(
        self, question: Question, timeout: float, subject: Json = None, name: str = "signal"
    ) -> Signal | None:
        signal = await self._request(frames.WaitForSignal(name, question, timeout, subject))
        return signal and msgspec.convert(signal, Signal)

    async def run_child(
        self, workflow_id: str, payload: JsonObject, timeout: float, name: str = "child"
    ) -> Outcome:
        outcome = await self._request(frames.RunChild(name, workflow_id, payload, timeout))
        return msgspec.convert(outcome, Outcome)

    def _notify(self, what: frames.Notification) -> None:
        self._channel.server.send(Notify(self._channel.begin.number, self._within, what))

    def _query(self, what: frames.Query) -> Json:
        return self._channel.server.query(self._channel.begin.number, what)

    async def _request(self, what: frames.RecordedRequest) -> Json:
        return await self._channel.request(self._within, what)

    async def _run_step(
        self, what: frames.Step, work: Callable[[Context], Awaitable[Json]]
    ) -> Json:
        """`work` runs here once the server has stored the step's intent, and not in a replay."""

        async def body(step: BeginStep) -> Json:
            return await work(RemoteContext(self._channel, self._resources, self._is_careful, step))

        return await self._channel.request(self._within, what, body)
