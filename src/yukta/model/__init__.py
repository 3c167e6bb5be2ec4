"""Definitions, messages, statuses and errors. Nothing here does I/O."""

from ._definition import Edge, Node, Session, Workflow
from ._errors import (
    BadInput,
    CallFailed,
    Conflict,
    Fatal,
    Forbidden,
    InDoubt,
    Invalid,
    NotFound,
    Overloaded,
    Problem,
    Refusal,
    Stale,
    Unavailable,
    YuktaError,
)
from ._ids import derived_id, digest, new_id
from ._json import Json, JsonObject, as_text, copy_json, decode_json, encode_json
from ._message import (
    DEFAULT_PORT,
    ERROR_PORT,
    EVERY_PORT,
    HISTORY_LIMIT,
    Envelope,
    Failure,
    Message,
)
from ._outcome import Outcome
from ._status import COMPLETED, FAILED, UNFINISHED, ControlState, Status, StopMode
from ._structuring import choose, faults
from ._time import follow_trio_clock, iso_time, now
from ._wording import Steps, did_you_mean, extend_path, quoted

__all__ = [
    "COMPLETED",
    "DEFAULT_PORT",
    "ERROR_PORT",
    "EVERY_PORT",
    "FAILED",
    "HISTORY_LIMIT",
    "UNFINISHED",
    "BadInput",
    "CallFailed",
    "Conflict",
    "ControlState",
    "Edge",
    "Envelope",
    "Failure",
    "Fatal",
    "Forbidden",
    "InDoubt",
    "Invalid",
    "Json",
    "JsonObject",
    "Message",
    "Node",
    "NotFound",
    "Outcome",
    "Overloaded",
    "Problem",
    "Refusal",
    "Session",
    "Stale",
    "Status",
    "Steps",
    "StopMode",
    "Unavailable",
    "Workflow",
    "YuktaError",
    "as_text",
    "choose",
    "copy_json",
    "decode_json",
    "derived_id",
    "did_you_mean",
    "digest",
    "encode_json",
    "extend_path",
    "faults",
    "follow_trio_clock",
    "iso_time",
    "new_id",
    "now",
    "quoted",
]
