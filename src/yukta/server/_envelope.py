"""The wrapping of every JSON answer."""

import logging
from http import HTTPStatus
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import UNSET, Struct

from yukta.model import Invalid, Refusal, encode_json, iso_time, now
from yukta.telemetry import request_id

Data = TypeVar("Data")

JSON = "application/json"

log = logging.getLogger("yukta.server")


class Envelope(Struct, Generic[Data], frozen=True):
    """`message` is for people, and may change."""

    timestamp: str
    status: int
    message: str
    data: Data


class FieldError(Struct, frozen=True):
    """One problem, and the field or place that has it."""

    field: str
    message: str


class Error(Struct, frozen=True, omit_defaults=True):
    """A refusal or a fault. `error` is the phrase that HTTP has for the status."""

    timestamp: str
    status: int
    error: str
    message: str
    path: str
    errors: list[FieldError] = []


class Answer(NamedTuple):
    """A whole response."""

    body: bytes
    status: int
    headers: dict[str, str]


def success(status: int, message: str, data: Any) -> bytes:
    return encode_json(Envelope(iso_time(now()), status, message, UNSET if data is None else data))


def failure(status: int, message: str, path: str, errors: list[FieldError] | None = None) -> Answer:
    body = Error(iso_time(now()), status, HTTPStatus(status).phrase, message, path, errors or [])
    challenge = {"www-authenticate": "Bearer"} if status == HTTPStatus.UNAUTHORIZED else {}
    return Answer(encode_json(body), status, {"content-type": JSON, **challenge})


def explain(error: BaseException, path: str) -> Answer:
    """A refusal speaks for itself. The cause of anything else goes only to the log."""
    if not isinstance(error, Refusal):
        return failure(500, report_fault(error, path), path)
    errors = [FieldError(each.path, each.message) for each in getattr(error, "problems", ())]
    return failure(
        error.status, error.summary if isinstance(error, Invalid) else str(error), path, errors
    )


def report_fault(error: BaseException, path: str) -> str:
    """Log the cause, and return what the caller may know of it."""
    log.error("A request failed: %r", path, exc_info=error)
    return f"An unexpected error occurred. Reference: {request_id.get()}"
