"""Claims runs from the store, and replays them. Booting, waking and taking over are all this.

One task does it, for many runs at a time. So nothing else makes a stored run live, and a claim is
never left half done by a request that was cancelled.
"""

import math
from typing import NoReturn

import trio

from yukta.engine.runs import Admission, RunDirectory
from yukta.model import UNFINISHED, Status, Unavailable, now, reach
from yukta.peers import NotReached
from yukta.store import NOBODY, RunRow, Ticket, retries_through_outages

from ._recovery import Recovery, load_trees

_AT_ONCE = 100
_BATCHES_AT_BOOT = 10  # The rest follow once the engine is open.
_SHORTEST_NAP = 60.0


class Elsewhere(Unavailable):
    """The run belongs to the server with this epoch."""

    def __init__(self, epoch: int | None) -> None:
        super().__init__("The run is on another server")
        self.epoch = epoch


class Waker:
    def __init__(self, directory: RunDirectory, admission: Admission, recovery: Recovery) -> None:
        self.is_closing = False  # It then claims only the runs that commands ask for.
        self._directory, self._admission, self._recovery = directory, admission, recovery
        self._store, self._members = directory.store, directory.store.members
        self._wanted: dict[str, trio.Event] = {}
        self._next_wake = 0.0
        self._sleep = trio.CancelScope()
        self._is_over = False
        admission.on_next_wake = self._expect
        self._members.on_look = self._after_look

    @trio.lowlevel.enable_ki_protection
    async def wake_forever(self, *, task_status: trio.TaskStatus[None]) -> NoReturn:
        """It has started once the runs that were due at the boot are taken up."""
        retries_through_outages.set(True)
        try:
            for _ in range(_BATCHES_AT_BOOT):
                if self._next_wake <= now():
                    await self._wake_some()
            task_status.started()
            while True:
                seconds = math.inf if self.is_closing else self._next_wake - now()
                if seconds < math.inf:
                    self._members.note_uptime(unless_within=_SHORTEST_NAP)
                if self._wanted or seconds <= 0:
                    await self._wake_some()
                    continue
                # The wall clock can be set, and goes on while the machine sleeps.
                nap = min(seconds, max(_SHORTEST_NAP, seconds / 10))
                with trio.move_on_after(nap) as self._sleep:
                    await trio.sleep_forever()
        finally:
            self._is_over = True
            for woken in self._wanted.values():
                woken.set()

    async def bring_here(self, execution_id: str) -> RunRow:
        """Its row, once it is here or has ended. Raises `Elsewhere`. The caller pins its tree."""
        directory = self._directory
        while True:
            row = await directory.current_row(execution_id)
            if (run := directory.live.get(execution_id)) and run.is_leaving:
                await run.record.ending.known.wait()
            elif record := directory.here(execution_id):
                return record.row
            elif row.status not in UNFINISHED:
                return row
            else:
                root = row if row.root_id == row.id else await directory.row(row.root_id)
                if root.status not in UNFINISHED:
                    return await directory.current_row(execution_id)
                if root.owner not in (NOBODY, self._members.me.epoch):
                    raise Elsewhere(root.owner)
                await self._wake(root.id)

    async def _wake(self, root_id: str) -> None:
        woken = self._wanted.setdefault(root_id, trio.Event())
        self._sleep.cancel()
        while not (self._is_over or woken.is_set()):
            self._store.require_available()
            with trio.move_on_after(1):
                await woken.wait()
        if self._is_over:
            raise NotReached("The engine has closed")

    def _expect(self, time: float) -> None:
        if time < self._next_wake:
            self._next_wake = time
            self._sleep.cancel()

    def _after_look(self) -> None:
        self._expect(self._members.next_wake)
        self._recovery.pass_on_unloadable()

    async def _wake_some(self) -> None:
        wanted, self._next_wake = [*self._wanted][:_AT_ONCE], math.inf
        claimed = await self._admission.claim(wanted, 0 if self.is_closing else _AT_ONCE)
        tickets = {row.id: ticket for row, ticket in claimed if not self._follow(row.id, ticket)}
        if tickets:
            await self._load(tickets)
        for root_id in wanted:
            self._wanted.pop(root_id).set()

    def _follow(self, root_id: str, ticket: Ticket | None) -> bool:
        """Say whether it is here already. If so, it was due because its ticket has changed."""
        if root_id in self._directory.unloadable:
            self._admission.rest(root_id)
        elif (run := self._directory.live.get(root_id)) is None:
            return False
        elif run.is_leaving:
            self._admission.mark_due(root_id)
        elif ticket is not None:
            self._admission.follow(run, ticket)
        return True

    async def _load(self, tickets: dict[str, Ticket | None]) -> None:
        await self._store.confirm()
        rows = await self._store.runs.trees(tickets)
        own = {row.id for row in rows if row.id in tickets and self._is_to_go_on(row)}
        trees = await load_trees(self._directory, [row for row in rows if row.root_id in own])
        reach("boot.loaded")
        for root_id in filter(own.__contains__, tickets):
            self._recovery.take_up(trees[root_id], tickets[root_id])
        self._recovery.pass_on_unloadable()
        reach("boot.launched")

    def _is_to_go_on(self, root: RunRow) -> bool:
        """It may have ended here since it was claimed, or have been given up again."""
        if root.owner != self._members.me.epoch:
            self._admission.mark_due(root.id)
            return False
        if root.status is Status.PENDING:
            self._store.runs.discard(root.id, now())
        if root.status is Status.PENDING or root.status not in UNFINISHED:
            self._admission.leave([root.id])
            return False
        return True
