"""Plays the people who answer a workflow's waits, through the command that they would use."""

from collections.abc import Iterator

import trio

from yukta import commands
from yukta.engine import Approval, Engine
from yukta.model import BadInput, Conflict, Json, Message, Problem, Refusal, encode_json, quoted

from ._format import ScriptedSignal
from ._plan import Address, Plan

_MOMENT = 1e-6  # Virtual time passes only once nothing else can run.


class Signaller:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._unclaimed = dict(enumerate(plan.case.signals))
        self._faults = {
            index: f"was never sent, as no message waited for it at {quoted(signal.node)}"
            for index, signal in self._unclaimed.items()
        }
        self._ranks: dict[bytes, int] = {}
        self._wait_opened = trio.Event()

    def problems(self) -> Iterator[Problem]:
        for index, fault in self._faults.items():
            yield Problem(self._plan.place("signals", index), f"the signal {fault}")

    def notice(self, message: Message | None, subject: Json) -> None:
        """A wait is about to open. Those that open together are taken in their messages' order."""
        self._ranks[encode_json(subject)] = message.index if message else 0
        self._wait_opened.set()

    async def serve(self, engine: Engine) -> None:
        seen: set[str] = set()
        turn = 0.0  # No two signals share an instant, in which their order would be chance.
        async with trio.open_nursery() as nursery:
            while self._unclaimed:
                await self._wait_opened.wait()
                await trio.sleep(_MOMENT)
                self._wait_opened = trio.Event()
                waits = [
                    wait for wait in await engine.history.approvals() if wait.wait_id not in seen
                ]
                waits.sort(key=lambda wait: self._ranks.get(encode_json(wait.payload), 0))
                for wait in waits:
                    seen.add(wait.wait_id)
                    if (index := self._claim(wait)) is not None:
                        turn = max(turn + _MOMENT, trio.current_time())
                        nursery.start_soon(self._send, engine, index, wait, turn)

    def _claim(self, wait: Approval) -> int | None:
        for index, signal in self._unclaimed.items():
            try:
                if self._answers(signal, wait):
                    del self._unclaimed[index]
                    return index
            except BadInput as error:
                self._faults[index] = f"was never sent, as its `when` failed: {error}"
        return None

    def _answers(self, signal: ScriptedSignal, wait: Approval) -> bool:
        return self._plan.address(signal.node) == Address(wait.workflow_id, wait.node_id) and (
            signal.when is None or signal.when.evaluate_on({"payload": wait.payload}) is True
        )

    async def _send(self, engine: Engine, index: int, wait: Approval, turn: float) -> None:
        signal = self._plan.case.signals[index]
        too_late = self._faults[index] = "came too late: the wait had ended before `after` was up"
        await trio.sleep_until(turn + signal.after.total_seconds())
        del self._faults[index]  # Now, since the run may end before the command returns.
        answer = commands.SignalNode(
            wait.node_id, wait.name, signal.decision, signal.data, wait.wait_id
        )
        try:
            await engine.command(wait.execution_id, answer, signal.actor)
        except Conflict:
            self._faults[index] = too_late
        except Refusal as refusal:
            self._faults[index] = f"was refused: {refusal}"
