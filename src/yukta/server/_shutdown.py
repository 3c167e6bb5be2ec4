"""What SIGTERM and SIGINT do to a server, from the first moment of its boot."""

import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

import trio

from yukta.engine import unwrap_group

from ._systemd import keep_extending_stop_timeout, notify
from .processes import Child


class Shutdown:
    """The first signal asks for a shutdown that lets calls land. The second waits for nothing.

    A parent's signals are counted apart, since one Ctrl-C reaches both it and its children.
    """

    def __init__(self, child: Child | None = None) -> None:
        self._child = child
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
                    nursery.start_soon(self._obey, partial(anext, signals), nursery)
                    if self._child is not None:
                        nursery.start_soon(self._obey, self._child.next_stop, nursery)
                        nursery.start_soon(self._child.beat_forever)
                    with self._scope:
                        yield
                    nursery.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            error = unwrap_group(group)
        else:
            return
        raise error  # Out here, so that the group does not become its context.

    async def _obey(
        self, next_signal: Callable[[], Awaitable[object]], nursery: trio.Nursery
    ) -> None:
        await next_signal()
        self.asked.set()
        notify("STOPPING=1")
        nursery.start_soon(keep_extending_stop_timeout)
        if self._may_have_calls:
            await next_signal()
        self.finish()
