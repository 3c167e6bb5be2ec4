"""Ending many waits at once."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import trio


class WaitScope:
    """Ends all the waits that are made under it, from `cancel` or from its deadline on."""

    def __init__(self, deadline: float = math.inf) -> None:
        self._deadline = deadline
        self._scopes: set[trio.CancelScope] = set()

    @property
    def is_cancelled(self) -> bool:
        return trio.current_time() >= self._deadline

    @contextmanager
    def move_on_after(self, seconds: float = math.inf) -> Iterator[trio.CancelScope]:
        with trio.move_on_at(min(self._deadline, trio.current_time() + seconds)) as scope:
            self._scopes.add(scope)
            try:
                yield scope
            finally:
                self._scopes.discard(scope)

    def cancel(self) -> None:
        self._deadline = -math.inf
        for scope in self._scopes:
            scope.cancel()
