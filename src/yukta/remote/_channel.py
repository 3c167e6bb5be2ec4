"""One attempt's conversation with the server, on a worker: its requests and its cancellation."""

import time
from collections.abc import Awaitable, Callable
from typing import TypeAlias

import trio

from yukta.model import Json

from ._frames import (
    BeginAttempt,
    BeginStep,
    CancelAttempt,
    CancelRequest,
    Fault,
    RecordedRequest,
    Reply,
    Request,
    Result,
    StepEnded,
    Yielded,
)
from ._server_proxy import ServerProxy

StepBody: TypeAlias = Callable[[BeginStep], Awaitable[Json]]


class _Pending:
    """A request that has yet to be answered."""

    def __init__(self) -> None:
        self.wakeup = trio.Event()
        self.begin_step: BeginStep | None = None
        self.reply: Reply | None = None
        self.scope = trio.CancelScope()  # Around a step's body, which an early reply cancels.


class AttemptChannel:
    """Shared by the handler and its steps, each of which has a context of its own."""

    def __init__(self, server: ServerProxy, begin: BeginAttempt) -> None:
        self.server = server
        self.begin = begin
        self.began = time.monotonic()
        self.handler_scope = trio.CancelScope()
        self.cleanup_scopes: set[trio.CancelScope] = set()
        self.is_killed = False
        self._pending: dict[int, _Pending] = {}
        self._undelivered = 0
        self._delivered = trio.lowlevel.ParkingLot()

    def receive(self, frame: BeginStep | Reply | CancelAttempt) -> None:
        if isinstance(frame, CancelAttempt):
            self.is_killed = self.handler_scope.cancel_called
            for scope in self.cleanup_scopes if self.is_killed else [self.handler_scope]:
                scope.cancel()
        elif pending := self._pending.get(frame.id):
            if isinstance(frame, BeginStep):
                pending.begin_step = frame
            else:
                pending.reply = frame
                pending.scope.cancel()
            pending.wakeup.set()

    async def request(
        self, within: int, what: RecordedRequest, body: StepBody | None = None
    ) -> Json:
        """Output that was yielded earlier is delivered first, so a long wait cannot delay it."""
        while self._undelivered:
            await self._delivered.park()
        return await self._exchange(within, what, body)

    async def send_output(self, results: list[Result]) -> None:
        """Returns once the results have left the node."""
        await self._exchange(0, Yielded(results))

    def count_yielded(self) -> None:
        self._undelivered += 1

    def count_delivered(self, count: int) -> None:
        self._undelivered = max(0, self._undelivered - count)
        self._delivered.unpark_all()

    async def _exchange(
        self, within: int, what: RecordedRequest | Yielded, body: StepBody | None = None
    ) -> Json:
        server, number = self.server, self.begin.number
        request_id, pending, failure = next(server.request_ids), _Pending(), None
        server.send(Request(number, within, request_id, what))
        self._pending[request_id] = pending
        try:
            while pending.reply is None:
                await pending.wakeup.wait()
                pending.wakeup = trio.Event()
                if body and pending.begin_step and not pending.reply:
                    with pending.scope:
                        failure = await self._run_step(pending.begin_step, body)
        finally:
            del self._pending[request_id]
            if pending.reply is None:
                server.send(CancelRequest(number, request_id))
        if failure is not None:
            raise failure  # Not the reply's copy, since the plugin may catch a class of its own.
        return pending.reply.unwrap()

    async def _run_step(self, step: BeginStep, body: StepBody) -> Exception | None:
        try:
            self.server.send(StepEnded(step.number, step.id, await body(step)))
        except Exception as error:
            self.server.send(StepEnded(step.number, step.id, fault=Fault.of(error)))
            return error
        return None
