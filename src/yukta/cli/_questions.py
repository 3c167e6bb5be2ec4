"""Puts a local run's approvals to the person at the terminal, one at a time."""

import os
import sys
import termios

import click
import trio

from yukta import commands
from yukta.engine import Approval, Engine
from yukta.model import Conflict, Invalid, NotFound, encode_json

from ._output import one_line, say
from ._progress import REDRAW_INTERVAL, Progress

_SHORT_ANSWERS = {"y": "approve", "yes": "approve", "n": "reject", "no": "reject"}
_LONGEST_ANSWER = 4096


class Questions:
    """With nobody to ask, it says once for each node what the run is waiting for."""

    def __init__(self, engine: Engine, progress: Progress) -> None:
        self._engine = engine
        self._progress = progress
        self._can_ask = os.isatty(0) and sys.stderr.isatty()
        self._announced: set[tuple[str, str]] = set()

    async def ask(self) -> None:
        while True:
            waits = await self._engine.history.approvals()
            if waits and self._can_ask:
                async with self._progress.hidden():
                    await self._ask_while_open(waits[0])
            else:
                for wait in waits:
                    await self._announce(wait)
                await trio.sleep(REDRAW_INTERVAL)

    async def _announce(self, wait: Approval) -> None:
        if (place := (wait.workflow_id, wait.node_id)) not in self._announced:
            self._announced.add(place)
            async with self._progress.hidden():
                say(
                    f"{_headline(wait)} until {wait.expires_at}, and there is no terminal to ask "
                    "on.\nTo answer, run this on a terminal, or on a server, where "
                    "'yukta approvals' lists what is waiting."
                )

    async def _ask_while_open(self, wait: Approval) -> None:
        termios.tcflush(0, termios.TCIFLUSH)  # What was typed earlier is no answer to this.
        say(f"{_headline(wait)}:\n  {encode_json(wait.payload).decode()}")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._withdraw_when_closed, wait, nursery.cancel_scope)
            while self._can_ask and not await self._take_answer(wait):
                pass
            nursery.cancel_scope.cancel()

    async def _withdraw_when_closed(self, wait: Approval, asking: trio.CancelScope) -> None:
        while True:
            await trio.sleep(REDRAW_INTERVAL)
            waits = await self._engine.history.approvals()
            if all(other.wait_id != wait.wait_id for other in waits):
                return asking.cancel()

    async def _take_answer(self, wait: Approval) -> bool:
        choices = ", ".join(wait.decisions or ["approve", "reject", "or another word"])
        click.echo(f"Your decision ({one_line(choices)}): ", nl=False, err=True)
        line = b""
        try:
            await trio.lowlevel.wait_readable(0)
            line = os.read(0, _LONGEST_ANSWER)
        finally:
            if not line.endswith(b"\n"):
                say("")
        self._can_ask = bool(line)
        word = line.decode(errors="replace").strip()
        if word not in (wait.decisions or ()):
            word = _SHORT_ANSWERS.get(word.lower(), word)
        return bool(word) and await self._answer(wait, word)

    async def _answer(self, wait: Approval, decision: str) -> bool:
        signal = commands.SignalNode(wait.node_id, wait.name, decision, wait_id=wait.wait_id)
        try:
            await self._engine.command(wait.execution_id, signal)
        except Invalid as error:
            say(str(error))
            return False
        except (Conflict, NotFound):
            say("That answer came too late.")
        return True


def _headline(wait: Approval) -> str:
    return f"Node {one_line(wait.node_id)} waits for the signal '{one_line(wait.name)}'"
