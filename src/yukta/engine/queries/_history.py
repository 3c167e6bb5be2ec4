"""Reading runs, live or long ended. Nothing is shown before it is durable.

Readers pull from the store at their own pace, so a slow one costs a run nothing.
"""

from collections.abc import Iterator
from itertools import islice

import trio
from cachetools import LRUCache
from msgspec import structs

from yukta.engine.journal import (
    EVENTS,
    OUTPUT,
    RESULTS,
    Ended,
    ListedWait,
    NodeState,
    RunRecord,
    decode_detail,
    decode_events,
    decode_results,
    final_states,
    find_row,
    timed_messages,
)
from yukta.engine.repair import load_for_repair
from yukta.engine.runs import RunDirectory
from yukta.model import (
    COMPLETED,
    UNFINISHED,
    NotFound,
    Status,
    iso_time,
    json_decoder,
    make_cursor,
    read_cursor,
)
from yukta.store import Page, RunFilter, RunRow, Stage

from ._timeline import Timeline
from ._views import (
    Approval,
    Changes,
    Log,
    LogEntry,
    NodeOutput,
    ResultEvent,
    Results,
    RunSummary,
    Snapshot,
    approval_of,
    as_logged,
    recorded,
    snapshot_of,
    summary_of,
)

_TIMELINES_CACHED = 256
_CHILDREN_SHOWN = 100
_HOLDERS_NAMED = 3
_MOST_BYTES = 8 * 2**20  # In one answer, unless a single page is larger.

_decode_wait = json_decoder(ListedWait).decode


