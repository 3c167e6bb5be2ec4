"""The decisions of a failure policy. Nothing here waits or writes."""

import random
from collections.abc import Iterator

import trio

from yukta.graph import FailureBudget, OnDoubt, Policy
from yukta.model import BadInput, CallFailed, Fatal, InDoubt, YuktaError

from ._notes import Threw

LONGEST_RETRY_AFTER = 300.0
_EXACT_FAILURES = 256
_LONGEST_CHAIN = 16

# Workflow files also name errors as Java does.
_ALSO_CALLED = {
    "BadInput": ("IllegalArgumentException", "java.lang.IllegalArgumentException"),
    "OSError": ("IOException", "java.io.IOException"),
    "TimeoutError": ("TimeoutException", "java.util.concurrent.TimeoutException"),
    "TooSlowError": ("TimeoutException", "TimeoutError"),
}
_REPLAYABLE = (BadInput, CallFailed, InDoubt, Fatal, TimeoutError, OSError, ValueError)


class Abandoned(BaseException):
    """Unwinds a call whose wait was given up. Like a cancellation, it is not to be caught."""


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
    return holds(error, (trio.Cancelled, KeyboardInterrupt))


def explain(error: BaseException) -> str:
    """Our own errors speak for themselves; `KeyError('n')` does not."""
    text = str(error)
    if text and isinstance(error, YuktaError | TimeoutError):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def kinds_of(error: BaseException) -> list[str]:
    return [kind.__name__ for kind in type(error).__mro__[:-2] if kind is not CutOffEarlier] or [
        "BaseException"
    ]


def replayed(note: Threw) -> Exception:
    """A recorded failure, as the nearest class that a plugin is likely to catch."""
    kind = next((kind for kind in _REPLAYABLE if kind.__name__ in note.kinds), YuktaError)
    return kind(note.text)


def retry_delay(policy: Policy, error: BaseException, attempts: int) -> float | None:
    """Seconds until the next attempt, or `None` if there is to be none."""
    retry = policy.retry
    if isinstance(error, CutOffEarlier) and policy.on_doubt is OnDoubt.ROUTE:
        return None
    if retry is None or attempts >= retry.max_attempts or isinstance(error, BadInput | Fatal):
        return None
    if isinstance(error, CallFailed) and not error.retryable:
        return None
    names = set(_names_of(error))
    if names.intersection(retry.no_retry_on) or (
        retry.retry_on and names.isdisjoint(retry.retry_on)
    ):
        return None
    if isinstance(error, CallFailed) and error.retry_after is not None:
        return min(max(error.retry_after, 0), max(LONGEST_RETRY_AFTER, retry.max_backoff_ms / 1000))
    plain = min(retry.backoff_ms * 2.0 ** (attempts - 1), retry.max_backoff_ms)
    return min(plain * random.uniform(0.5, 1.5), retry.max_backoff_ms) / 1000


def routes_as_doubt(policy: Policy, failure: Threw) -> bool:
    return policy.on_doubt is OnDoubt.ROUTE and InDoubt.__name__ in failure.kinds


def _names_of(error: BaseException | None) -> Iterator[str]:
    for _ in range(_LONGEST_CHAIN):
        if error is None:
            return
        for kind in type(error).__mro__:
            name, module = kind.__name__, kind.__module__
            yield from (name, f"{module}.{name}", f"{module.partition('.')[0]}.{name}")
            yield from _ALSO_CALLED.get(name, ())
        error = error.__cause__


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
