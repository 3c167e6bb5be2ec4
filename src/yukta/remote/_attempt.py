"""The server's side of one attempt, on however many workers it takes.

When a worker is lost, the next one runs the handler from its start or its last cursor. It is given
the answers that the first was given, and what it yields again is left out.
"""

from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator
from itertools import count
from typing import TYPE_CHECKING

import trio
from msgspec import structs

from yukta.model import BadInput, CallFailed, InDoubt, Json, Message
from yukta.plugin import Context, Many

from . import _frames as frames
from ._errands import Errands, Job
from ._frames import (
    About,
    Begin,
    Cancel,
    Disconnected,
    Ended,
    Enter,
    Fault,
    Reply,
    Request,
    Yielded,
)
from ._pools import Pools
from ._seats import Host, Seat

if TYPE_CHECKING:
    from ._placed import Placed

_MOST_LOSSES = 5  # Or a message that kills whoever takes it would go round for ever.
_MOST_UNREAD = 10_000

_numbers = count(1)


class Attempt:
    """It has a seat before it is made, and is closed whatever came of it."""

    _host: Host
    _message: Message | None

    def __init__(self, placed: "Placed", pools: Pools, seat: Seat, context: Context) -> None:
        self._placed = placed
        self._pools = pools
        self._seat = seat
        self._context = context
        self._number = 0  # While a worker has it.
        self._losses = 0
        self._is_streaming = False
        self._unread = deque[About | Job | str]()
        self._has_news = trio.lowlevel.ParkingLot()
        self._errands = Errands(placed, context, self._notice)
        self._cursor: Json = None
        self._made = 0  # Messages since that cursor.
        self._repeats = 0  # How many of those the present worker has still to make again.

    async def make(self, message: Message | None) -> Json:
        self._message, self._cursor = message, self._context.cursor
        await self._begin()
        heard = await self._advance()
        return self._conclude(heard) if isinstance(heard, Ended) else self._stream(heard)

    async def close(self) -> None:
        try:
            await self._cancel()
        finally:
            self._errands.close()
            self._seat.leave()

    async def _stream(self, heard: Request | Ended) -> AsyncIterator[Json]:
        while isinstance(heard, Request):
            assert isinstance(heard.what, Yielded)
            if heard.what.results:
                self._seat.lend()
                for result in self._unseen(result.unpacked() for result in heard.what.results):
                    yield result
                await self._sit_again()
            self._host.link.post(Reply(self._number, heard.id))
            heard = await self._advance()
        self._conclude(heard)

    def _conclude(self, ended: Ended) -> Json:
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
        while self._seat.host is None or self._seat.host.is_gone:
            with self._errands.all_waiting():
                await placed.find_seat(self._pools, self._seat, context)
        self._host, number = self._seat.host, next(_numbers)
        begin = Begin(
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
            placed.is_brief,
        )
        self._host.link.post(begin)
        self._host.listeners[number] = self._hear
        self._number, self._repeats = number, self._made

    async def _advance(self) -> Request | Ended:
        """See to the worker's errands until it has output that is new, or has ended."""
        async with trio.open_nursery() as nursery:
            while True:
                while not self._unread:
                    await self._has_news.park()
                match heard := self._unread.popleft():
                    case Request(what=Yielded(results)) if self._is_all_repeated(results):
                        self._host.link.post(Reply(self._number, heard.id))
                    case Ended() | Request(what=Yielded()):
                        nursery.cancel_scope.cancel()
                        break
                    case str():
                        await self._move(heard)
                    case Job():
                        await self._follow(heard)
                    case _:
                        self._errands.take(heard, nursery)
        return heard

    def _hear(self, heard: About | str) -> None:
        """What can be answered at once is, even while the attempt's output is held up."""
        if len(self._unread) > _MOST_UNREAD and not isinstance(heard, str):
            raise Disconnected("it asks for too much at once")
        try:
            if isinstance(heard, frames.Note):
                self._errands.remark(heard)
            elif isinstance(heard, Request) and isinstance(heard.what, frames.Query):
                self._reply(self._errands.look_up(heard))
            else:
                self._notice(heard)
        except Exception as error:  # On the server it would have been raised in the handler.
            self._notice(Ended(self._number, fault=Fault.of(error)))
        if isinstance(heard, Ended | str):
            self._let_go()

    def _notice(self, heard: About | Job | str) -> None:
        self._unread.append(heard)
        self._has_news.unpark_all()

    async def _follow(self, job: Job) -> None:
        if job.asked_as is None or self._host.is_gone:
            return
        if job.answer is not None:
            await self._sit_again()
            self._reply(Reply(self._number, self._errands.forget(job), *job.answer))
        elif job.context is not None and not job.is_entered:
            job.is_entered = True
            self._host.link.post(Enter(self._number, job.asked_as, job.context.call_key))
        elif isinstance(job.errand, frames.Sleep | frames.Wait | frames.Child):
            self._seat.lend()

    async def _move(self, loss: str) -> None:
        self._losses += 1
        if self._placed.plugin.effect == "once":
            raise InDoubt(f"{loss}. The call may or may not have happened")
        if not self._errands.can_be_replayed:
            raise CallFailed(f"{loss}. Only a retry can make this call again")
        if self._losses == _MOST_LOSSES:
            raise CallFailed(f"{loss}. This call has now lost {_MOST_LOSSES} workers")
        self._context.log(f"{loss}. The call goes to another", "WARN")
        self._errands.start_over(loss)
        await self._begin()

    async def _sit_again(self) -> None:
        if not self._seat.ask_again():
            with self._errands.all_waiting():
                await self._seat.granted.wait()

    def _reply(self, reply: Reply) -> None:
        try:
            self._host.link.post(reply)
        except BadInput as error:
            self._host.link.post(Reply(reply.number, reply.id, fault=Fault.of(error)))

    def _is_all_repeated(self, results: list[frames.Result]) -> bool:
        """If so, they are counted off here, which leaves the errands that are open undisturbed."""
        size = sum(len(result.many.payloads) if result.many else 1 for result in results)
        has_cursor = any(result.many and result.many.cursor is not None for result in results)
        if size > self._repeats or has_cursor or not self._is_streaming:
            self._is_streaming = True
            return False
        self._repeats -= size
        return True

    def _unseen(self, results: Iterable[Json]) -> Iterator[Json]:
        for result in results:
            is_many = isinstance(result, Many)
            size = len(result.payloads) if is_many else 1
            repeated = min(size, self._repeats)
            self._repeats -= repeated
            self._made += size - repeated
            if is_many and not self._repeats:
                if result.cursor is not None:
                    self._cursor, self._made = result.cursor, 0
                    self._errands.start_afresh()
                yield structs.replace(result, payloads=result.payloads[repeated:])
            elif not repeated and not is_many:
                yield result

    async def _cancel(self) -> None:
        """Wait for the worker's clean-up, as for one that is done here."""
        if not self._number:
            return
        try:
            self._host.link.post(Cancel(self._number))
            with self._context.cleanup():
                while self._number and not self._host.is_gone:
                    await self._has_news.park()
        finally:
            if self._number:
                self._host.link.post(Cancel(self._number))
                self._let_go()

    def _let_go(self) -> None:
        self._host.listeners.pop(self._number, None)
        self._number = 0
