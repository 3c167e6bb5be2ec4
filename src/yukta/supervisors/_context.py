"""A supervisor at work: its commands, their limit, and the echoes that it is spared."""

import logging
import math
from collections import Counter, deque
from contextlib import suppress
from typing import NoReturn

import trio
from cachetools import LRUCache

from yukta import commands
from yukta.commands import Command
from yukta.engine import Engine
from yukta.model import Refusal, Status, now
from yukta.store import AuditEntry, RunFilter

from ._events import ControlOutcome, FeedEvent, LogLine, NodeStatusChanged
from ._feed import Subscription
from ._plugins import Supervisor

_RESTART_DELAY = 1.0
_BETWEEN_WARNINGS = 60.0
_TARGETS_REMEMBERED = 10_000
_RESTARTS = (commands.Restart, commands.RestartFromNode)
_STOPS_A_RUN = (commands.StopWorkflow, *_RESTARTS)

log = logging.getLogger("yukta.supervisors")


class SupervisorContext:
    """What a supervisor is given beside each event. `history` reads any run."""

    def __init__(self, supervisor: Supervisor, engine: Engine, outcomes: Counter[str]) -> None:
        settings = engine.settings.supervisor
        self.supervisor = supervisor
        self.history = engine.history
        self.audit = engine.store.audit
        self.dry_run = supervisor.dry_run or settings.dry_run
        self.limit = supervisor.max_commands_per_second or settings.max_commands_per_second
        self._outcomes = outcomes
        self._engine = engine
        self._sent_at = deque[float](maxlen=self.limit)
        self._echoes = _Echoes(engine)
        self._warned_at: dict[str, float] = {}

    async def send(self, execution_id: str, command: Command) -> str | None:
        """Returns the run acted on, or the new one; `None` if the command was not applied."""
        if not isinstance(command, Command):
            raise TypeError(f"A supervisor answers with one of yukta.commands, not {command!r}")
        name, time = self.supervisor.id, trio.current_time()
        if len(self._sent_at) == self.limit and time - self._sent_at[0] < 1:
            self._count_loss(
                "rate_limited",
                f"sends over {self.limit} commands a second, and the rest are dropped",
            )
            return None
        self._sent_at.append(time)
        if self.dry_run:
            self._record(execution_id, command)
            return None
        if isinstance(command, _RESTARTS):
            await self._announce_restart(execution_id, command)
        stopped = await self._echoes.stopped_by(execution_id, command)
        try:
            result = await self._engine.command(execution_id, command, name)
        except Refusal as refusal:
            self._outcomes["rejected"] += 1
            log.info("Supervisor %s: %s was refused: %s", name, command.audit_name, refusal)
            return None
        self._outcomes["applied"] += 1
        self._echoes.expect(stopped, started=None if result.id == execution_id else result.id)
        return result.id

    async def follow(self, subscription: Subscription) -> NoReturn:
        while True:
            event = await anext(subscription)
            if self._is_own_doing(event):
                continue
            try:
                answer = await self.supervisor.call(event, self)
                for command in [answer] if isinstance(answer, Command) else answer or ():
                    await self.send(event.execution_id, command)
            except (Exception, SystemExit):
                log.exception("Supervisor %s crashed, and starts again", self.supervisor.id)
                await trio.sleep(_RESTART_DELAY)

    def miss_event(self) -> None:
        self._count_loss("dropped_events", "has fallen too far behind, and misses events")

    async def _announce_restart(self, execution_id: str, command: Command) -> None:
        with suppress(Refusal):  # The command itself is refused next, and that is audited.
            calls = await self._engine.dry_run(execution_id, command)
            if calls.repeated:
                text = "Supervisor %s asks to restart %s. Calls that this repeats: %d"
                log.warning(text, self.supervisor.id, execution_id, calls.repeated)

    def _count_loss(self, outcome: str, what: str) -> None:
        self._outcomes[outcome] += 1
        if trio.current_time() - self._warned_at.get(outcome, -math.inf) >= _BETWEEN_WARNINGS:
            self._warned_at[outcome] = trio.current_time()
            count = self._outcomes[outcome]
            log.warning("Supervisor %s %s (%d so far)", self.supervisor.id, what, count)

    def _is_own_doing(self, event: FeedEvent) -> bool:
        if isinstance(event, ControlOutcome):
            return event.actor == self.supervisor.id
        return event in self._echoes

    def _record(self, execution_id: str, command: Command) -> None:
        self._outcomes["recorded"] += 1
        entry = AuditEntry(
            time=now(),
            execution_id=execution_id,
            command=command.audit_name,
            actor=self.supervisor.id,
            applied=False,
            reason="Dry run",
        )
        self.audit.add(entry)


_Target = tuple[str, str | None]  # A run, or one node of it.


class _Echoes:
    """The events that a supervisor's commands directly cause: stops, and a new run's start."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._stopped = LRUCache[_Target, None](_TARGETS_REMEMBERED)
        self._started = LRUCache[str, None](_TARGETS_REMEMBERED)

    async def stopped_by(self, execution_id: str, command: Command) -> list[_Target]:
        if isinstance(command, _STOPS_A_RUN):
            return [(member, None) for member in await self._family(execution_id)]
        return [(execution_id, command.node_id)] if isinstance(command, commands.StopNode) else []

    def expect(self, stopped: list[_Target], started: str | None) -> None:
        self._stopped.update(dict.fromkeys(stopped))
        if started is not None:
            self._started[started] = None

    async def _family(self, execution_id: str) -> list[str]:
        if live := self._engine.family(execution_id):
            return live
        family = [execution_id]  # It is parked, or on another server.
        with suppress(Refusal):  # The command itself is refused next.
            for member in family:
                children = await self._engine.store.runs.unfinished(RunFilter(parent_id=member))
                family.extend(child.id for child in children)
        return family

    def __contains__(self, event: FeedEvent) -> bool:
        if isinstance(event, LogLine | ControlOutcome):
            return False
        run_id = event.execution_id
        node_id = event.node_id if isinstance(event, NodeStatusChanged) else None
        if event.status in (Status.STOPPED, Status.CANCELLED):
            return (run_id, None) in self._stopped or (run_id, node_id) in self._stopped
        is_start = node_id is None and event.status in (Status.QUEUED, Status.RUNNING)
        return is_start and run_id in self._started
