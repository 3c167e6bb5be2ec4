"""An engine together with its feed, its supervisors and its reviewers."""

import logging
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from typing import Literal

import trio
from msgspec import Struct

from yukta.engine import Engine, Review, running_engine
from yukta.graph import Registry
from yukta.model import Invalid
from yukta.settings import Settings
from yukta.store import Backend

from ._context import SupervisorContext
from ._feed import EventFeed
from ._plugins import Reviewer, Supervisor, Watcher
from ._rule_file import read_rules
from ._rules import watchers_for

log = logging.getLogger("yukta.supervisors")


class WatcherSummary(Struct, frozen=True, kw_only=True, rename="camel"):
    """Counts since boot. A reviewer has `applied` those it let pass, and `rejected` the rest."""

    id: str
    kind: Literal["SUPERVISOR", "CONTROL_PLANE"]
    type: str
    order: int
    dry_run: bool
    max_commands_per_second: int
    applied: int
    rejected: int
    recorded: int
    rate_limited: int
    unread_events: int
    dropped_events: int


class Supervision:
    """Watches from the moment it is made, and acts from `start` on."""

    def __init__(self, engine: Engine, watchers: list[Watcher], stack: ExitStack) -> None:
        self.engine = engine
        self.feed = EventFeed(engine)
        self._watchers = watchers
        self._outcomes = defaultdict[Watcher, Counter[str]](Counter)
        self._contexts: dict[Watcher, SupervisorContext] = {
            watcher: SupervisorContext(watcher, engine, self._outcomes[watcher])
            for watcher in watchers
            if isinstance(watcher, Supervisor)
        }
        self._subscriptions = {
            context: stack.enter_context(
                self.feed.subscribe(context.supervisor.wanted, context.miss_event)
            )
            for context in self._contexts.values()
        }
        engine.control.reviewers.extend(
            partial(self._review, watcher) for watcher in watchers if isinstance(watcher, Reviewer)
        )

    def start(self, nursery: trio.Nursery) -> None:
        nursery.start_soon(self.feed.run)
        for context, subscription in self._subscriptions.items():
            nursery.start_soon(context.follow, subscription, name=context.supervisor.id)

    def warn_of_unread(self) -> None:
        for context, subscription in self._subscriptions.items():
            if count := subscription.unread:
                log.warning(
                    "Supervisor %s stops with %d events unread", context.supervisor.id, count
                )

    def summaries(self) -> list[WatcherSummary]:
        """In review order."""
        return [self._summary(watcher) for watcher in self._watchers]

    def _summary(self, watcher: Watcher) -> WatcherSummary:
        context, counts = self._contexts.get(watcher), self._outcomes[watcher]
        return WatcherSummary(
            id=watcher.id,
            kind="SUPERVISOR" if context else "CONTROL_PLANE",
            type=watcher.origin,
            order=watcher.order,
            dry_run=context.dry_run if context else False,
            max_commands_per_second=context.limit if context else 0,
            applied=counts["applied"],
            rejected=counts["rejected"],
            recorded=counts["recorded"],
            rate_limited=counts["rate_limited"],
            unread_events=self._subscriptions[context].unread if context else 0,
            dropped_events=counts["dropped_events"],
        )

    async def _review(self, reviewer: Reviewer, review: Review) -> str | None:
        outcome = "rejected"  # Also if it fails.
        try:
            reason: object = await reviewer.call(review)
            if reason is None:
                outcome = "applied"
            elif not isinstance(reason, str):
                raise TypeError(f"Reviewer {reviewer.id} returned {reason!r}, not text or None")
            return reason
        finally:
            self._outcomes[reviewer][outcome] += 1


@asynccontextmanager
async def supervised_engine(
    settings: Settings,
    registry: Registry,
    watchers: Iterable[Watcher] = (),
    *,
    backend: Backend | None = None,
    before_recovery: Callable[[Supervision], None] | None = None,
    waits_for_database: bool = False,
) -> AsyncIterator[Supervision]:
    """`running_engine`, with these watchers and the rule file's. They see what recovery does."""
    everyone = list(watchers)
    if path := settings.supervisor.rules.file:
        everyone += watchers_for(await trio.to_thread.run_sync(read_rules, path, settings))
    everyone = _in_review_order(everyone)
    made: list[Supervision] = []

    def attach(engine: Engine) -> None:
        made.append(Supervision(engine, everyone, stack))
        if before_recovery is not None:
            before_recovery(made[0])

    with ExitStack() as stack:
        async with (
            running_engine(
                settings,
                registry,
                backend=backend,
                before_recovery=attach,
                waits_for_database=waits_for_database,
            ),
            trio.open_nursery() as nursery,
        ):
            made[0].start(nursery)
            try:
                yield made[0]
            finally:
                made[0].warn_of_unread()
            nursery.cancel_scope.cancel()


def _in_review_order(watchers: list[Watcher]) -> list[Watcher]:
    known: dict[tuple[type, str], Watcher] = {}
    for watcher in watchers:
        first = known.setdefault((type(watcher), watcher.id), watcher)
        if first is not watcher:
            raise Invalid(
                f"The {type(watcher).__name__.lower()} {watcher.id} is declared twice, "
                f"by {first.origin} and by {watcher.origin}; rename one of them"
            )
    return sorted(known.values(), key=lambda watcher: watcher.order)
