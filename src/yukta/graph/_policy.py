"""What the engine does around a node, which never sees its `engine` block, and around a run."""

from enum import StrEnum
from functools import cached_property

import attrs

from yukta.expressions import Expression
from yukta.model import quoted
from yukta.plugin import Effect, OptionError, option


class OnError(StrEnum):
    """What becomes of a message after its last attempt fails."""

    FAIL = "FAIL"
    CONTINUE = "CONTINUE"
    ROUTE = "ROUTE"


class JoinRule(StrEnum):
    """What a node does when a parent fails."""

    ALL_SUCCESS = "ALL_SUCCESS"
    ALL_DONE = "ALL_DONE"
    ONE_SUCCESS = "ONE_SUCCESS"

    def is_broken_by(self, failed: int, parents: int) -> bool:
        if not failed or self is JoinRule.ALL_DONE:
            return False
        return self is JoinRule.ALL_SUCCESS or failed == parents


class OnDoubt(StrEnum):
    """What becomes of a message whose call may or may not have happened."""

    ABORT = "ABORT"
    ROUTE = "ROUTE"


class OnLimit(StrEnum):
    """What becomes of a start that finds its workflow's concurrency used up."""

    QUEUE = "QUEUE"
    SKIP = "SKIP"
    CANCEL_OLDEST = "CANCEL_OLDEST"


@attrs.frozen
class Concurrency:
    limit: int = option(at_least=1, doc="Runs at once, for each value of the key")
    key: Expression | None = option(None, doc="Groups runs by their start payload")
    on_limit: OnLimit = option(OnLimit.QUEUE, doc="What a further start does")
    max_queued: int = option(1000, at_least=0, doc="Runs that may wait for one value of the key")


@attrs.frozen
class RateLimit:
    per_second: float = option(above=0, doc="Attempts a second, across all runs")
    key: str | None = option(None, doc="Shares the limit among the session's nodes with this key")


@attrs.frozen
class Retry:
    max_attempts: int = option(3, at_least=1, at_most=10, doc="Attempts, the first included")
    backoff_ms: float = option(200, at_least=0, doc="The first delay; each next one is double")
    max_backoff_ms: float = option(
        attrs.Factory(lambda self: max(self.backoff_ms, 10_000), takes_self=True),
        at_least=0,
        doc="The longest delay",
    )
    retry_on: tuple[str, ...] = option((), doc="The only error classes that are retried")
    no_retry_on: tuple[str, ...] = option((), doc="Error classes that are never retried")

    def __attrs_post_init__(self) -> None:
        errors = [
            OptionError("noRetryOn", f"{quoted(name)} is in retryOn too")
            for name in sorted(set(self.retry_on) & set(self.no_retry_on))
        ]
        if self.max_backoff_ms < self.backoff_ms:
            errors.append(OptionError("maxBackoffMs", "must be at least backoffMs"))
        _refuse(errors)


@attrs.frozen
class FailureBudget:
    max_failures: int = option(at_least=0, doc="Failures that the window may hold")
    window_ms: float = option(above=0, doc="The length of the sliding window")


@attrs.frozen
class Placement:
    pool: str = option("default", doc="The workers or the cluster that make the node's attempts")
    batch: bool = option(
        True, doc="Send a pure function many messages at once, which rules out `context.state`"
    )

    def __attrs_post_init__(self) -> None:
        if not 0 < len(self.pool) <= 256 or "," in self.pool or self.pool != self.pool.strip():
            raise OptionError("pool", "must be 1 to 256 characters, with no comma or outer space")


@attrs.frozen(slots=False)
class Policy:
    retry: Retry | None = option(None, doc="Try a failed message again")
    on_error: OnError = option(OnError.FAIL, doc="What follows a message's last failed attempt")
    failure_budget: FailureBudget | None = option(None, doc="Fail the node on too many failures")
    trigger: JoinRule = option(JoinRule.ALL_SUCCESS, doc="Which parents must succeed")
    element_timeout_ms: int | None = option(None, above=0, doc="Time limit of one attempt")
    deadline_ms: int | None = option(None, above=0, doc="Time limit of the node")
    idempotent: bool | None = option(None, doc="Whether repeating the node's call is harmless")
    into: str | None = option(None, doc="Keep the input, with the result under this field")
    rate_limit: RateLimit | None = option(None, doc="Space the attempts evenly")
    on_doubt: OnDoubt = option(OnDoubt.ABORT, doc="What follows a call that was cut off")
    placement: Placement | None = option(None, doc="Make the attempts on other machines")

    def __attrs_post_init__(self) -> None:
        errors = []
        if self.failure_budget and self.on_error is OnError.FAIL:
            errors.append(OptionError("failureBudget", "needs onError CONTINUE or ROUTE"))
        if self.deadline_ms and self.deadline_ms <= (self.element_timeout_ms or 0):
            errors.append(OptionError("deadlineMs", "must be above elementTimeoutMs"))
        _refuse(errors)

    def effect_of(self, declared: Effect) -> Effect:
        """A call's effect, once `idempotent` has had its say."""
        if self.idempotent is None or declared == "none":
            return declared
        return "repeatable" if self.idempotent else "once"

    @property
    def guarding_keys(self) -> list[str]:
        """The keys in use that act on single messages."""
        in_use = {
            "retry": self.retry,
            "onError": self.on_error is not OnError.FAIL,
            "elementTimeoutMs": self.element_timeout_ms,
            "onDoubt": self.on_doubt is OnDoubt.ROUTE,
        }
        return [key for key, used in in_use.items() if used]

    @property
    def routing_key(self) -> str | None:
        """The key that sends messages to the error port, if one does."""
        if self.on_error is OnError.ROUTE:
            return "onError"
        return "onDoubt" if self.on_doubt is OnDoubt.ROUTE else None

    @cached_property
    def guards_messages(self) -> bool:
        """Whether an attempt may fail while the node lives on, so its output must be held back."""
        return bool(self.guarding_keys)


def _refuse(errors: list[OptionError]) -> None:
    if errors:
        raise ExceptionGroup("The engine block is invalid", errors)
