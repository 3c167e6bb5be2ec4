"""Matches the steps of one attempt with the notes that earlier attempts and lives have left.

A step is named `<cursors>/<its enclosing step>/<name>/<use>`. Three rules keep a replay from
repeating a call:

- A failure is replayed for good once the code has gone on to another step. Otherwise a retry
  could ship an order that was refunded because shipping failed.
- One name is for one task at a time, since tasks start in no set order and would swap results.
- No new call begins while one that was recorded is still to be asked for. Its step may only have
  been renamed.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import trio
from msgspec import Struct, structs

from yukta.engine.journal import (
    AttemptFailed,
    AttemptPending,
    ChildFailed,
    InputId,
    enclosing_steps,
    has_acted,
)
from yukta.engine.node import LiveNode
from yukta.model import BadInput, now, quoted

_TIME_TO_CATCH_UP = 2.0  # For steps side by side, one of which may come to a new step first.


class _Uses(Struct):
    """Of one name."""

    count: int = 0
    task: trio.lowlevel.Task | None = None
    nursery: trio.Nursery | None = None  # That of the task, if the plugin started it.
    is_open: bool = False

    @property
    def is_taken(self) -> bool:
        """By another task, which runs side by side with the present one."""
        nursery = None if self.task is trio.lowlevel.current_task() else self.nursery
        return self.is_open or bool(nursery and nursery in nursery.parent_task.child_nurseries)


class StepHistory:
    """Made at an attempt's first step, and again after each cursor."""

    def __init__(
        self,
        node: LiveNode,
        input_id: InputId,
        attempt: int,
        cursors: int,
        task: trio.lowlevel.Task | None,
    ) -> None:
        self._node, self._input_id, self._attempt = node, input_id, attempt
        self._cursors = cursors
        self._task = task  # The one in which the engine called the plugin.
        self._uses: dict[str, dict[str, _Uses]] = {}  # By scope and name.
        self._failed: list[str] = []  # Steps whose failure the code has, and has not moved past.
        self._failed_scopes: dict[tuple[str, str], str] = {}
        steps = node.ledger.steps(input_id)
        self._unvisited = dict.fromkeys(name for name, note in steps if has_acted(note))
        self._finished: set[str] = set()  # What lies inside these will not be asked for.

    @contextmanager
    def visit(self, scope: str, name: str) -> Iterator[str]:
        """Gives the step's full name, for the length of the step."""
        uses = self._claim(scope, name)
        step = f"{self._cursors}/{scope}/{name}/{uses.count}"
        self.count_as_visited(step)
        try:
            yield step
        finally:
            uses.is_open = False
            self._leave(step)
            note = self._node.ledger.find(self._input_id, step)
            if isinstance(note, AttemptFailed | ChildFailed) and not note.is_handled:
                self._failed.append(step)

    def count_as_visited(self, step: str) -> None:
        if step in self._unvisited:
            del self._unvisited[step]
            self._node.notify()

    async def begin(self, step: str, acts: bool) -> None:
        """Before a step does anything that is not a replay."""
        if acts and self._unvisited:
            await self._wait_for_recorded_calls(step)
        if self._failed:
            # Cancelled code has handled nothing, so it must record no step as if it had.
            await trio.lowlevel.checkpoint_if_cancelled()
            ledger, input_id = self._node.ledger, self._input_id
            for name in self._failed:
                if isinstance(note := ledger.find(input_id, name), AttemptFailed | ChildFailed):
                    ledger.write(input_id, name, structs.replace(note, is_handled=True))
            self._failed = []

    @contextmanager
    def scope_for(self, step: str, request: str) -> Iterator[str]:
        """The scope for the steps inside `step`, which runs a processor.

        If the same request has just failed, this takes over the steps of that one, so what
        succeeded there is kept and what failed there is tried again.
        """
        ledger, input_id = self._node.ledger, self._input_id
        name = (step.rpartition("/")[0], request)
        scope = self._failed_scopes.pop(name, step)
        if scope != step and ledger.find(input_id, step) is None:
            for inner, note in ledger.steps(input_id):
                if f"/{scope}/" in inner and isinstance(note, AttemptFailed | ChildFailed):
                    ledger.write(input_id, inner, structs.replace(note, attempt=0))
            ledger.write(input_id, step, AttemptPending(self._attempt))
        try:
            yield scope
        except Exception:
            self._failed_scopes[name] = scope
            raise
        finally:
            self._leave(scope)

    def _leave(self, scope: str) -> None:
        """A failure inside a step counts only as that step's."""
        self._uses.pop(scope, None)
        self._failed = [step for step in self._failed if f"/{scope}/" not in step]
        if self._unvisited:
            self._finished.add(scope)

    def _claim(self, scope: str, name: str) -> _Uses:
        uses = self._uses.setdefault(scope, {}).setdefault(name, _Uses())
        if uses.is_taken:
            raise BadInput(
                f"The name {quoted(name)} is used by steps that run side by side, so a replay "
                f'could swap their results. Give each its own, such as f"{name}-{{index}}"'
            )
        task = trio.lowlevel.current_task()
        # On the server, each step of a placed node has a task of its own.
        is_plugins = task is not self._task and not self._node.vertex.policy.placement
        uses.count, uses.is_open = uses.count + 1, True
        uses.task, uses.nursery = task, task.parent_nursery if is_plugins else None
        return uses

    async def _wait_for_recorded_calls(self, step: str) -> None:
        node = self._node
        with node.abandonable():
            with (
                trio.move_on_after(_TIME_TO_CATCH_UP),
                node.timer(now()),
            ):  # It is not to be parked.
                while self._first_unvisited():
                    await node.wait_for_change()
            if recorded := self._first_unvisited():
                why = (
                    f"Node {node.id} is held: its step {_shown(recorded)} has made a call, and its "
                    f"code now asks for {_shown(step)} instead. Bring that step back: restart "
                    "the server with the old code, or stop the run with CANCEL and retry it with "
                    "the old options"
                )
                with node.run.showing_blocked(node.id, why):
                    while self._first_unvisited():
                        await node.wait_for_change()

    def _first_unvisited(self) -> str | None:
        self._unvisited = {
            step: None
            for step in self._unvisited
            if self._finished.isdisjoint(enclosing_steps(step))
        }
        return next(iter(self._unvisited), None)


def _shown(step: str) -> str:
    return quoted(step.partition("//")[2].removesuffix("/1"))
