"""Signals: the answers that people and programs give to a node that waits."""

from msgspec import Struct

from yukta.model import Json


class Question(Struct, frozen=True):
    """The signal that a node waits for."""

    name: str
    decisions: tuple[str, ...] | None = ("approve", "reject")  # In any case; `None` takes any word.
    accept_early: bool = False

    def spelling_of(self, decision: str) -> str | None:
        """The decision as this question spells it, or `None` if it is not an answer."""
        if self.decisions is None:
            return decision
        return next((word for word in self.decisions if word.lower() == decision.lower()), None)


class Signal(Struct, frozen=True):
    """An answer."""

    name: str
    decision: str
    data: Json = None
    actor: str | None = None
