"""The services outside. They know a call by what it says and by its key, and they never forget."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import trio

import yukta
from yukta.model import iso_time, now

from ._scenario import Scenario
from ._workflows import first_mapper_of

STEPS = ("charge", "ship", "refund", "release")


class Declined(Exception):
    """An error of the user's own, with a field that the user's code reads."""

    def __init__(self, item: str, *, code: int) -> None:
        super().__init__(f"{item} was declined")
        self.code = code


class Request(NamedTuple):
    """What a call asks for. A workflow means to ask for each such thing once."""

    block: str
    step: str | None
    item: str
    trail: str

    @property
    def number(self) -> int:
        """That of the start payload's item which it comes from."""
        return int(self.item.partition(".")[0])


@dataclass
class Try:
    """One arrival of a request."""

    request: Request
    key: str
    effect: str
    version: int
    time: int  # Its place among all that happened.
    reply: Any
    wall_time: str
    took_effect: bool = False
    receipt: object = None  # From the caller, if it was given a reply that said what happened.


class World:
    """`acknowledge` is asked for a receipt whenever a reply has reached its caller."""

    def __init__(self, scenario: Scenario, acknowledge: Callable[[], object]) -> None:
        self.tries = defaultdict[Request, list[Try]](list)
        self.time = 0
        self._scenario = scenario
        self._acknowledge = acknowledge

    def effect_of(self, key: str) -> Try | None:
        """What a person finds who asks the service whether a call arrived."""
        tries = (each for made in self.tries.values() for each in made)
        return next((each for each in tries if each.key == key and each.took_effect), None)

    async def call(
        self, request: Request, key: str, effect: str, version: int, seconds: float, reply: Any
    ) -> Any:
        self.time += 1
        made = self.tries[request]
        fault = self._fault(request, len(made))
        made.append(this := Try(request, key, effect, version, self.time, reply, iso_time(now())))
        error = self._refusal(request, version, fault)
        this.took_effect = error is None and fault != "never arrives"
        await trio.sleep(seconds)
        if fault in ("no reply", "never arrives"):
            await trio.sleep_forever()
        if fault == "lost reply":
            raise (yukta.InDoubt if effect == "once" else yukta.CallFailed)("The service hung up")
        this.receipt = self._acknowledge()
        if error is not None:
            raise error
        return reply

    def _fault(self, request: Request, earlier: int) -> str | None:
        for fault in self._scenario.faults:
            is_hit = (fault.block, fault.item) == (request.block, request.number)
            if is_hit and request.step in (None, STEPS[fault.step]) and earlier < len(fault.tries):
                return fault.tries[earlier]
        return None

    def _refusal(self, request: Request, version: int, fault: str | None) -> Exception | None:
        if fault == "busy":
            return yukta.CallFailed("The service is busy")
        for defect in self._scenario.defects:
            if (defect.block, defect.item) == (request.block, request.number) and version < 2:
                culprit = first_mapper_of(defect.block) if defect.in_mapper else defect.block
                return yukta.CallFailed(f"The service wants an edit of {culprit}", retryable=False)
        # Once it is refunded it could be shipped, so code that asks again gets another answer.
        is_refunded = request._replace(step="refund") in self.tries
        if request.step == "ship" and request.number % 2 and not is_refunded:
            return Declined(request.item, code=51)
        return None
