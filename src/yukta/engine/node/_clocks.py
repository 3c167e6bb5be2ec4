"""Timeouts that a pause can stop. Each is a cancel scope whose deadline moves."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Self

import trio
from msgspec import Struct, field


class DeadlineUpdater:
    """Gives clocks their deadlines one tick after they restart, still counted from that moment.

    Moving a deadline is costly, and an idle clock may start and stop many times in one tick.
    Without this, a stream through an async function takes a third longer.
    """

    def __init__(self) -> None:
        self._started: set[Clock] = set()
        self._rest = trio.lowlevel.ParkingLot()

    def add(self, clock: "Clock") -> None:
        if not self._started:
            self._rest.unpark()
        self._started.add(clock)

    @trio.lowlevel.enable_ki_protection
    async def update_forever(self) -> None:
        while True:
            while self._started:
                self._started.pop().set_deadline()
            await self._rest.park()


class ClockGroup(Struct, eq=False):
    """Clocks that are frozen together."""

    updater: DeadlineUpdater
    frozen: bool = False
    clocks: set["Clock"] = set()

    def freeze(self, frozen: bool) -> None:
        if frozen != self.frozen:
            self.frozen = frozen
            for clock in self.clocks:
                clock.adjust(0)


class Clock(Struct, eq=False):
    """Cancels its block after running for `limit` seconds.

    It runs while it has at least one reason to, and its group is not frozen.
    """

    limit: float
    group: ClockGroup
    already_spent: float = 0
    reasons: int = 1
    name: str = ""  # One with a name counts on while its run is parked.
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    latest: float = math.inf  # It cancels by then, running or not.
    _since: float | None = None
    _due: float = math.inf
    _deadline: float = math.inf  # What the scope was last given.

    def __enter__(self) -> Self:
        if self.reasons:
            self.adjust(0)
            self.set_deadline()
        self.scope.__enter__()
        self.group.clocks.add(self)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> bool:
        self.group.clocks.discard(self)
        return bool(self.scope.__exit__(kind, error, trace))

    @property
    def ran_out(self) -> bool:
        return self.scope.cancelled_caught

    @property
    def spent(self) -> float:
        lately = 0 if self._since is None else trio.current_time() - self._since
        return self.already_spent + lately

    @property
    def due(self) -> float:
        """When it runs out, if it is running."""
        return self._due

    def adjust(self, reasons: int) -> None:
        """Add reasons to run, or take some away."""
        self.restart(reasons, self.spent)

    def restart(self, reasons: int = 0, spent: float = 0) -> None:
        """Like `adjust`, and count on from `spent`."""
        self.reasons += reasons
        self.already_spent, self._since, self._due = spent, None, math.inf
        if self._deadline < self.latest:
            self.set_deadline()  # At once, or the old one could still fire.
        if self.reasons > 0 and not self.group.frozen:
            self._since = trio.current_time()
            self._due = self._since + self.limit - spent
            self.group.updater.add(self)

    def cap(self, deadline: float) -> None:
        self.latest = min(self.latest, deadline)
        self.set_deadline()

    def set_deadline(self) -> None:
        """It cannot fail, so no clock can break the updater that all runs share."""
        if (deadline := min(self.latest, self._due)) != self._deadline:
            self.scope.deadline = self._deadline = deadline


def timeout_text(clock: str, seconds: float, option: str) -> str:
    """Every timeout's error names its clock and what sets it."""
    return f"The {clock} of {seconds:g} s ran out; {option} sets it"


class Activity(Struct, eq=False):
    """Keeps an idle clock running while a call works, and not while it waits."""

    _clock: Clock | None
    _on_pause: Callable[[], None]
    prevents_parking: bool = False  # A replay would not bring the call back to where it is.
    _pauses: int = 1  # Outside its `with` block, a call is not at work.

    @property
    def is_waiting(self) -> bool:
        return self._pauses > 0

    @property
    def time_limit(self) -> float:
        return self._clock.limit if self._clock else 0

    def __enter__(self) -> None:
        self._pauses -= 1
        if self._clock and not self._pauses:
            self._clock.restart(+1)

    def __exit__(self, *_: object) -> None:
        self._pauses += 1
        if self._clock and self._pauses == 1:
            self._clock.restart(-1)
        self._on_pause()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    def beat(self) -> None:
        if self._clock and not self._pauses:
            self._clock.restart()
