"""One end of a connection: frames go out together, and the other end must keep talking."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Protocol, TypeVar

import trio

from yukta.model import now

from ._frames import MAX_MESSAGE_BYTES, Disconnected, Frame, Renew, decode_frames, encode_frame

_GREETING_PATIENCE = 30.0
_MOST_UNSENT = 8 * 2**20

Greeting = TypeVar("Greeting")


class Wire(Protocol):
    """Carries whole messages, in order. Both methods raise `Disconnected`."""

    async def send(self, message: bytes) -> None: ...

    async def receive(self) -> bytes: ...


async def receive_greeting(wire: Wire, kind: type[Greeting]) -> Greeting:
    with trio.move_on_after(_GREETING_PATIENCE):
        frames = decode_frames(await wire.receive())
        if len(frames) == 1 and isinstance(frames[0], kind):
            return frames[0]
    raise Disconnected(f"no {kind.__name__} came")


class Link:
    """Any thread may post. One that is not the link's own waits while much is unsent."""

    def __init__(self, wire: Wire, lease: float, on_loss: Callable[[str], None]) -> None:
        self.lease_until = now() + lease
        self._wire = wire
        self._lease = lease
        self._on_loss = on_loss
        self._loop = trio.lowlevel.current_trio_token()
        self._thread = threading.get_ident()
        self._guard = threading.Condition()
        self._unsent = deque[bytes]()
        self._unsent_bytes = 0
        self._has_news = trio.Event()
        self._is_closed = False
        self._life = trio.CancelScope()

    def post(self, frame: Frame) -> None:
        self.post_line(encode_frame(frame))

    def post_line(self, line: bytes) -> None:
        is_at_home = threading.get_ident() == self._thread
        with self._guard:
            while self._unsent_bytes > _MOST_UNSENT and not (is_at_home or self._is_closed):
                self._guard.wait()
            if self._is_closed:
                return
            self._unsent.append(line)
            self._unsent_bytes += len(line)
            if len(self._unsent) > 1:
                return
            if is_at_home:
                self._wake()
            else:
                self._loop.run_sync_soon(self._wake)

    async def run(self, hear: Callable[[list[Frame]], None]) -> None:
        """Until the link is lost or dropped. A cancellation is not a loss."""
        try:
            with self._life:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._renew)
                    nursery.start_soon(self._write)
                    await self._read(hear)
        finally:
            self._close()

    def drop(self, why: str) -> None:
        """It tells of the loss at once, since a write to a frozen peer can take long to give up."""
        if not self._is_closed:
            self._close()
            self._life.cancel()
            self._on_loss(why)

    async def _read(self, hear: Callable[[list[Frame]], None]) -> None:
        try:
            with trio.move_on_after(self._lease) as lease:
                while True:
                    frames = decode_frames(await self._wire.receive())
                    lease.relative_deadline, self.lease_until = self._lease, now() + self._lease
                    hear([frame for frame in frames if not isinstance(frame, Renew)])
            self.drop(f"nothing was heard for the lease of {self._lease:g} s")
        except Disconnected as error:
            self.drop(str(error))

    async def _write(self) -> None:
        try:
            while True:
                await self._has_news.wait()
                self._has_news = trio.Event()
                while message := self._take():
                    await self._wire.send(message)
        except Disconnected as error:
            self.drop(str(error))

    async def _renew(self) -> None:
        while True:
            await trio.sleep(self._lease / 3)
            self.post(Renew())

    def _take(self) -> bytes:
        lines, size = [], 0
        with self._guard:
            while self._unsent and size + len(self._unsent[0]) <= MAX_MESSAGE_BYTES:
                lines.append(self._unsent.popleft())
                size += len(lines[-1])
            self._unsent_bytes -= size
            self._guard.notify_all()
        return b"".join(lines)

    def _wake(self) -> None:
        self._has_news.set()

    def _close(self) -> None:
        with self._guard:
            self._is_closed = True
            self._guard.notify_all()
