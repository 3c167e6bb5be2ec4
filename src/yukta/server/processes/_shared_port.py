"""One listening socket for all processes. A connection goes to the one that has fewest.

A socket for each, under `SO_REUSEPORT`, would spread them only by chance, and only on Linux. It
would also keep giving connections to a process that is frozen or cannot boot.
"""

import mmap
import select
import socket

import trio

_NOT_ACCEPTING = 2**62
_PAUSE = 0.001
_MOST_PAUSES = 50
_PAUSE_AFTER_ERROR = 0.1


class ConnectionCounts:
    """Each process's open connections, in memory that a fork keeps shared."""

    def __init__(self, processes: int) -> None:
        self._counts = memoryview(mmap.mmap(-1, 8 * processes)).cast("q")
        for index in range(processes):
            self.withdraw(index)

    def enter(self, index: int) -> None:
        self._counts[index] = 0

    def withdraw(self, index: int) -> None:
        """The others no longer leave connections to this process."""
        self._counts[index] = _NOT_ACCEPTING

    def add(self, index: int, change: int) -> None:
        self._counts[index] += change

    def has_fewest(self, index: int) -> bool:
        return self._counts[index] <= min(self._counts)


class SharedListener(trio.abc.Listener[trio.SocketStream]):
    """It counts each connection that it accepts. Whoever closes one takes it off the count."""

    def __init__(self, shared: socket.socket, counts: ConnectionCounts, index: int) -> None:
        self._socket = shared
        self._counts = counts
        self._index = index
        self._pauses = 0

    async def accept(self) -> trio.SocketStream:
        while True:
            await self._wait_for_turn()
            try:
                connection, _ = self._socket.accept()
            except (BlockingIOError, ConnectionError):  # Another took it, or its client left.
                continue
            except OSError:  # Out of files or memory, which a closing connection will mend.
                await trio.sleep(_PAUSE_AFTER_ERROR)
            else:
                self._counts.add(self._index, 1)
                return trio.SocketStream(trio.socket.from_stdlib_socket(connection))

    async def aclose(self) -> None:
        self._counts.withdraw(self._index)
        self._socket.close()
        await trio.lowlevel.checkpoint()

    async def _wait_for_turn(self) -> None:
        """If the process with fewest is too busy to accept, this one takes all that wait."""
        await trio.lowlevel.checkpoint()
        while True:
            if not select.select([self._socket], [], [], 0)[0]:
                self._pauses = 0
                await trio.lowlevel.wait_readable(self._socket)
            if self._counts.has_fewest(self._index):
                self._pauses = 0
                return
            if self._pauses == _MOST_PAUSES:
                return
            self._pauses += 1
            await trio.sleep(_PAUSE)
