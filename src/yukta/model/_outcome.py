"""How a run ended, for whoever waited for it."""

from msgspec import Struct

from ._json import Json, JsonObject
from ._status import Status


class Outcome(Struct, frozen=True, kw_only=True):
    """A run's end."""

    execution_id: str
    status: Status
    results: list[Json]  # The payloads that reached terminals, in order.
    has_more: bool = False  # Whether there were results besides these.
    error: str | None = None
    report: JsonObject = {}  # What its terminals said of it through `context.report`.
    failed_messages: int = 0  # Those that it, or a run below it, routed or dropped.
    in_doubt: bool = False  # Whether it lists a call in doubt.
