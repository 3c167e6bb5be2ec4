"""The errors that the engine raises within a call, and how it reads those of a plugin."""

from collections.abc import Iterator
from contextlib import contextmanager

import trio

from yukta.model import BadInput, CallFailed, Fatal, InDoubt, YuktaError
from yukta.plugin import Effect, Fallback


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
        raise EngineFault(explain(unwrap_group(error))) from error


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


def unwrap_group(error: BaseException) -> BaseException:
    """The error inside groups of one, which is how a nursery hands it on."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


def contains(
    error: BaseException, kinds: type[BaseException] | tuple[type[BaseException], ...]
) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(kinds) is not None
    return isinstance(error, kinds)


def is_interruption(error: BaseException) -> bool:
    """Anything else that a plugin raises, even `SystemExit`, fails only its own message."""
    return contains(error, _INTERRUPTIONS)


def interruption_in(error: BaseException) -> BaseException:
    """Less the errors that a plugin's other tasks raised at that moment, which no longer count."""
    return (
        (error.subgroup(_INTERRUPTIONS) or error)
        if isinstance(error, BaseExceptionGroup)
        else error
    )


def primary_error(error: BaseException) -> BaseException:
    """Of several errors raised side by side, the one that a failure policy must go by."""
    if not isinstance(error, BaseExceptionGroup):
        return error
    members = [primary_error(member) for member in error.exceptions]
    return max(members, key=lambda each: (isinstance(each, Fatal), isinstance(each, InDoubt)))


def cause_of(error: BaseException) -> BaseException:
    """What made an attempt fail, also if the plugin has a fallback for it."""
    error = primary_error(error)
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
