"""Every error that Yukta raises on purpose.

YuktaError
├── Refusal             a request that was not carried out; it suggests an HTTP status
│   ├── Invalid         400, with each problem and its place
│   ├── Forbidden       403
│   ├── NotFound        404
│   ├── Conflict        409
│   ├── Stale           412
│   ├── Overloaded      429
│   └── Unavailable     503
├── BadInput            the message is at fault, so it is never retried
├── CallFailed          the other side answered with a failure
├── InDoubt             a call was cut off, and may or may not have happened
└── Fatal               ends the run; no retry or error route absorbs it
"""

from collections.abc import Iterable
from typing import ClassVar

import msgspec


class Problem(msgspec.Struct, frozen=True):
    """One thing wrong with a document, and where: `nodes[2].config.url`."""

    path: str
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message}" if self.path else self.message


class YuktaError(Exception):
    """The root of the tree."""


class Refusal(YuktaError):
    """A request that was not carried out."""

    status: ClassVar[int]


class Invalid(Refusal):
    """The request is wrong in itself, or does not fit its target."""

    status = 400

    def __init__(self, summary: str, problems: Iterable[Problem] = ()) -> None:
        self.summary = summary
        self.problems = list(problems)
        super().__init__("\n  ".join([summary, *map(str, self.problems)]))


class Forbidden(Refusal):
    """The caller may not do this."""

    status = 403


class NotFound(Refusal):
    """What the request names does not exist."""

    status = 404


class Conflict(Refusal):
    """The target's present state rules the request out."""

    status = 409


class Stale(Refusal):
    """Someone else saved since the caller last read."""

    status = 412


class Overloaded(Refusal):
    """There is no room for another run."""

    status = 429


class Unavailable(Refusal):
    """The store is full or away, or the server that has the run is."""

    status = 503


class BadInput(YuktaError, ValueError):
    """The message is at fault, so trying again cannot help."""


class CallFailed(YuktaError, OSError):
    """The other side answered with a failure, and perhaps said when to try again."""

    retry_after: float | None = None
    retryable = True
    status: int | None = (
        None  # Such as an HTTP status. A routed message has it as `failure.status`.
    )

    def __init__(
        self,
        message: str,
        *,
        retry_after: float | None = None,
        retryable: bool = True,
        status: int | None = None,
    ) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.retryable = retryable
        self.status = status


class InDoubt(YuktaError):
    """A call was cut off after it began, so it may or may not have had its effect."""


class Fatal(YuktaError):
    """Ends the whole run, whatever the node's failure policy says."""