class History:
    """With `wait`, a read that would find nothing new waits until there is, or the run ends."""

    def __init__(self, directory: RunDirectory) -> None:
        self._directory = directory
        self._store = directory.store
        self._timelines = LRUCache[str, Timeline](_TIMELINES_CACHED)

    async def row(self, execution_id: str) -> RunRow:
        return await self._directory.row(execution_id)

    async def record(self, row: RunRow) -> RunRecord:
        return await self._directory.record(row)

    async def snapshot(self, execution_id: str) -> Snapshot:
        snapshot, _ = await self._present(execution_id)
        return snapshot

    async def changes(self, execution_id: str, after: int = 0, limit: int = 2000) -> Changes:
        """Past snapshots, of about `limit` nodes in all. A negative `after` counts back."""
        timeline = self._timelines.setdefault(execution_id, Timeline())
        at_the_end = False
        while not at_the_end:
            status, pages, at_the_end = await self.read(execution_id, EVENTS, timeline.end, 10_000)
            for page in pages:
                timeline.extend(page)
                await trio.lowlevel.checkpoint()
        end = timeline.end  # Others may extend it past the present that is read next.
        present, states = await self._present(execution_id)
        if after < 0:
            after = next((position for position, _ in timeline.changes[after:]), 0)
        most = max(1, limit // len(states))
        snapshots = [
            found for found in timeline.snapshots(present, states, after, most) if found[0] < end
        ]
        is_cut = len(snapshots) == most
        return Changes(
            snapshots=snapshots,
            next_cursor=snapshots[-1][0] + 1 if is_cut else max(after, end),
            complete=not is_cut and status not in UNFINISHED,
        )

    async def output(
        self, execution_id: str, node_id: str, after: int = 0, limit: int = 100
    ) -> NodeOutput:
        _, states = await self._present(execution_id)
        if node_id not in states:
            raise NotFound(f"Node not found: {node_id}")
        _, pages, _ = await self.read(execution_id, OUTPUT + node_id, after, limit)
        found = (
            recorded(position, *timed)
            for page in pages
            for position, timed in enumerate(timed_messages(page), page.position)
            if position >= after
        )
        messages = list(islice(found, limit))
        next_cursor = messages[-1].position + 1 if messages else after
        return NodeOutput(
            execution_id=execution_id, node_id=node_id, messages=messages, next_cursor=next_cursor
        )

    async def runs(self, wanted: RunFilter, limit: int = 100) -> list[RunSummary]:
        """Newest first."""
        return [summary for _, summary in await self.runs_with_cursors(wanted, limit)]

    async def runs_with_cursors(
        self, wanted: RunFilter, limit: int, after: str | None = None
    ) -> list[tuple[str, RunSummary]]:
        """Each with the cursor from which to read those that follow it."""
        if self._store.outage is None:
            await self._store.confirm()
        return [
            (make_cursor(row.started_at, row.id), summary_of(row, decode_detail(row.detail)))
            for row in await self._store.runs.page(wanted, limit, after)
        ]

    async def approvals(
        self, session_id: str | None = None, limit: int | None = None
    ) -> list[Approval]:
        """The open waits, oldest first."""
        return [approval for _, approval in await self.approvals_with_cursors(session_id, limit)]

    async def approvals_with_cursors(
        self, session_id: str | None, limit: int | None, after: str | None = None
    ) -> list[tuple[str, Approval]]:
        await self._store.confirm()
        rows = await self._store.waits.page(
            session_id, limit, None if after is None else read_cursor(after)
        )
        return [
            (make_cursor(row.since, row.place), approval_of(_decode_wait(row.body))) for row in rows
        ]

    async def approvals_of(self, execution_id: str) -> list[Approval]:
        """The open waits of one run."""
        await self._store.confirm()
        rows = await self._store.waits.of_run(execution_id)
        return [approval_of(_decode_wait(row.body)) for row in rows]

    async def results(
        self, execution_id: str, after: int = 0, limit: int = 10_000, *, wait: bool = False
    ) -> Results:
        status, pages, at_the_end = await self.read(execution_id, RESULTS, after, limit, wait)
        truncated = await self._is_trimmed(execution_id, pages)
        events: list[ResultEvent] = []
        for page in pages:
            events += _result_events(page, after, max(after, pages[0].position) + limit, truncated)
            await trio.lowlevel.checkpoint()
        next_cursor = events[-1].sequence + 1 if events else after
        if events and events[-1].kind == "EXECUTION_END":
            status, at_the_end = events[-1].status or status, True
        return Results(
            execution_id=execution_id,
            complete=at_the_end and status not in UNFINISHED,
            status=None if status in UNFINISHED else status,
            truncated=truncated,
            next_cursor=next_cursor,
            events=events,
        )

    async def log(
        self, execution_id: str, after: int = 0, limit: int = 5000, *, wait: bool = False
    ) -> Log:
        status, pages, at_the_end = await self.read(execution_id, EVENTS, after, limit, wait)
        workflow = await self._directory.catalogue.workflow(
            (await self.row(execution_id)).content_hash
        )
        types = {node.node_id: node.type for node in workflow.nodes}
        entries = [
            LogEntry(
                position=position,
                execution_id=execution_id,
                plugin_id=line.node_id,
                plugin_name=types.get(line.node_id or ""),
                stream=line.stream,
                message=line.text,
                level=line.level,
                timestamp=iso_time(line.time),
            )
            for page in pages
            for position, line in enumerate(map(as_logged, decode_events(page.body)), page.position)
            if position >= after
        ][:limit]
        next_cursor = entries[-1].position + 1 if entries else after
        return Log(
            entries=entries,
            next_cursor=next_cursor,
            complete=at_the_end and status not in UNFINISHED,
        )

    async def more_results(self, execution_id: str, after: int) -> None:
        """Wait until there is a result event at that position, or the run has ended."""
        await self._directory.wait_for_growth(execution_id, RESULTS, after)

    async def more_events(self, execution_id: str, after: int) -> None:
        """The same for the log and the changes, which share their positions."""
        await self._directory.wait_for_growth(execution_id, EVENTS, after)

    async def read(
        self, execution_id: str, name: str, after: int, limit: int, wait: bool = False
    ) -> tuple[Status, list[Page], bool]:
        """The run's status, pages that cover `limit` positions, and whether no more were stored."""
        if wait:
            await self._directory.wait_for_growth(execution_id, name, after)
        if record := self._directory.here(execution_id):
            feed = record.journal[name]
            status = record.row.status
            await self._store.confirm()
        else:
            status = (await find_row(self._store, execution_id)).status
            feed = self._store.new_journal(execution_id)[name]
        pages: list[Page] = []
        size = 0
        async for page in feed.pages(after, wanted=limit):
            pages.append(page)
            size += len(page.body)
            if (
                page.position + page.length > max(after, pages[0].position) + limit
                or size > _MOST_BYTES
            ):
                return status, pages, False
        return status, pages, True

    async def _present(self, execution_id: str) -> tuple[Snapshot, dict[str, NodeState]]:
        if record := self._directory.here(execution_id):
            detail, states = record.detail, record.states
            snapshot = snapshot_of(record.row, detail, states)
            await self._store.confirm()
        else:
            row = await find_row(self._store, execution_id)
            if row.status in UNFINISHED:
                states = (await self._directory.record(row)).states
            else:
                states = await final_states(self._store.new_journal(execution_id))
            detail = decode_detail(row.detail)
            has_work_left = any(state.status not in COMPLETED for state in states.values())
            if row.ended_at and has_work_left and (detail.has_children or detail.continued_from):
                detail = (await load_for_repair(self._directory, row)).detail
            snapshot = snapshot_of(row, detail, states)
        if detail.has_children:
            rows = await self._store.runs.page(RunFilter(parent_id=execution_id), _CHILDREN_SHOWN)
            snapshot = structs.replace(snapshot, children=[row.id for row in reversed(rows)])
        if snapshot.status is Status.QUEUED or (
            detail.rested_at is not None and not snapshot.end_time
        ):
            snapshot = structs.replace(snapshot, waiting_for=await self._waiting_for(execution_id))
        return snapshot, states

    async def _waiting_for(self, execution_id: str) -> str | None:
        ticket = await self._store.queue.ticket_of(execution_id)
        if ticket is None or ticket.stage in (Stage.ACTIVE, Stage.IDLE):
            return None
        if ticket.lane is None or ticket.stage != Stage.FOR_KEY:
            return "A free slot under the limits on active runs"
        holders = await self._store.queue.key_holders(ticket.lane, _HOLDERS_NAMED)
        named = [
            f"{run_id}, which is ABORTED: recover or dismiss it" if status == "ABORTED" else run_id
            for run_id, status in holders
        ]
        return f"Its concurrency key, held by {'; '.join(named)}"

    async def _is_trimmed(self, execution_id: str, pages: list[Page]) -> bool:
        if pages and pages[0].position == 0:
            return False
        return await self._store.new_journal(execution_id)[RESULTS].first_kept() > 0


def _result_events(page: Page, start: int, end: int, truncated: bool) -> Iterator[ResultEvent]:
    position = page.position
    for line in decode_results(page.body):
        timestamp = iso_time(line.time)
        if isinstance(line, Ended):
            if start <= position < end:
                yield ResultEvent(
                    kind="EXECUTION_END" if line.node_id is None else "NODE_END",
                    node_id=line.node_id,
                    sequence=position,
                    status=line.status,
                    truncated=truncated,
                    timestamp=timestamp,
                )
            position += 1
            continue
        for sequence in range(max(start, position), min(end, position + len(line.payloads))):
            yield ResultEvent(
                kind="RESULT",
                node_id=line.node_id,
                sequence=sequence,
                payload=line.payloads[sequence - position],
                truncated=False,
                timestamp=timestamp,
            )
        position += len(line.payloads)
