"""What each server keeps only in its memory, gathered from the others when someone asks."""

from typing import NamedTuple

import msgspec

from yukta.model import Json
from yukta.supervisors import Supervision, WatcherSummary

_HEARTBEATS = "heartbeats"
_WATCHERS = "watchers"
_COUNTS = ("applied", "rejected", "recorded", "rate_limited", "unread_events", "dropped_events")


class Beat(NamedTuple):
    """A node's last heartbeat on one server."""

    session_id: str
    workflow_id: str
    node_id: str
    execution_id: str
    time: float


class Tallies:
    """A server that does not answer soon is left out."""

    def __init__(self, supervision: Supervision) -> None:
        self._supervision = supervision
        self._peers = supervision.engine.peers
        self._peers.answerers[_HEARTBEATS] = self._own_heartbeats
        self._peers.answerers[_WATCHERS] = self._own_watchers

    async def heartbeats(self, workflow_id: str | None) -> list[Beat]:
        answers = await self._peers.ask_all(_HEARTBEATS, workflow_id)
        answers.append(await self._own_heartbeats(workflow_id))
        return [Beat(*row) for rows in answers for row in rows]

    async def watchers(self) -> list[WatcherSummary]:
        """This server's supervisors and reviewers, with their counts on all servers."""
        found = {(each.kind, each.id): each for each in self._supervision.summaries()}
        for answer in await self._peers.ask_all(_WATCHERS):
            for other in msgspec.convert(answer, list[WatcherSummary]):
                if own := found.get((other.kind, other.id)):
                    sums = {name: getattr(own, name) + getattr(other, name) for name in _COUNTS}
                    found[own.kind, own.id] = msgspec.structs.replace(own, **sums)
        return list(found.values())

    async def _own_heartbeats(self, workflow_id: Json) -> Json:
        beats = self._supervision.engine.heartbeats.items()
        return [[*key, *beat] for key, beat in beats if workflow_id in (None, key[1])]

    async def _own_watchers(self, _: Json) -> Json:
        return msgspec.to_builtins(self._supervision.summaries())
