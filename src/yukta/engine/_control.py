"""The one path that every command takes: in order, reviewed, applied, audited, and stored."""

import inspect
import logging
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeAlias

import msgspec
import trio

from yukta.commands import Command, Dismiss, ServerCommand, SetLimits, StopWorkflow
from yukta.model import (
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
from yukta.store import AuditEntry, RunRow

from ._admission import Limits
from ._record import storable
from ._recovery import end_stranded
from ._reruns import Rerun, Reruns, require_newest
from ._runtime import Runtime
from ._starts import Starter
from ._state import Dismissal
from ._steering import steer
from ._stored import find_row, load_ended
from ._views import CallCounts

SCHEDULER = "scheduler"  # The target of a `ServerCommand`, in place of an execution id.
_LIMITS = ("server", "limits")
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


class Control:
    """Commands for one run apply in the order they were sent."""

    def __init__(self, runtime: Runtime, starter: Starter) -> None:
        self.reviewers: list[Reviewer] = []
        self.observers: list[Callable[[AuditEntry], None]] = []
        self.for_the_server: dict[type, Callable[[Any], Awaitable[None]]] = {
            SetLimits: self._set_limits
        }
        self._runtime = runtime
        self._reruns = Reruns(runtime, starter)

    async def restore_limits(self) -> None:
        """Limits that were set by a command win over the settings."""
        if stored := await self._runtime.store.entries.get(*_LIMITS):
            self._runtime.admission.limits = msgspec.convert(stored, Limits)

    @trio.lowlevel.enable_ki_protection
    async def send(self, execution_id: str, command: Command, actor: str | None) -> Reply:
        """Once its turn has come, a command cannot be cancelled."""
        store = self._runtime.store
        store.require_available()
        try:
            async with self._runtime.run_turns.take(execution_id):
                with trio.move_on_after(_LONGEST_COMMAND, shield=True):
                    return await self._deal_with(Review(execution_id, command, actor))
                raise Unavailable("The command did not finish in time")
        finally:
            await store.confirm()

    async def dry_run(self, execution_id: str, command: Command) -> CallCounts:
        """It is refused as the command would be, but no reviewer sees it and it is not audited."""
        if not isinstance(command := _checked(command), Rerun):
            raise Invalid(f"{type(command).__name__} makes no new run, so it has no dry run")
        self._runtime.store.require_available()
        async with self._runtime.run_turns.take(execution_id):
            row = await self._row(execution_id)
            if record := self._runtime.stranded.get(row.id):
                raise Conflict(f"Only its root can be stopped for now. {record.detail.error}")
            return await self._reruns.count_calls(row, command)

    async def _deal_with(self, review: Review) -> Reply:
        execution_id, command = review.execution_id, review.command
        row = None if isinstance(command, ServerCommand) else await self._row(execution_id)
        try:
            review = msgspec.structs.replace(review, command=_checked(command))
            await self._review(review)
            result = await self._apply(row, review)
        except Refusal as refusal:
            self._audit(review, str(refusal))
            raise
        self._audit(review, None)
        return result

    async def _row(self, execution_id: str) -> RunRow:
        if record := self._runtime.unfinished(execution_id):
            return record.row
        await self._runtime.store.confirm()  # An earlier command may have changed it.
        return await find_row(self._runtime.store, execution_id)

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
        runtime, command = self._runtime, review.command
        if row is None:
            await self.for_the_server[type(command)](command)
            return Reply(SCHEDULER)
        if row.id in runtime.stranded:
            self._stop_stranded(row, command)
        elif isinstance(command, Rerun):
            return Reply(await self._reruns.apply(row, command))
        elif isinstance(command, Dismiss):
            await self._dismiss(row, command, review.actor)
        elif run := runtime.live.get(row.id):
            return Reply(row.id, steer(run, command, review.actor))
        else:
            raise Conflict(f"Execution {row.id} has ended: it is {row.status}")
        return Reply(row.id)

    async def _dismiss(self, row: RunRow, command: Dismiss, actor: str | None) -> None:
        if row.status in UNFINISHED:
            raise Conflict(f"Execution {row.id} is still active; let it end, or stop it")
        await require_newest(self._runtime, row)
        record = await load_ended(self._runtime, row)
        if row.status is Status.SUCCESS and not record.detail.in_doubt:
            raise Conflict(f"Execution {row.id} succeeded, so there is nothing to dismiss")
        if record.detail.dismissal is not None:
            raise Conflict(f"Execution {row.id} was already dismissed")
        reason = command.reason and storable(command.reason)
        record.detail.dismissal = Dismissal(reason, actor, iso_time(now()))
        record.save()
        self._runtime.store.runs.resolve_tree(row.id)

    async def _set_limits(self, command: SetLimits) -> None:
        runtime, limits = self._runtime, self._limits_after(command)
        if min(msgspec.structs.astuple(limits)) < 0:
            raise Invalid("A limit is 0, for none, or more")
        runtime.admission.limits = limits
        runtime.store.entries.put(*_LIMITS, limits)
        runtime.admission.dispatch()

    def _stop_stranded(self, row: RunRow, command: Command) -> None:
        stranded = self._runtime.stranded
        if not isinstance(command, StopWorkflow) or row.root_id != row.id:
            raise Conflict(f"Only its root can be stopped for now. {stranded[row.id].detail.error}")
        tree = [record for record in stranded.values() if record.row.root_id == row.id]
        end_stranded(self._runtime, tree, Status.STOPPED, command.reason)

    def _limits_after(self, command: Command) -> Limits:
        given = {
            key: value
            for key, value in msgspec.structs.asdict(command).items()
            if value is not None
        }
        return msgspec.structs.replace(self._runtime.admission.limits, **given)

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
        self._runtime.store.audit.add(entry)
        for observe in self.observers:
            observe(entry)


def _checked(command: Command) -> Command:
    """A copy whose fields have their declared types, since they are stored and read back."""
    try:
        return msgspec.convert(copy_json(command), type(command))
    except (BadInput, msgspec.ValidationError) as error:
        raise Invalid(f"{type(command).__name__} is invalid: {error}") from error
