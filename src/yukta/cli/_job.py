"""Which run `yukta run` attends. After a crash, a new one would do the old one's work again."""

import attrs
import click
import msgspec

from yukta import commands
from yukta.engine import Engine, Execution, Snapshot
from yukta.model import Json, JsonObject, Status, Workflow, to_builtins
from yukta.store import RunFilter, RunRow

from ._doubts import HOW_TO_SETTLE, Settlements
from ._output import say
from ._progress import failure_of


@attrs.frozen
class Job:
    """What was asked for on the command line."""

    session: Json
    workflow: Workflow
    payload: JsonObject
    recover: bool
    settlements: Settlements

    async def begin(self, engine: Engine) -> Execution:
        session_id = self.session["sessionId"]
        unfinished = await self._unfinished(engine, session_id)
        await engine.apply(self.session)
        if unfinished:
            return unfinished
        aborted = await self._aborted(engine, session_id)
        if aborted and self.recover:
            doubts = self.settlements.as_doubts(to_builtins(aborted.in_doubt))
            recovery = msgspec.convert({"doubts": doubts}, commands.Recover)
            return await engine.command(aborted.execution_id, recovery)
        if aborted:
            raise click.ClickException(
                f"{failure_of(to_builtins(aborted))}\n"
                "Add --recover to continue it, or start afresh with another --data-dir.\n"
                f"{HOW_TO_SETTLE}"
            )
        if self.recover:
            raise click.ClickException("There is no aborted run to recover in this --data-dir.")
        return await engine.start(session_id, self.workflow.workflow_id, self.payload)

    async def _unfinished(self, engine: Engine, session_id: str) -> Execution | None:
        same = None
        for row in reversed(await engine.store.runs.unfinished(RunFilter())):
            if row.parent_id is not None:
                continue
            if same is None and row.session_id == session_id and await self._is_like(engine, row):
                say(f"Continuing the unfinished run {row.id}")
                same = engine.execution(row.id)
            else:
                say(f"The unfinished run {row.id} goes on meanwhile", label="warning")
        return same

    async def _is_like(self, engine: Engine, row: RunRow) -> bool:
        record = await engine.history.record(row)
        return (record.workflow, record.input.payload) == (self.workflow, self.payload)

    async def _aborted(self, engine: Engine, session_id: str) -> Snapshot | None:
        """The workflow's newest run, if it is waiting to be recovered."""
        wanted = RunFilter(session_id=session_id, workflow_id=self.workflow.workflow_id)
        newest = await engine.history.runs(wanted, limit=1)
        if newest and newest[0].status is Status.ABORTED:
            snapshot = await engine.snapshot(newest[0].execution_id)
            return None if snapshot.dismissed else snapshot
        return None
