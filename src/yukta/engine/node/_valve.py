"""What pauses, steps and breakpoints let through to a node. It decides, and the node waits."""

import re
from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct

from yukta.engine.journal import ValveState
from yukta.expressions import ParseError, Scope, Text
from yukta.model import BadInput, Invalid, Message

_FIELD = re.compile(r"payload([.\[][^}]+)?|metadata\.[^}]+")


class Valve(Struct, eq=False):
    """Counts the messages it lets by, so that "step 3" means the same after a restart."""

    state: ValveState
    admitted: int
    # The places, in that count, of the calls that wait for their next attempt or step.
    waiting_calls: list[int] = []

    @property
    def is_holding(self) -> bool:
        return self.state.paused or self.state.stepping

    def allowance(self, wanted: int, run_is_paused: bool) -> int:
        """How many of the next messages may pass, breakpoints aside."""
        if run_is_paused or self.is_holding:
            return max(0, min(wanted, self.state.until - self.admitted))
        return wanted

    def before_breakpoint(self, messages: Sequence[Message], scope: Scope) -> int:
        """How many of these come before the first match. At a match, the valve pauses."""
        state = self.state
        if state.breakpoint is None:
            return len(messages)
        field, wanted = state.breakpoint
        read = field_reader(field)
        for place, message in enumerate(messages):
            try:
                matches = read.fill_text(message, scope) == wanted
            except BadInput:
                continue
            if matches:
                if place == 0:
                    state.paused, state.until, state.breakpoint = True, 0, None
                    state.finishing = self.admitted
                return place
        return len(messages)

    def step(self, count: int, run_is_paused: bool) -> None:
        """A call that a pause holds back counts as one of the messages, and goes first."""
        state = self.state
        state.paused |= not (run_is_paused or self.is_holding)
        is_paused = run_is_paused or state.paused
        held = {place for place in self.waiting_calls if is_paused and place >= state.finishing}
        released = sorted(held)[:count]
        if len(released) == count:
            state.finishing = released[-1] + 1
        else:
            state.finishing = state.until = max(state.until, self.admitted) + count - len(released)


@lru_cache(maxsize=64)
def field_reader(field: str) -> Text:
    """A breakpoint's field reads as the placeholder of the same name does."""
    try:
        if _FIELD.fullmatch(field):
            return Text(f"${{{field}}}")
    except ParseError:
        pass
    raise Invalid(f"A breakpoint's field is payload, payload.a.b or metadata.key, not {field!r}")
