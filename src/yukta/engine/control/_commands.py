"""The one path that every command takes: in order, reviewed, applied, audited, and stored."""

import inspect
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext
from typing import Any, NamedTuple, TypeAlias

import msgspec
import trio

from yukta.commands import (
    Command,
    Dismiss,
    Recover,
    Retry,
    RetryNode,
    ServerCommand,
    SetLimits,
    StopWorkflow,
)
from yukta.engine.journal import Dismissal, RunRecord, storable
from yukta.engine.queries import CallCounts
from yukta.engine.runs import Admission, Limits, Parker, RunDirectory
from yukta.model import (
    FAILED_ITSELF,
    UNFINISHED,
    BadInput,
    Conflict,
    Forbidden,
    Invalid,
    Json,
    Refusal,
    Status,
    Unavailable,
    copy_json,
    iso_time,
    now,
)
from yukta.peers import NotReached, Peers
from yukta.plugin import KeyedLock
from yukta.store import AuditEntry, RunRow

from ._forwarding import Forwarded
from ._recovery import Recovery
from ._reruns import Rerun, Reruns, require_newest
from ._steering import steer
from ._waker import Waker

SCHEDULER = "scheduler"  # The target of a `ServerCommand`, in place of an execution id.
_LONGEST_REVIEW = 10.0
_LONGEST_COMMAND = 300.0

log = logging.getLogger("yukta.engine")


class Review(msgspec.Struct, frozen=True):
    """A command that is about to be applied."""

    execution_id: str
    command: Command
    actor: str | None


class Reply(NamedTuple):
    """The run that a command acted on, or the new one that it made; and what a node answered."""

    execution_id: str
    answer: Json = None


# Returns the reason to refuse, or `None`.
Reviewer: TypeAlias = Callable[[Review], Awaitable[str | None] | str | None]


