"""The node types that begin a run."""

from ._at_start import api_trigger, constant_source, runs_per_tick
from ._schedule import ScheduleOptions, schedule_trigger
from ._ticks import settled_until
from ._webhook import WebhookOptions, webhook_trigger

__all__ = [
    "ScheduleOptions",
    "WebhookOptions",
    "api_trigger",
    "constant_source",
    "runs_per_tick",
    "schedule_trigger",
    "settled_until",
    "webhook_trigger",
]
