"""The rule file at work: one supervisor for its reactions, and one reviewer for its vetoes."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress

import msgspec
import trio
from cachetools import LRUCache

from yukta import commands
from yukta.engine import Review
from yukta.expressions import EvaluationError, Expression
from yukta.model import JsonObject, NotFound, as_text, to_builtins

from ._context import SupervisorContext
from ._events import FeedEvent
from ._plugins import Reviewer, Supervisor, Watcher
from ._rule_file import COMMAND_FIELDS, Deny, Rule, Then, When

RULES = "rules"  # Their id, and so the actor of their commands.

_RUNS_REMEMBERED = 10_000
_AUDIT_DEPTH = 500
_MATCHED = ("status", "module", "node_id", "workflow_id")
_RERUNS = (commands.Restart, commands.RestartFromNode, commands.Retry)
_MAKE_A_RUN = {
    f"{name}Command" for name in ("Restart", "RestartFromNode", "Retry", "RetryNode", "Recover")
}


def watchers_for(rules: list[Rule]) -> Iterator[Watcher]:
    if found := [Reaction(rule.when, rule.then) for rule in rules if rule.when and rule.then]:
        reactions = Reactions(found)
        yield Supervisor(id=RULES, handler=reactions.answer, wanted=reactions.may_answer)
    if vetoes := {rule.id: rule.deny for rule in rules if rule.deny}:
        yield Reviewer(id=RULES, handler=Vetoes(vetoes).review)


class Reaction:
    """One rule, and how often it has lately matched in each run."""

    def __init__(self, when: When, then: Then) -> None:
        self.when = when
        self.then = then
        self.reads_attempt = "attempt" in (when.text or "")
        keys = {"type": when.event} | {name: getattr(when, name) for name in _MATCHED}
        self._keys = [(name, value) for name, value in keys.items() if value is not None]
        self._matches = LRUCache[str, deque[float]](_RUNS_REMEMBERED)

    def fits(self, event: FeedEvent) -> bool:
        """All that can be told from the event alone."""
        for name, value in self._keys:
            if getattr(event, name, None) != value:
                return False
        if self.then.needs_a_node and getattr(event, "node_id", None) is None:
            return False
        return self.reads_attempt or self.holds(event, attempt=0)

    def holds(self, event: FeedEvent, attempt: int) -> bool:
        if self.when.condition is None:
            return True
        names = to_builtins(event) | {"attempt": attempt}
        return _verdict(self.when.condition, names) is True

    def is_due(self, execution_id: str) -> bool:
        """Count a match. Once there are enough, counting starts again."""
        time, times = trio.current_time(), self._matches.pop(execution_id, None) or deque()
        times.append(time)
        while time - times[0] > self.when.within_seconds:
            times.popleft()
        if len(times) < self.when.count:
            self._matches[execution_id] = times
        return len(times) >= self.when.count

    def command(self, event: FeedEvent) -> commands.Command:
        then, node_id = self.then, getattr(event, "node_id", None)
        if then.command == "RestartFromNode":
            start = then.start or node_id
            if then.start and then.start.startswith("metadata."):
                start = getattr(event, "metadata", {}).get(then.start.removeprefix("metadata."))
            if start in (None, "", "START"):
                return commands.Restart()
            return commands.RestartFromNode(as_text(start))
        kind: type[commands.Command] = getattr(commands, then.command)
        fields = {"node_id": node_id, "mode": then.mode, "reason": then.reason}
        return msgspec.convert({**fields, "immediate": then.immediate}, kind)


class Reactions:
    """Tries the rules in the file's order."""

    def __init__(self, reactions: list[Reaction]) -> None:
        self._reactions = reactions
        self._attempts = LRUCache[str, int](_RUNS_REMEMBERED)
        self._restarted = LRUCache[str, None](_RUNS_REMEMBERED)

    def may_answer(self, event: FeedEvent) -> bool:
        return any(reaction.fits(event) for reaction in self._reactions)

    async def answer(self, event: FeedEvent, context: SupervisorContext) -> None:
        run_id = event.execution_id
        for reaction in self._reactions:
            # A failure shows in a node and then in its run. Two restarts would do the work twice.
            if run_id in self._restarted:
                return
            if not reaction.fits(event):
                continue
            if reaction.reads_attempt and not reaction.holds(
                event, await self._attempt(run_id, context)
            ):
                continue
            if reaction.is_due(run_id):
                command = reaction.command(event)
                was_sent = await context.send(run_id, command) or context.dry_run
                if was_sent and isinstance(command, _RERUNS):
                    self._restarted[run_id] = None

    async def _attempt(self, execution_id: str, context: SupervisorContext) -> int:
        """The restarts and retries by rules on the way to a run. The store keeps them."""
        attempt = 0
        run_id: str | None = execution_id
        with suppress(NotFound):  # What retention has removed no longer counts.
            while run_id is not None and run_id not in self._attempts:
                run_id, by_a_rule = await _predecessor(run_id, context)
                attempt += by_a_rule
        attempt = self._attempts[execution_id] = attempt + self._attempts.get(run_id or "", 0)
        return attempt


async def _predecessor(run_id: str, context: SupervisorContext) -> tuple[str | None, bool]:
    """The run that this one was made from, and whether a rule made it."""
    earlier = (await context.history.snapshot(run_id)).continued_from
    if earlier is None:
        return None, False
    born = (await context.history.row(run_id)).started_at
    # A run's commands take turns, so the first to be audited after the birth is its cause.
    actors = (
        entry.actor
        for entry in reversed(await context.audit.newest(_AUDIT_DEPTH, earlier))
        if entry.applied and entry.time >= born and entry.command in _MAKE_A_RUN
    )
    return earlier, next(actors, None) == RULES


class Vetoes:
    """A condition that cannot be evaluated refuses."""

    def __init__(self, by_rule: dict[str, Deny]) -> None:
        self._by_rule = by_rule

    async def review(self, review: Review) -> str | None:
        for rule_id, deny in self._by_rule.items():
            if isinstance(review.command, deny.kind) and (
                deny.condition is None or _verdict(deny.condition, _names(review)) is not False
            ):
                return deny.reason or f"denied by rule {rule_id}"
        return None


def _names(review: Review) -> JsonObject:
    fields = {key: getattr(review.command, name, None) for key, name in COMMAND_FIELDS.items()}
    names = {"executionId": review.execution_id, "actor": review.actor}
    return names | dict(to_builtins(fields))


def _verdict(condition: Expression, names: JsonObject) -> object:
    """`None` if it cannot be evaluated."""
    try:
        return condition.evaluate_on(names)
    except EvaluationError:
        return None
