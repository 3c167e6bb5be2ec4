"""A node's `engine` block: what the engine does around the node, which never sees it."""

from enum import StrEnum

import attrs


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


@attrs.frozen
class Retry:
    max_attempts: int = 3
    backoff_ms: float = 200
    max_backoff_ms: float = 10_000
    retry_on: tuple[str, ...] = ()
    no_retry_on: tuple[str, ...] = ()


@attrs.frozen
class FailureBudget:
    max_failures: int
    window_ms: float


@attrs.frozen
class Policy:
    retry: Retry | None = None
    on_error: OnError = OnError.FAIL
    failure_budget: FailureBudget | None = None
    trigger: JoinRule = JoinRule.ALL_SUCCESS
    element_timeout_ms: int | None = None
    deadline_ms: int | None = None
    idempotent: bool | None = None

    @property
    def guards_messages(self) -> bool:
        """Whether an attempt may fail while the node lives on, so its output must be held back."""
        return bool(self.retry or self.element_timeout_ms) or self.on_error is not OnError.FAIL
