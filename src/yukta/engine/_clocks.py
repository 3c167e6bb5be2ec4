"""Timeouts that a pause can stop. Each is a cancel scope whose deadline moves."""

import math
from types import TracebackType
from typing import Self

import trio


class ClockGroup:
    """Clocks that are frozen together."""

    __slots__ = ("clocks", "frozen")

    def __init__(self) -> None:
        self.frozen = False
        self.clocks: set[Clock] = set()

    def freeze(self, frozen: bool) -> None:
        if frozen != self.frozen:
            self.frozen = frozen
            for clock in self.clocks:
                clock.adjust(0)


class Clock:
    """Cancels its block after running for `limit` seconds.

    It runs while it has at least one reason to, and its group is not frozen.
    """

    __slots__ = ("_group", "_latest", "_reasons", "_scope", "_since", "_spent", "limit")

    def __init__(
        self,
        limit: float,
        group: ClockGroup,
        spent: float = 0,
        reasons: int = 1,
        scope: trio.CancelScope | None = None,
    ) -> None:
        self.limit = limit
        self._group = group
        self._spent = spent
        self._reasons = reasons
        self._since: float | None = None
        self._scope = scope or trio.CancelScope()
        self._latest = scope.deadline if scope else math.inf

    def __enter__(self) -> Self:
        self._scope.__enter__()
        self._group.clocks.add(self)
        if self._reasons:
            self.adjust(0)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> bool:
        self._group.clocks.discard(self)
        return bool(self._scope.__exit__(kind, error, trace))

    @property
    def ran_out(self) -> bool:
        return self._scope.cancelled_caught

    @property
    def spent(self) -> float:
        return self._spent + (0 if self._since is None else trio.current_time() - self._since)

    def adjust(self, reasons: int) -> None:
        """Add reasons to run, or take some away."""
        self._reasons += reasons
        self._spent = self.spent
        self._wind()

    def restart(self, reasons: int = 0) -> None:
        """Like `adjust`, and count from zero again."""
        self._reasons += reasons
        self._spent = 0
        self._wind()

    def cap(self, deadline: float) -> None:
        """Cancel by then at the latest, running or not."""
        self._latest = min(self._latest, deadline)
        self.adjust(0)

    def _wind(self) -> None:
        if self._reasons > 0 and not self._group.frozen:
            self._since = trio.current_time()
            self._scope.deadline = min(self._latest, self._since + self.limit - self._spent)
        else:
            self._since = None
            self._scope.deadline = self._latest


def ran_out(clock: str, seconds: float, option: str) -> str:
    """Every timeout's error names its clock and what sets it."""
    return f"The {clock} of {seconds:g} s ran out; {option} sets it"
