"""The parts of one node in one run, and what it needs from that run."""

from ._clocks import Activity, Clock, ClockGroup, timeout_text
from ._errors import (
    Abandoned,
    CutOffEarlier,
    DidNotHappen,
    EngineFault,
    as_the_engine,
    cause_of,
    checking_result,
    contains,
    explain,
    interruption_in,
    is_interruption,
    kinds_of,
    primary_error,
    timed_out,
    unwrap_group,
)
from ._failure_policy import may_retry, retry_delay, routes_as_doubt, spend_budget
from ._host import ChildRequest, ChildResult
from ._node import LiveNode
from ._outbox import Subscriber
from ._phase import Cause, Phase
from ._services import Heartbeat, Series, Services
from ._shared import Resource, SharedResources
from ._signals import (
    deliver_signal,
    expire_wait,
    give_up_waits,
    open_wait,
    reopen_waits,
    take_early_signal,
)
from ._valve import field_reader

__all__ = [
    "Abandoned",
    "Activity",
    "Cause",
    "ChildRequest",
    "ChildResult",
    "Clock",
    "ClockGroup",
    "CutOffEarlier",
    "DidNotHappen",
    "EngineFault",
    "Heartbeat",
    "LiveNode",
    "Phase",
    "Resource",
    "Series",
    "Services",
    "SharedResources",
    "Subscriber",
    "as_the_engine",
    "cause_of",
    "checking_result",
    "contains",
    "deliver_signal",
    "expire_wait",
    "explain",
    "field_reader",
    "give_up_waits",
    "interruption_in",
    "is_interruption",
    "kinds_of",
    "may_retry",
    "open_wait",
    "primary_error",
    "reopen_waits",
    "retry_delay",
    "routes_as_doubt",
    "spend_budget",
    "take_early_signal",
    "timed_out",
    "timeout_text",
    "unwrap_group",
]
