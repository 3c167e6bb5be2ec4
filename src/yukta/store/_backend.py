"""The little that differs between databases. All of it blocks, so it runs on a thread."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from sqlalchemy import ColumnElement, Connection, Engine

from yukta.model import Unavailable


class Unreachable(Unavailable):
    """The database is down or still starting, so a later try may succeed."""


class Backend(ABC):
    """A database, to which each server writes on one connection."""

    durable: ClassVar[bool] = True
    is_shared = False  # Whether other servers may have it open too.
    poll = 0.1  # Seconds between two looks at what other servers have done.
    commit_options: tuple[ColumnElement[Any], ...] = ()  # Evaluated as each commit is fenced.
    engine: Engine

    @abstractmethod
    def open(self) -> None:
        """Connect, and upgrade the format. Raises `Unavailable` with the reason."""

    @abstractmethod
    def close(self) -> None:
        """It may be called after `open` failed."""

    @abstractmethod
    def commit(self, number: int, write: Callable[[Connection], None]) -> None:
        """Make the changes durable, all or none. Those of the boot have the number 0."""

    def exclude_others(self, connection: Connection) -> None:  # noqa: B027
        """Wait for, and then hold off, the other servers' commits that call this."""

    def end_stalled_commits(self) -> None:  # noqa: B027
        """Roll back what a frozen server has begun, if the database does not do so by itself."""

    @abstractmethod
    def used_bytes(self) -> int:
        """How much is stored, not counting free space."""

    @abstractmethod
    def reclaim(self) -> bool:
        """Give some freed space back, and say whether there is more."""
