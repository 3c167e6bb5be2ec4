"""What expressions and placeholders may know of a run, besides the message in hand."""

from typing import TYPE_CHECKING, Protocol

from yukta.model import JsonObject

if TYPE_CHECKING:
    from yukta.settings import Settings


class Scope(Protocol):
    """The part of a node's context that is read here."""

    @property
    def start(self) -> JsonObject:
        """The run's start payload, without the `yukta.*` keys."""

    @property
    def execution_id(self) -> str: ...

    @property
    def session_id(self) -> str: ...

    @property
    def workflow_id(self) -> str: ...

    @property
    def node_id(self) -> str: ...

    @property
    def settings(self) -> "Settings": ...

    def secret(self, name: str) -> str: ...
