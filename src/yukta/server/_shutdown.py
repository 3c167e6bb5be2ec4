"""What SIGTERM and SIGINT do to a server, from the first moment of its boot."""

import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from yukta.engine import unwrap_group

from ._systemd import extend_stop_timeout, notify


class Shutdown:
    """The first signal asks for a shutdown that lets calls land. The second waits for nothing."""

    def __init__(self) -> None:
        self.asked = trio.Event()
        self._scope = trio.CancelScope()
        self._may_have_calls = False

    def protect_calls(self) -> None:
        """Until now, as while the store is being opened, the first signal ends the boot."""
        self._may_have_calls = True

    def finish(self) -> None:
        self._scope.cancel()

    @asynccontextmanager
    async def on_signals(self) -> AsyncIterator[None]:
        try:
            with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._obey, signals, nursery)
                    with self._scope:
                        yield
                    nursery.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            error = unwrap_group(group)
        else:
            return
        raise error  # Out here, so that the group does not become its context.

    async def _obey(self, signals: AsyncIterator[int], nursery: trio.Nursery) -> None:
        await anext(signals)
        self.asked.set()
        notify("STOPPING=1")
        nursery.start_soon(extend_stop_timeout)
        if self._may_have_calls:
            await anext(signals)
        self.finish()