class CommandBus:
    """Commands for one run apply in the order they were sent, on the server that has the run."""

    def __init__(
        self,
        directory: RunDirectory,
        admission: Admission,
        parker: Parker,
        waker: Waker,
        recovery: Recovery,
        reruns: Reruns,
        peers: Peers,
    ) -> None:
        self.reviewers: list[Reviewer] = []
        self.observers: list[Callable[[AuditEntry], None]] = []
        self.server_commands: dict[type, Callable[[Any], Awaitable[None]]] = {
            SetLimits: self._set_limits
        }
        self._directory, self._admission, self._reruns = directory, admission, reruns
        self._parker, self._waker, self._recovery = parker, waker, recovery
        self._store = directory.store
        self._order = KeyedLock()
        self._send = Forwarded(peers, self._store, "command", self._send_here, Reply)
        self._dry_run = Forwarded(peers, self._store, "dry run", self._dry_run_here, CallCounts)

    @trio.lowlevel.enable_ki_protection
    async def send(self, execution_id: str, command: Command, actor: str | None) -> Reply:
        """Once its turn has come, a command cannot be cancelled."""
        self._store.require_available()
        try:
            async with self._order.take(execution_id):
                with trio.move_on_after(_LONGEST_COMMAND, shield=True):
                    return await self._send(execution_id, command, actor)
                raise Unavailable("The command did not finish in time")
        finally:
            await self._store.confirm()

    async def dry_run(self, execution_id: str, command: Command) -> CallCounts:
        """It is refused as the command would be, but no reviewer sees it and it is not audited."""
        if not isinstance(command := _checked(command), Rerun):
            raise Invalid(f"{type(command).__name__} makes no new run, so it has no dry run")
        self._store.require_available()
        return await self._dry_run(execution_id, command, None)

    async def _dry_run_here(self, execution_id: str, command: Command, _: object) -> CallCounts:
        assert isinstance(command, Rerun)
        async with self._holding(execution_id, command) as row:
            if record := self._directory.unloadable.get(row.id):
                raise _only_a_stop(record)
            return await self._reruns.count_calls(row, command)

    async def _send_here(self, execution_id: str, command: Command, actor: str | None) -> Reply:
        review = Review(execution_id, command, actor)
        if isinstance(command, ServerCommand):
            async with self._store.locks.take(SCHEDULER):
                await self._admission.load_limits()
                return await self._review_and_apply(None, review)
        async with self._holding(execution_id, command) as row:
            return await self._review_and_apply(row, review)

    @asynccontextmanager
    async def _holding(self, execution_id: str, command: Command) -> AsyncIterator[RunRow]:
        """The run is here or has ended, and nothing else acts on it."""
        locks, name = self._store.locks, ("run", execution_id)
        # A run that has ended has no owner, so any server may act on it.
        for_ended = (
            locks.across_servers(name) if isinstance(command, Rerun | Dismiss) else nullcontext()
        )
        async with locks.local.take(name), for_ended:
            with self._parker.pinned((await self._directory.row(execution_id)).root_id):
                yield await self._waker.bring_here(execution_id)

    async def _review_and_apply(self, row: RunRow | None, review: Review) -> Reply:
        try:
            review = msgspec.structs.replace(review, command=_checked(review.command))
            for each in (review, *await self._equivalents(row, review)):
                await self._review(each)
            result = await self._apply(row, review)
        except Refusal as refusal:
            self._audit(review, str(refusal))
            raise
        self._audit(review, None)
        return result

    async def _equivalents(self, row: RunRow | None, review: Review) -> list[Review]:
        """A `Retry` does the work of these commands, so whoever would refuse them refuses it."""
        if row is None or not isinstance(retry := review.command, Retry):
            return []
        states = (await self._directory.record(row)).states
        failed = [name for name, state in states.items() if state.status in FAILED_ITSELF]
        commands: list[Command] = [RetryNode(name, retry.latest, retry.doubts) for name in failed]
        if row.status is Status.ABORTED:
            commands.append(Recover(retry.doubts))
        return [Review(review.execution_id, command, review.actor) for command in commands]

    async def _review(self, review: Review) -> None:
        for reviewer in self.reviewers:
            try:
                with trio.fail_after(_LONGEST_REVIEW):
                    verdict = reviewer(review)
                    reason = await verdict if inspect.isawaitable(verdict) else verdict
            except Exception:
                log.exception("A reviewer failed, so the command is refused")
                reason = "A reviewer failed, so the command is refused"
            if reason is not None:
                raise Forbidden(str(reason))

    async def _apply(self, row: RunRow | None, review: Review) -> Reply:
        directory, command = self._directory, review.command
        if row is None:
            await self.server_commands[type(command)](command)
            return Reply(SCHEDULER)
        if row.id in directory.unloadable:
            self._stop_unloadable(row, command)
        elif isinstance(command, Rerun):
            return Reply(await self._reruns.apply(row, command))
        elif isinstance(command, Dismiss):
            await self._dismiss(row, command, review.actor)
        elif (run := directory.live.get(row.id)) and not run.is_suspending:
            return Reply(row.id, steer(run, command, review.actor, self._admission))
        elif row.status in UNFINISHED:
            raise NotReached("The engine has closed")
        else:
            raise Conflict(f"Execution {row.id} has ended: it is {row.status}")
        return Reply(row.id)

    async def _dismiss(self, row: RunRow, command: Dismiss, actor: str | None) -> None:
        if row.status in UNFINISHED:
            raise Conflict(f"Execution {row.id} is still active; let it end, or stop it")
        await require_newest(self._directory, row)
        record = await self._directory.record(row)
        if row.status is Status.SUCCESS and not record.detail.in_doubt:
            raise Conflict(f"Execution {row.id} succeeded, so there is nothing to dismiss")
        if record.detail.dismissal is not None:
            raise Conflict(f"Execution {row.id} was already dismissed")
        reason = command.reason and storable(command.reason)
        record.detail.dismissal = Dismissal(reason, actor, iso_time(now()))
        record.save()
        self._store.runs.resolve_tree(row.id)
        if row.status is Status.ABORTED:
            self._admission.leave([row.id])

    async def _set_limits(self, command: SetLimits) -> None:
        limits = self._limits_after(command)
        if min(msgspec.structs.astuple(limits)) < 0:
            raise Invalid("A limit is 0, for none, or more")
        await self._admission.set_limits(limits)

    def _stop_unloadable(self, row: RunRow, command: Command) -> None:
        unloadable = self._directory.unloadable
        if not isinstance(command, StopWorkflow) or row.root_id != row.id:
            raise _only_a_stop(unloadable[row.id])
        self._recovery.stop_unloadable(row.id, command.reason)

    def _limits_after(self, command: Command) -> Limits:
        given = {
            key: value
            for key, value in msgspec.structs.asdict(command).items()
            if value is not None
        }
        return msgspec.structs.replace(self._admission.limits, **given)

    def _name(self, command: Command) -> str:
        if not isinstance(command, SetLimits):
            return command.audit_name
        limits = msgspec.structs.astuple(self._limits_after(command))
        return f"SetLimits{limits if limits[-1] else limits[:-1]}"

    def _audit(self, review: Review, refusal: str | None) -> None:
        entry = AuditEntry(
            time=now(),
            execution_id=review.execution_id,
            command=self._name(review.command),
            actor=review.actor,
            applied=refusal is None,
            reason=refusal and storable(refusal),
        )
        self._store.audit.add(entry)
        for observe in self.observers:
            observe(entry)


def _checked(command: Command) -> Command:
    """A copy whose fields have their declared types, since they are stored and read back."""
    try:
        return msgspec.convert(copy_json(command), type(command))
    except (BadInput, msgspec.ValidationError) as error:
        raise Invalid(f"{type(command).__name__} is invalid: {error}") from error


def _only_a_stop(record: RunRecord) -> Conflict:
    return Conflict(
        f"Execution {record.id} could not be loaded, so the only command is to stop its root run. "
        f"{record.detail.hold_reasons[0]}"
    )
