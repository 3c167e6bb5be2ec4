"""The server's side of one attempt, on however many workers it takes.

When a worker is lost, the next one runs the handler from its start or its last cursor. It is given
the answers that the first was given, and what it yields again is left out.
"""

from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator

import trio
from msgspec import structs

from yukta.engine import shutdown_grace
from yukta.model import BadInput, CallFailed, InDoubt, Json, Message
from yukta.plugin import Context, Many

from . import _frames as frames
from ._borrowing import AttemptSlot
from ._frames import (
    AttemptEnded,
    AttemptFrame,
    BeginAttempt,
    BeginStep,
    CancelAttempt,
    Disconnected,
    Fault,
    Reply,
    Request,
    Yielded,
)
from ._placed_node import PlacedNode
from ._pools import Pools
from ._requests import RequestDispatcher, TrackedRequest
from ._slots import Host

_MOST_LOSSES = 5  # Or a message that crashes its worker would crash every worker in turn.
_INBOX_LIMIT = 10_000


class ServerAttempt:
    """Call `run` once the slot is granted, and `close` however the attempt ends."""

    _worker: Host
    _message: Message | None

    def __init__(
        self, placed: PlacedNode, pools: Pools, slot: AttemptSlot, context: Context
    ) -> None:
        self._placed = placed
        self._pools = pools
        self._slot = slot
        self._context = context
        self._number = 0  # Its number in frames while a worker runs it, and otherwise 0.
        self._losses = 0
        self._is_streaming = False
        self._inbox = deque[AttemptFrame | TrackedRequest | str]()  # Text is why a worker was lost.
        self._wakeup = trio.lowlevel.ParkingLot()
        self._requests = RequestDispatcher(placed, context, self._enqueue)
        self._cursor: Json = None
        self._emitted = 0  # Messages emitted since that cursor.
        self._repeats = 0  # How many of those the current worker has yet to yield again.
        slot.grace = self._grace

    async def run(self, message: Message | None) -> Json:
        self._message, self._cursor = message, self._context.cursor
        await self._begin()
        received = await self._next_output()
        return (
            self._result_of(received)
            if isinstance(received, AttemptEnded)
            else self._stream(received)
        )

    async def close(self) -> None:
        try:
            await self._cancel()
        finally:
            self._requests.close()
            self._slot.release()
            del self._slot.grace  # Breaks a reference cycle.

    def _grace(self, is_between_steps: bool) -> float:
        """How long a server that relays this attempt puts off its shutdown for it."""
        plugin, policy = self._placed.plugin, self._placed.policy
        calls = [(plugin.effect, plugin.idle_timeout), *self._requests.open_calls()]
        is_at_work = not (self._slot.is_suspended or is_between_steps)
        if not self._requests.can_be_replayed:
            calls.append(("once", 0))
        graces = (
            shutdown_grace(self._pools.settings, policy, effect, time_limit)
            for effect, time_limit in calls
            if effect == "once" or (effect == "repeatable" and is_at_work)
        )
        return max(graces, default=0)

    async def _stream(self, received: Request | AttemptEnded) -> AsyncIterator[Json]:
        while isinstance(received, Request):
            assert isinstance(received.what, Yielded)
            if received.what.results:
                self._slot.suspend()
                for result in self._without_repeats(
                    result.unpacked() for result in received.what.results
                ):
                    yield result
                await self._reacquire_slot()
            self._worker.connection.send(Reply(self._number, received.id))
            received = await self._next_output()
        self._result_of(received)

    def _result_of(self, ended: AttemptEnded) -> Json:
        if ended.fault is not None:
            raise ended.fault.error()
        if ended.state is not None and self._placed.concurrency == 1:
            self._context.state.clear()
            self._context.state.update(ended.state)
        if ended.seconds is not None:
            self._placed.note_duration(ended.seconds)
        return ended.outcome and ended.outcome.unpacked()

    async def _begin(self) -> None:
        placed, context = self._placed, self._context
        while (host := self._slot.host) is None or host.is_gone:
            with self._requests.all_waiting():
                await placed.acquire_slot(self._pools, self._slot, context)
        self._worker, number = host, host.number_for_attempt()
        begin = BeginAttempt(
            number,
            placed.digest,
            context.execution_id,
            context.root_id,
            context.session_id,
            context.workflow_id,
            context.node_id,
            context.attempt,
            context.call_key,
            context.project_path,
            self._message,
            self._cursor,
            context.state if placed.concurrency == 1 else None,
            placed.is_short,
        )
        self._worker.connection.send(begin)
        self._worker.listeners[number] = self._receive
        self._number, self._repeats = number, self._emitted

    async def _next_output(self) -> Request | AttemptEnded:
        """Serve the worker's requests until it yields new output, or the attempt ends."""
        async with trio.open_nursery() as nursery:
            while True:
                while not self._inbox:
                    await self._wakeup.park()
                match received := self._inbox.popleft():
                    case Request(what=Yielded(results)) if self._is_all_repeated(results):
                        self._worker.connection.send(Reply(self._number, received.id))
                    case AttemptEnded() | Request(what=Yielded()):
                        nursery.cancel_scope.cancel()
                        break
                    case str():
                        await self._fail_over(received)
                    case TrackedRequest():
                        await self._relay(received)
                    case _:
                        self._requests.dispatch(received, nursery)
        return received

    def _receive(self, received: AttemptFrame | str) -> None:
        """Notifications and queries are served here, so back-pressure cannot hold them up."""
        if len(self._inbox) > _INBOX_LIMIT and not isinstance(received, str):
            raise Disconnected("it asks for too much at once")
        try:
            if isinstance(received, frames.Notify):
                self._requests.notify(received)
            elif isinstance(received, Request) and isinstance(received.what, frames.Query):
                self._reply(self._requests.answer_query(received))
            else:
                self._enqueue(received)
        except Exception as error:  # On the server it would have been raised in the handler.
            self._enqueue(AttemptEnded(self._number, fault=Fault.of(error)))
        if isinstance(received, AttemptEnded | str):
            self._detach()

    def _enqueue(self, received: AttemptFrame | TrackedRequest | str) -> None:
        self._inbox.append(received)
        self._wakeup.unpark_all()

    async def _relay(self, tracked: TrackedRequest) -> None:
        """Tell the worker how a request has progressed, or free the slot while it waits."""
        if tracked.request_id is None or self._worker.is_gone:
            return
        if tracked.answer is not None:
            await self._reacquire_slot()
            self._reply(
                Reply(self._number, self._requests.pop_request_id(tracked), *tracked.answer)
            )
        elif tracked.context is not None and not tracked.has_begun:
            tracked.has_begun = True
            self._worker.connection.send(
                BeginStep(self._number, tracked.request_id, tracked.context.call_key)
            )
        elif isinstance(tracked.what, frames.Sleep | frames.WaitForSignal | frames.RunChild):
            self._slot.suspend()

    async def _fail_over(self, loss: str) -> None:
        """Move the attempt to another worker, or fail it if it cannot safely be repeated."""
        self._losses += 1
        if self._placed.plugin.effect == "once":
            raise InDoubt(f"{loss}. The call may or may not have happened")
        if not self._requests.can_be_replayed:
            raise CallFailed(f"{loss}. Only a retry can make this call again")
        if self._losses == _MOST_LOSSES:
            raise CallFailed(f"{loss}. This call has now lost {_MOST_LOSSES} workers")
        self._context.log(f"{loss}. The call goes to another", "WARN")
        self._requests.reset_for_new_worker(loss)
        await self._begin()

    async def _reacquire_slot(self) -> None:
        if not self._slot.reacquire_nowait():
            with self._requests.all_waiting():
                await self._slot.granted.wait()

    def _reply(self, reply: Reply) -> None:
        try:
            self._worker.connection.send(reply)
        except BadInput as error:
            self._worker.connection.send(Reply(reply.number, reply.id, fault=Fault.of(error)))

    def _is_all_repeated(self, results: list[frames.Result]) -> bool:
        """Whether all were emitted before. Skipping them here leaves open requests running."""
        size = sum(len(result.many.payloads) if result.many else 1 for result in results)
        has_cursor = any(result.many and result.many.cursor is not None for result in results)
        if size > self._repeats or has_cursor or not self._is_streaming:
            self._is_streaming = True
            return False
        self._repeats -= size
        return True

    def _without_repeats(self, results: Iterable[Json]) -> Iterator[Json]:
        for result in results:
            is_many = isinstance(result, Many)
            size = len(result.payloads) if is_many else 1
            repeated = min(size, self._repeats)
            self._repeats -= repeated
            self._emitted += size - repeated
            if is_many and not self._repeats:
                if result.cursor is not None:
                    self._cursor, self._emitted = result.cursor, 0
                    self._requests.forget_history()
                yield structs.replace(result, payloads=result.payloads[repeated:])
            elif not repeated and not is_many:
                yield result

    async def _cancel(self) -> None:
        """Cancel the handler, and give its clean-up as long as a local handler would get."""
        if not self._number:
            return
        try:
            self._worker.connection.send(CancelAttempt(self._number))
            with self._context.cleanup():
                while self._number and not self._worker.is_gone:
                    await self._wakeup.park()
        finally:
            if self._number:
                self._worker.connection.send(CancelAttempt(self._number))
                self._detach()

    def _detach(self) -> None:
        self._worker.listeners.pop(self._number, None)
        self._number = 0
