"""Takes a request for a run to the server that has it."""

from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

import msgspec
import trio

from yukta import commands
from yukta.commands import Command
from yukta.model import Json, Unavailable, copy_json
from yukta.peers import NotReached, Peers
from yukta.store import Store

from ._waker import Elsewhere

Answer = TypeVar("Answer")

_LEASES_OF_PATIENCE = 2  # By then an owner that cannot be reached has been removed, if it is gone.


class Forwarded(Generic[Answer]):
    """`handle` acts on a run in this process, or raises `Elsewhere`."""

    def __init__(
        self,
        peers: Peers,
        store: Store,
        topic: str,
        handle: Callable[[str, Command, str | None], Awaitable[Answer]],
        answer_type: type[Answer],
    ) -> None:
        self._peers, self._topic, self._handle, self._answer_type = (
            peers,
            topic,
            handle,
            answer_type,
        )
        self._store = store
        peers.answerers[topic] = self._answer

    async def __call__(self, execution_id: str, command: Command, actor: str | None) -> Answer:
        """It is sent again only while it is certain that nobody has acted on it."""
        members = self._store.members
        ends = trio.current_time() + _LEASES_OF_PATIENCE * members.lease
        while True:
            try:
                return await self._handle(execution_id, command, actor)
            except Elsewhere as elsewhere:
                owner, refusal = members.find(elsewhere.epoch), Unavailable(str(elsewhere))
            if owner is not None:
                body = [execution_id, type(command).__name__, copy_json(command), actor]
                try:
                    answer = await self._peers.ask(owner, self._topic, body)
                    return msgspec.convert(answer, self._answer_type)
                except NotReached as error:
                    refusal = error
            if trio.current_time() > ends:
                raise refusal
            await members.next_look()

    async def _answer(self, body: Json) -> Json:
        execution_id, name, fields, actor = body
        try:
            return await self._handle(
                execution_id, msgspec.convert(fields, vars(commands)[name]), actor
            )
        except Elsewhere as elsewhere:
            raise NotReached("The run keeps moving between servers; try again") from elsewhere
        finally:
            await self._store.confirm()
