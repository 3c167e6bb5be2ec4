"""Meters, traces and the server's own log."""

from ._board import MeterBoard
from ._logs import request_id, structured_logs
from ._meters import CONTENT_TYPE, Meters
from ._observed import observed_engine

__all__ = [
    "CONTENT_TYPE",
    "MeterBoard",
    "Meters",
    "observed_engine",
    "request_id",
    "structured_logs",
]
