"""Budgets. What was spent is stored with the run; what calls in flight may yet spend is not."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

import attrs
import trio

from yukta.model import Fatal
from yukta.plugin import Context, option

from ._guards import Refused

Amounts = Mapping[str, float]  # Of `tokens`, `cost` and `calls`.


class BudgetSpent(Refused):
    """No call may follow."""


@attrs.frozen(kw_only=True)
class ToolBudget:
    max_calls: int | None = option(None, at_least=0, doc="Most tool calls")
    agent: str = option("", doc="Use under this name is counted apart from the rest of the run")
    hard_stop: bool = option(False, doc="End the whole run, whatever the failure policy")

    def limits(self) -> dict[str, float | None]:
        return {"calls": self.max_calls}

    def check(self, context: Context) -> Amounts:
        """What is left under each limit. Raises if that is nothing for any of them."""
        spent, left = self.spend(context), {}
        for kind, limit in self.limits().items():
            if limit is None:
                continue
            used = round(spent.get(kind, 0), 9)  # Ten times 0.1 has to reach 1.
            if used >= limit:
                whose = f" of '{self.agent}'" if self.agent else ""
                raise (Fatal if self.hard_stop else BudgetSpent)(
                    f"The budget{whose} is used up: {used:.10g} of max{kind.title()} {limit:.10g}"
                )
            left[kind] = limit - used
        return left

    def spend(self, context: Context, **amounts: float) -> Amounts:
        return context.tally(f"budget/{self.agent}", **amounts)

    def spend_call(self, context: Context) -> None:
        """A tool call is counted before it is made, so it has nothing to reserve."""
        self.check(context)
        self.spend(context, calls=1)


@attrs.frozen(kw_only=True)
class Budget(ToolBudget):
    max_tokens: int | None = option(None, at_least=0, doc="Most input plus output tokens")
    max_cost: float | None = option(None, at_least=0, doc="Most cost; needs `prices`")

    def limits(self) -> dict[str, float | None]:
        return {"tokens": self.max_tokens, "cost": self.max_cost, "calls": self.max_calls}

    @asynccontextmanager
    async def reserve(self, context: Context, share: Amounts) -> AsyncIterator[None]:
        """Hold the most that a call can spend, once the calls in flight cannot use up the rest.

        So however many run at once, only the last call to start can go over a limit.
        """
        if not self.check(context):
            yield
            return
        held = _reservations.setdefault((context.root_id, self.agent), _Reservations())
        with context.waiting():
            async with held.queue:  # What is left goes to the earliest messages.
                while held.could_use_up(self.check(context)):
                    await held.released.park()
                held.shares.append(share)
        try:
            yield
        finally:
            held.shares.remove(share)
            held.released.unpark_all()


class _Reservations:
    def __init__(self) -> None:
        self.shares: list[Amounts] = []
        self.queue = trio.StrictFIFOLock()
        self.released = trio.lowlevel.ParkingLot()

    def could_use_up(self, left: Amounts) -> bool:
        return any(sum(share.get(kind, 0) for share in self.shares) >= left[kind] for kind in left)


# By root run and agent, for as long as a call holds a share or waits for one.
_reservations = WeakValueDictionary[tuple[str, str], _Reservations]()
