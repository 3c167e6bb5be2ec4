"""The decisions of a failure policy. Nothing here waits or writes."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import trio

from yukta.graph import FailureBudget, OnDoubt, Policy, error_names
from yukta.model import BadInput, CallFailed, Fatal, InDoubt, YuktaError, causes_of
from yukta.plugin import Effect, Fallback

from ._notes import Threw

LONGEST_RETRY_AFTER = 300.0
_EXACT_FAILURES = 256


class Abandoned(BaseException):
    """Unwinds a call whose wait was given up. Like a cancellation, it is not to be caught."""


class EngineFault(BaseException):
    """A bug of ours within a call. It ends the node, since no plugin or policy can mend it."""


_INTERRUPTIONS = (trio.Cancelled, KeyboardInterrupt, EngineFault)


@contextmanager
def as_the_engine() -> Iterator[None]:
    """Around work that runs none of the plugin's code, and raises only our errors on purpose."""
    try:
        yield
    except (YuktaError, TimeoutError):
        raise
    except Exception as error:
        raise EngineFault(explain(sole(error))) from error


class UnusableResult(BadInput, InDoubt):
    """A `once` call returned what cannot be stored. It has had its effect, so a person decides."""


@contextmanager
def checking_result(effect: Effect) -> Iterator[None]:
    """Around what is done with the result of a call that has returned."""
    try:
        yield
    except BadInput as error:
        if effect != "once":
            raise
        raise UnusableResult(f"{error}. The call itself has been made") from error


class _TimedOutInDoubt(InDoubt, TimeoutError):
    pass


def timed_out(why: str, is_in_doubt: bool) -> TimeoutError:
    if is_in_doubt:
        return _TimedOutInDoubt(f"{why}. The call may or may not have happened")
    return TimeoutError(why)


class DidNotHappen(CallFailed):
    """A call in doubt was settled as `fail`."""

    def __init__(self) -> None:
        super().__init__("The call was in doubt, and a person has said that it did not happen")


class CutOffEarlier(InDoubt):
    """A call that began before a crash, or in the run that this one continues."""

    def __init__(self) -> None:
        super().__init__("The call was cut off earlier, and may or may not have happened")


def sole(error: BaseException) -> BaseException:
    """The error inside groups of one, which is how a nursery hands it on."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


def holds(
    error: BaseException, kinds: type[BaseException] | tuple[type[BaseException], ...]
) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(kinds) is not None
    return isinstance(error, kinds)


def is_interruption(error: BaseException) -> bool:
    """Anything else that a plugin raises, even `SystemExit`, fails only its own message."""
    return holds(error, _INTERRUPTIONS)


def interruption_in(error: BaseException) -> BaseException:
    """Less the errors that a plugin's other tasks raised at that moment, which no longer count."""
    return (
        (error.subgroup(_INTERRUPTIONS) or error)
        if isinstance(error, BaseExceptionGroup)
        else error
    )


def chief(error: BaseException) -> BaseException:
    """Of several errors raised side by side, the one that a failure policy must go by."""
    if not isinstance(error, BaseExceptionGroup):
        return error
    members = [chief(member) for member in error.exceptions]
    return max(members, key=lambda each: (isinstance(each, Fatal), isinstance(each, InDoubt)))


def cause_of(error: BaseException) -> BaseException:
    """What made an attempt fail, also if the plugin has a fallback for it."""
    error = chief(error)
    return (error.__cause__ or error) if isinstance(error, Fallback) else error


def explain(error: BaseException) -> str:
    """Our own errors speak for themselves; `KeyError('n')` does not."""
    text = str(error)
    if text and isinstance(error, YuktaError | TimeoutError | EngineFault):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def kinds_of(error: BaseException) -> list[str]:
    kinds = [kind.__name__ for kind in type(error).__mro__[:-2] if kind.__module__ != __name__]
    return kinds or ["BaseException"]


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
    if isinstance(error, CallFailed) and error.retry_after is not None:
        return min(max(error.retry_after, 0), max(LONGEST_RETRY_AFTER, retry.max_backoff_ms / 1000))
    plain = min(retry.backoff_ms * 2.0 ** (attempts - 1), retry.max_backoff_ms)
    return min(plain * random.uniform(0.5, 1.5), retry.max_backoff_ms) / 1000


def routes_as_doubt(policy: Policy, failure: Threw) -> bool:
    return policy.on_doubt is OnDoubt.ROUTE and InDoubt.__name__ in failure.kinds


def spend(budget: FailureBudget, failures: list[tuple[float, int]], time: float) -> bool:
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
