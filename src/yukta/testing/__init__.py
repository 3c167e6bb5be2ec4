"""Tools for testing workflows and plugins."""

from ._clock import VirtualClock

__all__ = ["VirtualClock"]
