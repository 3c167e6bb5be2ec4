"""What a page is given, and what it gives back."""

from typing import Any, NamedTuple

import attrs

from yukta.model import Forbidden
from yukta.service import Invocation, Operation

from ._drawings import Drawings


@attrs.frozen
class Visit:
    """One request for a page."""

    call: Invocation
    drawings: Drawings
    is_refresh: bool  # The page is open already, and wants only the parts that change.

    def may(self, operation: Operation[..., Any]) -> bool:
        """Whether to offer a control. The operation's own rule decides."""
        try:
            operation.admit(self.call.caller)
        except Forbidden:
            return False
        return True


class Page(NamedTuple):
    """A template and what it shows."""

    template: str
    context: dict[str, Any]
    status: int = 200


class Redirect(NamedTuple):
    """Go to another page."""

    location: str
