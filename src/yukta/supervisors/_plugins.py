"""Supervisors and reviewers, as plugins declare them."""

import inspect
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, TypeAlias

import attrs
import trio

from yukta.plugin import in_thread

from ._events import FeedEvent
from ._feed import Wanted

Handler: TypeAlias = Callable[..., Any]


@attrs.frozen(kw_only=True, eq=False)
class Watcher:
    """What supervisors and reviewers have in common. A lower `order` comes first."""

    id: str
    handler: Handler
    order: int = 0
    # Its own, so that a function that hangs takes no thread from anything else.
    _threads: trio.CapacityLimiter = attrs.field(
        init=False, factory=lambda: trio.CapacityLimiter(8)
    )

    @property
    def origin(self) -> str:
        named = self.handler if hasattr(self.handler, "__qualname__") else type(self.handler)
        return f"{named.__module__}.{named.__qualname__}"

    async def call(self, *arguments: object) -> Any:
        """A plain `def` runs on a thread."""
        if inspect.iscoroutinefunction(self.handler):
            return await self.handler(*arguments)
        return await in_thread(partial(self.handler, *arguments), self._threads, abandon=True)


@attrs.frozen(kw_only=True, eq=False)
class Supervisor(Watcher):
    """Reads the feed and answers with commands. Its limit is by default the settings'."""

    wanted: Wanted | None = None
    dry_run: bool = False
    max_commands_per_second: int | None = None


@attrs.frozen(kw_only=True, eq=False)
class Reviewer(Watcher):
    """Sees each command before it is applied, and may refuse it."""


def supervisor(
    id: str,
    *,
    events: Collection[type[FeedEvent]] = (),
    dry_run: bool = False,
    max_commands_per_second: int | None = None,
) -> Callable[[Handler], Supervisor]:
    """Declare `function(event, context)`, which returns commands for the event's run, or `None`.

    It is given one event at a time: of the types in `events` or, without that, of every type.
    """
    _require_id(id, "supervisor")
    kinds = tuple(events)
    if not all(isinstance(kind, type) for kind in kinds):
        raise TypeError("`events` holds classes, such as yukta.supervisors.NodeStatusChanged")
    return lambda handler: Supervisor(
        id=id,
        handler=handler,
        wanted=(lambda event: isinstance(event, kinds)) if kinds else None,
        dry_run=dry_run,
        max_commands_per_second=max_commands_per_second,
    )


def reviewer(id: str, *, order: int = 0) -> Callable[[Handler], Reviewer]:
    """Declare `function(review)`, which returns the reason to refuse a command, or `None`."""
    _require_id(id, "reviewer")
    return lambda handler: Reviewer(id=id, handler=handler, order=order)


def _require_id(id: object, decorator: str) -> None:
    if not isinstance(id, str) or not id.strip():
        raise TypeError(f'Give it an id first: @yukta.{decorator}("my-id")')
