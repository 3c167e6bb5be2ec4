"""One end of a connection. It batches outgoing frames, and drops a peer whose lease runs out."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Protocol, TypeVar

import trio

from yukta.model import now

from ._frames import (
    MAX_MESSAGE_BYTES,
    AttemptFrame,
    Disconnected,
    Frame,
    RenewLease,
    decode_frames,
    encode_frame,
)

_HANDSHAKE_TIMEOUT = 30.0
_MOST_UNSENT = 8 * 2**20

Handshake = TypeVar("Handshake")


class Transport(Protocol):
    """Carries whole messages, in order. Both methods raise `Disconnected`."""

    async def send(self, message: bytes) -> None: ...

    async def receive(self) -> bytes: ...


async def receive_handshake(transport: Transport, kind: type[Handshake]) -> Handshake:
    with trio.move_on_after(_HANDSHAKE_TIMEOUT):
        frames = decode_frames(await transport.receive())
        if len(frames) == 1 and isinstance(frames[0], kind):
            return frames[0]
    raise Disconnected(f"no {kind.__name__} came")


class Connection:
    """Any thread may send. Threads other than its own block while the send buffer is full."""

    def __init__(self, transport: Transport, lease: float, on_loss: Callable[[str], None]) -> None:
        self.lease_until = now() + lease
        self._wire = transport
        self._lease = lease
        self._on_loss = on_loss
        self._loop = trio.lowlevel.current_trio_token()
        self._thread = threading.get_ident()
        self._lock = threading.Condition()
        self._unsent = deque[bytes]()
        self._unsent_bytes = 0
        self._wakeup = trio.Event()
        self._is_closed = False
        self._scope = trio.CancelScope()

    def send(self, frame: Frame | AttemptFrame) -> None:
        self.send_line(encode_frame(frame))

    def send_line(self, line: bytes) -> None:
        is_own_thread = threading.get_ident() == self._thread
        with self._lock:
            while self._unsent_bytes > _MOST_UNSENT and not (is_own_thread or self._is_closed):
                self._lock.wait()
            if self._is_closed:
                return
            self._unsent.append(line)
            self._unsent_bytes += len(line)
            if len(self._unsent) > 1:
                return
            if is_own_thread:
                self._wake()
            else:
                self._loop.run_sync_soon(self._wake)

    async def run(self, on_frames: Callable[[list[Frame]], None]) -> None:
        """Read and write until the connection is dropped. A cancellation reports no loss."""
        try:
            with self._scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._renew)
                    nursery.start_soon(self._write)
                    await self._read(on_frames)
        finally:
            self._close()

    def drop(self, why: str) -> None:
        """Report the loss at once, since a write to a frozen peer can take long to fail."""
        if not self._is_closed:
            self._close()
            self._scope.cancel()
            self._on_loss(why)

    async def _read(self, on_frames: Callable[[list[Frame]], None]) -> None:
        try:
            with trio.move_on_after(self._lease) as lease:
                while True:
                    frames = decode_frames(await self._wire.receive())
                    lease.relative_deadline, self.lease_until = self._lease, now() + self._lease
                    on_frames([frame for frame in frames if not isinstance(frame, RenewLease)])
            self.drop(f"nothing was heard for the lease of {self._lease:g} s")
        except Disconnected as error:
            self.drop(str(error))

    async def _write(self) -> None:
        try:
            while True:
                await self._wakeup.wait()
                self._wakeup = trio.Event()
                while message := self._take_message():
                    await self._wire.send(message)
        except Disconnected as error:
            self.drop(str(error))

    async def _renew(self) -> None:
        while True:
            await trio.sleep(self._lease / 3)
            self.send(RenewLease())

    def _take_message(self) -> bytes:
        lines, size = [], 0
        with self._lock:
            while self._unsent and size + len(self._unsent[0]) <= MAX_MESSAGE_BYTES:
                lines.append(self._unsent.popleft())
                size += len(lines[-1])
            self._unsent_bytes -= size
            self._lock.notify_all()
        return b"".join(lines)

    def _wake(self) -> None:
        self._wakeup.set()

    def _close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._lock.notify_all()
