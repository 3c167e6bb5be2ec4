"""The input and output of a `stream_processor`."""

from collections.abc import AsyncIterator, MutableMapping
from typing import Protocol

from yukta.model import Json, Message


class Stream(Protocol):
    """The whole input of a node with state.

    What is emitted, `context.state` and the position in the input are saved together, between
    two messages. After a crash the function starts again with that state, at that position.
    """

    @property
    def shelf(self) -> MutableMapping[str, Json]:
        """State that may grow large: only the entries that were set or deleted are saved."""

    def __aiter__(self) -> AsyncIterator[Message]: ...

    async def receive(self, until: float | None = None) -> Message | None:
        """The next message, or `None` at the wall time `until`. Raises `EOFError` at the end.

        When the input ends in failure the function is cancelled instead.
        """

    def emit(self, result: Json, source: Message | None = None) -> None:
        """Send a payload or an `Output` on: as `source` transformed, or else as a new message."""
