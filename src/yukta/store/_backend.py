"""The little that differs between databases. All of it blocks, so it runs on a thread."""

import os
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from sqlalchemy import Connection, Engine

from yukta.model import Unavailable


class Owned(Unavailable):
    """Another server owns the store, and this one could stand by for it."""


class Unreachable(Unavailable):
    """The database is down or still starting, so a later try may succeed."""


class Backend(ABC):
    """A database with one owner, who writes to it on one connection."""

    durable: ClassVar[bool] = True
    lease: ClassVar[float | None] = None  # An owner that is silent for this long loses the store.
    engine: Engine

    @abstractmethod
    def open(self) -> None:
        """Become the owner and upgrade the format. Raises `Unavailable` with the reason."""

    def take_over(self) -> bool:
        """After `open` raised `Owned`: become the owner, if that has now become possible."""
        raise NotImplementedError

    @abstractmethod
    def close(self) -> None:
        """Give up ownership and close the connections. It may be called after `open` failed."""

    @abstractmethod
    def commit(self, number: int, write: Callable[[Connection], None]) -> None:
        """Make the changes durable, all or none, and once however often this is repeated."""

    @abstractmethod
    def used_bytes(self) -> int:
        """How much is stored, not counting free space."""

    @abstractmethod
    def reclaim(self) -> bool:
        """Give some freed space back, and say whether there is more."""


def this_process() -> str:
    """How an owner is named to a second server."""
    return f"process {os.getpid()} on {socket.gethostname()}"
