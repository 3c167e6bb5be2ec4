"""Whether and when a failed attempt is retried. Nothing here waits or writes."""

from yukta.engine.journal import AttemptFailed
from yukta.graph import FailureBudget, OnDoubt, Policy, error_names
from yukta.model import BadInput, CallFailed, Fatal, InDoubt, causes_of
from yukta.plugin import backoff_delay

_EXACT_FAILURES = 256


def may_retry(policy: Policy, error: BaseException) -> bool:
    """Whether the policy retries such an error at all. For a call in doubt, that is its consent."""
    retry = policy.retry
    if retry is None or isinstance(error, BadInput | Fatal):
        return False
    if isinstance(error, InDoubt) and policy.on_doubt is OnDoubt.ROUTE:
        return False
    if isinstance(error, CallFailed) and not error.retryable:
        return False
    chain = (error, *causes_of(error))
    names = {name for link in chain for kind in type(link).__mro__ for name in error_names(kind)}
    return names.isdisjoint(retry.no_retry_on) and not (
        retry.retry_on and names.isdisjoint(retry.retry_on)
    )


def retry_delay(policy: Policy, error: BaseException, attempts: int) -> float | None:
    """Seconds until the next attempt, or `None` if there is to be none."""
    retry = policy.retry
    if retry is None or attempts >= retry.max_attempts or not may_retry(policy, error):
        return None
    first, longest = retry.backoff_ms / 1000, retry.max_backoff_ms / 1000
    return backoff_delay(error, attempts, first=first, longest=longest, jitter=(0.5, 1.5))


def routes_as_doubt(policy: Policy, failure: AttemptFailed) -> bool:
    return policy.on_doubt is OnDoubt.ROUTE and InDoubt.__name__ in failure.kinds


def spend_budget(budget: FailureBudget, failures: list[tuple[float, int]], time: float) -> bool:
    """Add a failure to the window, or say that there is no room for it.

    Past 256 entries, failures close in time share one, which keeps a node's state small.
    """
    window = budget.window_ms / 1000
    failures[:] = [entry for entry in failures if entry[0] > time - window]
    if sum(count for _, count in failures) >= budget.max_failures:
        return False
    if len(failures) >= _EXACT_FAILURES and time - failures[-1][0] < window / _EXACT_FAILURES:
        failures[-1] = (failures[-1][0], failures[-1][1] + 1)
    else:
        failures.append((time, 1))
    return True
