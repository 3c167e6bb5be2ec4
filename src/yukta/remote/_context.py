"""A worker's side of `yukta.Context`. All that is recorded or shared is left to the server."""

from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import msgspec
import trio

from yukta.engine import SEVERAL, invoke, invoke_step, unroll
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
from ._frames import Note, Result

if TYPE_CHECKING:
    from ._task import Task

CLEANUP_TIME = 5.0

Shared = TypeVar("Shared")


class RemoteContext:
    """Serves the handler, or the step that was asked for as `within`."""

    def __init__(self, task: "Task", within: int, call_key: str) -> None:
        begin = task.begin
        self.execution_id = begin.execution_id
        self.root_id = begin.root_id
        self.session_id = begin.session_id
        self.workflow_id = begin.workflow_id
        self.node_id = begin.node_id
        self.attempt = begin.attempt
        self.call_key = call_key
        self.project_path = begin.project_path
        self.settings = task.executor.settings
        self.cursor = None if within else begin.cursor
        self._task = task
        self._within = within

    @property
    def start(self) -> JsonObject:
        return without_reserved_keys(self.start_payload)

    @property
    def start_payload(self) -> JsonObject:
        payload = self._task.executor.start_payload(self._task.begin)
        return payload if self._task.is_careful else copy_json(payload)

    @property
    def state(self) -> JsonObject:
        if self._task.begin.state is None:
            raise BadInput(
                "context.state needs a node that takes one message at a time: "
                "a concurrency of 1, and engine.placement.batch false"
            )
        return self._task.begin.state

    def secret(self, name: str) -> str:
        return str(self._look_up(frames.Secret(name)))

    def conceal(self, value: str) -> None:
        self._tell(frames.Conceal(value))

    def log(self, text: str, level: LogLevel = "INFO", stream: str = "STDOUT") -> None:
        self._tell(frames.Log(str(text).encode(errors="replace").decode(), level, str(stream)))

    def report(self, metadata: JsonObject) -> None:
        self._tell(frames.Report(metadata))

    def report_doubt(self, reason: str) -> None:
        self._tell(frames.ReportDoubt(reason))

    def heartbeat(self) -> None:
        if not trio.lowlevel.in_trio_run():
            trio.from_thread.check_cancelled()
        self._tell(frames.Heartbeat())

    def count(self, meter: str, amount: float, **labels: str) -> None:
        self._tell(frames.Count(meter, amount, labels))

    def tally(self, name: str, **added: float) -> dict[str, float]:
        return dict(self._look_up(frames.Tally(name, added)))

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self._tell(frames.Waiting(begins=True))
        try:
            yield
        finally:
            self._tell(frames.Waiting(begins=False))

    @contextmanager
    def cleanup(self) -> Iterator[None]:
        task = self._task
        with trio.move_on_after(0 if task.is_killed else CLEANUP_TIME, shield=True) as scope:
            task.cleanups.add(scope)
            try:
                yield
            finally:
                task.cleanups.remove(scope)

    async def shared(
        self, opener: Callable[[Settings], AbstractAsyncContextManager[Shared]]
    ) -> Shared:
        return await self._task.executor.shared.get(opener)

    async def step(
        self,
        name: str,
        call: Callable[[Context], Json],
        effect: Effect = "once",
        target: str | None = None,
    ) -> Json:
        work = partial(invoke_step, call, effect=effect, threads=self._task.executor.threads)
        return await self._task.ask(self._within, frames.Step(name, effect, target), work)

    async def update(
        self, entry: Entry, change: Callable[[Json], Json], name: str = "update"
    ) -> Json:
        """`change` cannot travel, so this compares and swaps. A replay makes the same guesses."""
        old = await self._ask(frames.Swap(name, entry, None, None))
        while True:
            found = await self._ask(frames.Swap(name, entry, old, change(copy_json(old))))
            if encode_json(found) == encode_json(old):
                return old
            old = found

    async def run_processor(
        self, name: str, processor: Configured, message: Message
    ) -> list[Output]:
        threads, results = self._task.executor.threads, list[Result]()

        async def collect(some: list[Json]) -> None:
            results.extend(map(Result.of, some))
            await trio.lowlevel.checkpoint()

        async def play(context: Context) -> list[Result]:
            lent = Message(copy_json(message.payload), message.envelope, message.index)
            async with processor.room(context) if processor.room else nullcontext():
                result = await invoke(processor, (lent, processor.options, context), threads)
                if not isinstance(result, SEVERAL):
                    return [Result.of(result)]
                await unroll(processor, result, collect, threads)
            return results

        aim = processor.type.target if processor.effect != "none" else None
        target = aim and aim(message, processor.options, self)
        round_ = frames.Round(
            name, processor.effect, target, processor.type.name, processor.idle_timeout, message
        )
        return msgspec.convert(await self._task.ask(self._within, round_, play), list[Output])

    async def sleep(self, seconds: float, name: str = "sleep") -> None:
        await self._ask(frames.Sleep(name, seconds))

    async def wait_for_signal(
        self, question: Question, timeout: float, subject: Json = None, name: str = "signal"
    ) -> Signal | None:
        signal = await self._ask(frames.Wait(name, question, timeout, subject))
        return signal and msgspec.convert(signal, Signal)

    async def run_child(
        self, workflow_id: str, payload: JsonObject, timeout: float, name: str = "child"
    ) -> Outcome:
        outcome = await self._ask(frames.Child(name, workflow_id, payload, timeout))
        return msgspec.convert(outcome, Outcome)

    def _tell(self, remark: frames.Remark) -> None:
        self._task.executor.post(Note(self._task.begin.number, self._within, remark))

    def _look_up(self, query: frames.Query) -> Json:
        return self._task.executor.ask_now(self._task.begin.number, query)

    async def _ask(self, errand: frames.Errand) -> Json:
        return await self._task.ask(self._within, errand)
