"""One case's session, as its user sees it. The cases reach the engine only through here."""

import msgspec
import pytest
import trio

import yukta
from tests.released.world import HELD
from yukta import commands
from yukta.engine import SCHEDULER
from yukta.store import RunFilter

PATIENCE = 20  # Seconds, fewer than a request that is held has until its timeout.
ENDED = {"SUCCESS", "FAILURE", "STOPPED", "CANCELLED", "ABORTED", "TIMED_OUT"}


class User:
    """`runs` has the ids of the runs that the user has made, and commands go to the last."""

    def __init__(self, engine, shop, name, runs, old_calls=()):
        self.engine, self.shop, self.name, self.runs = engine, shop, name, runs
        self._old_calls = old_calls

    @property
    def calls(self):
        return [call for call in self.shop.calls if call.case == self.name]

    async def act(self, case, boot):
        """Do what the case has for this boot, if anything."""
        try:
            with trio.fail_after(PATIENCE):
                if steps := getattr(case, boot, None):
                    await steps(self)
        except Exception as error:
            error.add_note(f"{self.name}, in the boot {boot!r}, having called {self.calls}")
            raise

    def trouble(self, path, *statuses):
        self.shop.troubles[self.name, path] = list(statuses)

    async def apply(self, main, **others):
        await self.engine.apply({"sessionId": self.name, "workflows": {"main": main, **others}})

    async def start(self, payload=None, **options):
        run = await self.engine.start(self.name, "main", payload or {"n": 1}, **options)
        self.runs.append(run.id)

    async def command(self, command):
        run = await self.engine.command(self.runs[-1], command, "tester")
        if run.id != self.runs[-1]:
            self.runs.append(run.id)

    async def command_server(self, command):
        await self.engine.command(SCHEDULER, command, "tester")

    async def is_refused(self, command, run):
        with pytest.raises(yukta.Conflict):
            await self.engine.command(run, command)

    async def snapshot(self):
        return await self.engine.snapshot(self.runs[-1])

    async def history(self):
        return await self.engine.history.runs(RunFilter(session_id=self.name))

    async def versions(self):
        return await self.engine.store.definitions.versions(self.name, "main")

    async def note_version(self, note):
        newest, *_ = await self.versions()
        await self.engine.catalogue.set_note(self.name, "main", newest.id, note)

    async def roll_back(self, version):
        await self.engine.catalogue.roll_back(self.name, "main", version.id)

    async def has_called(self, *paths):
        while not {*paths} <= {call.path for call in self.calls}:  # noqa: ASYNC110 (no event)
            await trio.sleep(0.02)

    async def is_asked(self):
        """The oldest open wait, once there is one."""
        while not (waits := await self.engine.approvals(self.name)):  # noqa: ASYNC110 (no event)
            await trio.sleep(0.02)
        return waits[0]

    async def approve(self):
        wait = await self.is_asked()
        signal = commands.SignalNode(wait.node_id, wait.name, "approve", wait_id=wait.wait_id)
        await self.engine.command(wait.execution_id, signal, "tester")

    async def finds_run(self, count):
        """Follow a run that the server starts, which brings the session's to that many."""
        while len(runs := await self.history()) < count:  # noqa: ASYNC110 (no event)
            await trio.sleep(0.02)
        assert len(runs) == count
        self.runs.append(runs[0].execution_id)

    async def ends(self, status, results=None):
        outcome = await self.engine.execution(self.runs[-1]).wait()
        assert outcome.status == status, outcome.error
        if results is not None:
            assert like(results, outcome.results) == results
        return outcome

    async def recover(self):
        """The run must be aborted, with exactly the calls that got no answer in doubt."""
        await self.ends("ABORTED")
        last_answers = {call.key: call.status for call in [*self._old_calls, *self.calls]}
        cut_off = {key for key, status in last_answers.items() if status == HELD}
        assert {doubt.call_key for doubt in (await self.snapshot()).in_doubt} == cut_off
        await self.command(commands.Recover())

    async def read_back(self):
        """All that is shown of the session, as JSON."""
        engine = self.engine
        shown = {
            "session": await engine.catalogue.session(self.name),
            "versions": await self.versions(),
            "limits": engine.limits,
            "serverAudit": await engine.store.audit.newest(100, SCHEDULER),
            "approvals": await engine.approvals(self.name),
            "runs": {row.execution_id: await self._read_run(row) for row in await self.history()},
        }
        return msgspec.json.decode(msgspec.json.encode(shown))

    async def _read_run(self, row):
        history, run = self.engine.history, row.execution_id
        snapshot = await self.engine.snapshot(run)
        nodes = [task.node_id for task in snapshot.tasks]
        return {
            "row": row,
            "snapshot": snapshot,
            "results": (await history.results(run, limit=20)).events,
            "log": (await history.log(run)).entries,
            "audit": (await self.engine.store.audit.newest(100, run))[::-1],
            **{f"output/{n}": (await history.output(run, n, limit=3)).messages for n in nodes},
        }


def like(expected, found):
    """`found` without the keys that `expected` lacks, so that a later version may show more."""
    if isinstance(expected, dict) and isinstance(found, dict):
        return {key: like(expected[key], found[key]) for key in expected if key in found}
    if isinstance(expected, list) and isinstance(found, list):
        return [*map(like, expected, found), *found[len(expected) :]]
    return found
