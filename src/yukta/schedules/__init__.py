"""Starts a fresh run at each tick of the workflows whose trigger has `runPerTick`."""

from ._schedule import Schedule
from ._scheduler import Scheduler, scheduling

__all__ = ["Schedule", "Scheduler", "scheduling"]
